"""`Options`, the base class of every step, source and section of a spec, and the value types that they share."""

from __future__ import annotations

import codecs
import functools
import re
import secrets
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import pydantic
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from pipeline_cli.core.edits import Edit, KeyPath, respelling
from pipeline_cli.core.registry import failed_plugins
from pipeline_cli.core.wording import alternatives, quoted

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
# What folders and files call them.
SPLIT_NAMES = {
    "train": "train", "training": "train", "val": "validation", "valid": "validation", "validation": "validation",
    "dev": "validation", "test": "test", "testing": "test",
}  # fmt: skip


def option(description: str, default: Any = ..., **rules: Any) -> Any:
    """Declares an option. With no default it is required. `rules` are those of `pydantic.Field`, such as `ge`."""
    return pydantic.Field(default, description=description, **rules)


def invalid(message: str, hint: str | None = None, *, code: str = "invalid-value", at: KeyPath = ()) -> ValidationError:
    """An error for a validator to raise, which Pydantic places below the value being checked."""
    return ValidationError.from_exception_data("spec", [_details(code, message, hint, at)])


def unknown_name(
    message: str, name: object, known: Iterable[str], title: str, *, code: str = "invalid-value", at: KeyPath = ()
) -> ValidationError:
    """The error for a name that no plugin has. It lists those that there are, and the plugins that failed to load."""
    hint = " ".join([alternatives(name, known, title), *failed_plugins()])
    # The name may be right, and belong to the plugin that failed.
    fix = None if failed_plugins() else respelling(name, known, (), is_key=at[-1:] == (name,))
    return ValidationError.from_exception_data("spec", [_details(code, message, hint, at, fix)])


def errors_under(key: str, failure: ValidationError) -> ValidationError:
    moved = [_details(**error["ctx"], at=(key, *error["loc"])) for error in failure.errors()]
    return ValidationError.from_exception_data("spec", moved)


def _details(code: str, message: str, hint: str | None, at: KeyPath, fix: Edit | None = None) -> InitErrorDetails:
    """The keys of `fix` start at `at`, which grows as Pydantic passes the error up."""
    context = {"message": message, "hint": hint, "code": code, "fix": fix}
    return InitErrorDetails(type=PydanticCustomError("pipe", "{message}", context), loc=at, input=None)


class Options(BaseModel):
    """A frozen model that forbids unknown keys and words its errors for the author of a spec."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)

    # The option that a bare value stands for, as in `batch: 32`.
    main: ClassVar[str | None] = None

    @model_validator(mode="wrap")
    @classmethod
    def _reword_errors(cls, value: Any, handler: Callable[[Any], Self]) -> Self:
        if cls.main and not isinstance(value, dict | cls):
            value = {cls.main: value}
        try:
            return handler(value)
        except ValidationError as failure:
            details = [cls._reworded(error) for error in failure.errors()]
            raise ValidationError.from_exception_data("spec", details) from None

    @classmethod
    def _reworded(cls, error: ErrorDetails) -> InitErrorDetails:
        at, context = error["loc"], error.get("ctx", {})
        if error["type"] == "pipe":
            return _details(**context, at=at)
        if error["type"] == "extra_forbidden":
            fix = respelling(at[-1], cls.model_fields, (), is_key=True)
            return _details("unknown-key", f"unknown key '{at[-1]}'", cls.unknown_key_hint(str(at[-1])), at, fix)
        hint = cls.model_fields[str(at[0])].description if at and at[0] in cls.model_fields else None
        if error["type"] == "missing":
            return _details("missing-key", f"'{at[-1]}' is required", hint, at)
        rule = "should be a mapping" if error["type"] in ("model_type", "dict_type") else error["msg"]
        rule = rule.removeprefix("Input ").removeprefix("Value error, ")
        subject = f"'{at[0]}'" if at else "this"
        if "[key]" in at:
            subject = "this key"
        rule = f"{subject} {rule}" if rule.startswith("should") else f"{subject}: {rule[0].lower()}{rule[1:]}"
        choices = re.findall("'(.+?)'", context["expected"]) if error["type"] == "literal_error" else ()
        fix = respelling(error["input"], choices, ())
        return _details("invalid-value", f"{rule}; got {quoted(error['input'])}", hint, at, fix)

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        return alternatives(key, cls.model_fields, "keys here")

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        reference = handler(core_schema)
        schema = handler.resolve_ref_schema(reference)
        if cls.main and "properties" in schema and set(schema.get("required", ())) <= {cls.main}:
            whole = dict(schema)
            schema.clear()
            short = {"allOf": [whole["properties"][cls.main], {"not": {"type": "object"}}]}
            schema.update(description=whole.get("description", ""), anyOf=[whole, short])
        return reference


def by_type(models: Iterable[type[Options]], noun: str, *, bare: bool = False) -> Callable[[Any], Any]:
    """A validator that picks a model by the mapping's `type`. With `bare`, the type alone is enough."""

    def pick(value: Any) -> Any:
        if isinstance(value, Options):
            return value
        known = {type_name(model): model for model in models}
        if bare and isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, dict) or "type" not in value:
            hint = alternatives("", known, f"{noun} types")
            raise invalid(f"a {noun} is a mapping with a 'type'", hint, code="missing-key")
        if not isinstance(value["type"], str) or value["type"] not in known:
            message = f"unknown {noun} type {quoted(value['type'])}"
            raise unknown_name(message, value["type"], known, f"{noun} types", at=("type",))
        return known[value["type"]].model_validate(value)

    return pick


def one_of(family: str) -> WithJsonSchema:
    """Stands in the JSON Schema for a family of models, which `spec.json_schema` fills in."""
    return WithJsonSchema({"x-one-of": family})


DUMPED_WHOLE = PlainSerializer(lambda model: model.model_dump(exclude_none=True))


def type_name(model: type[Options]) -> str:
    return str(get_args(model.model_fields["type"].annotation)[0])


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | dict) else [value]


Positive = Annotated[int, pydantic.Field(gt=0, lt=2**53)]
Natural = Annotated[int, pydantic.Field(ge=0, lt=2**53)]
Finite = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Weight = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
Scalar = bool | int | float | str
# A column or class may well be called 2024.
Name = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=Scalar)]
Names = Annotated[list[Name], BeforeValidator(as_list, json_schema_input_type=Name | list[Name])]


def _distinct(names: list[str]) -> list[str]:
    if not names or len(set(names)) < len(names):
        raise invalid("this should list some names, each once")
    return names


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise invalid(f"'{name}' is not a text encoding", "Common ones are utf-8, cp1252 and utf-16.") from None
    return codecs.lookup(name).name


Encoding = Annotated[str, AfterValidator(_known_encoding)]
DistinctNames = Annotated[Names, AfterValidator(_distinct)]


class GivenFunction(str):
    """The `module:name` of a function that a dict spec holds itself, and that is never looked for by this name."""

    call: Callable[..., Any]
    # Stands for its code in the store's keys. No hash could cover what it closes over, so each is a new one.
    token: str
    # The modules that a run keeps for it, by their relative names. They are written as training begins.
    files: dict[str, bytes]

    @classmethod
    def of(cls, call: Callable[..., Any]) -> GivenFunction:
        named = call.func if isinstance(call, functools.partial) else call
        # With no module's name, since a loader's state holds this, and a notebook's differs from a script's.
        given = cls("given:" + re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__)))
        given.call, given.token, given.files = call, secrets.token_hex(16), {}
        return given


def _keeping_given(value: Any, handler: Callable[[Any], str]) -> str:
    return value if isinstance(value, GivenFunction) else handler(value)


FunctionName = Annotated[str, pydantic.Field(pattern=r"^[\w.-]+:\w+$"), WrapValidator(_keeping_given)]
