"""Writes the reference pages from the spec's models and the rules. A test fails while they are stale."""

import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from pipeline_cli.compiler.rules.rule import registered_rules
from pipeline_cli.compiler.spec.document import Document, Runtime, Split
from pipeline_cli.compiler.spec.models import FineTune, registered_models
from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.compiler.spec.training import EarlyStopping, Optimizer, Train
from pipeline_cli.compiler.spec.tuning import Range, Tune
from pipeline_cli.core import registry
from pipeline_cli.core.options import Options, type_name
from pipeline_cli.core.warning_codes import registered_warning_codes
from pipeline_cli.sources.base import registered_sources
from pipeline_cli.sources.fixed_length import PackedField
from pipeline_cli.sources.reading.declared import DeclaredColumn
from pipeline_cli.sources.tfrecord.features import Feature
from pipeline_cli.steps.base import Step, registered_steps
from pipeline_cli.steps.computed.map import Output
from pipeline_cli.steps.views import ViewGroup

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by `make docs`; edit the models instead. -->"


def _choices(schema: dict[str, Any]) -> list[Any]:
    return schema.get("enum") or [choice for part in schema.get("anyOf", ()) for choice in part.get("enum", ())]


def _section(title: str, model: type[Options], hidden: Iterable[str] = ()) -> Iterator[str]:
    schema = models_json_schema([(model, "validation")])[1]["$defs"][model.__name__]
    properties = (schema.get("anyOf") or [schema])[0]["properties"]
    names = sorted((name for name in model.model_fields if name not in hidden), key=lambda name: name != model.main)
    only_train = " By default it applies to `train` alone." if getattr(model, "train_only", False) else ""
    yield from (f"## {title}", "", f"{inspect.getdoc(model)}{only_train}", "")
    if names:
        yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for name in names:
        field, choices = model.model_fields[name], _choices(properties[name])
        is_plain = field.default is not None and field.default_factory is None and field.default not in ({}, [])
        default = "required" if field.is_required() else f"`{_value(field.default)}`" if is_plain else ""
        among = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if 1 < len(choices) < 8 else ""
        key = f"**`{name}`**" if name == model.main else f"`{name}`"
        meaning = f"{field.description}{among}".replace("|", "\\|")
        yield f"| {key} | {default} | {meaning} |"
    yield ""


def _shared_options(step: type[Step]) -> list[str]:
    """Those that every step has, unless it gives one a meaning of its own."""
    return [name for name, it in Step.model_fields.items() if step.model_fields[name].description == it.description]


def _value(value: object) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(json.loads(json.dumps(value), parse_float=lambda it: round(float(it), 5)))
    )


def _page(title: str, introduction: str, *sections: Iterable[str]) -> str:
    lines = [NOTICE, "", f"# {title}", "", introduction, "", *(line for section in sections for line in section)]
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip() + "\n"


def _rules() -> Iterator[str]:
    yield from ("| Code | Severity | Needs data | Finds |", "|---|---|---|---|")
    for rule in sorted(registered_rules, key=lambda rule: rule.code):
        yield f"| `{rule.code}` | {rule.severity} | {'yes' if rule.needs_data else ''} | {rule.find.__doc__} |"
    for title, given_by in (
        ("Warnings from reading a source", "source"),
        ("Warnings from an audit", "audit"),
        ("Other warnings", "other"),
    ):
        yield from ("", f"## {title}", "", "| Code | Meaning |", "|---|---|")
        for declared in registered_warning_codes:
            if declared.given_by == given_by:
                yield from (f"| `{code}` | {meaning} |" for code, meaning in declared.meanings.items())


def pages() -> dict[str, str]:
    bare = "A key in bold may be given as a bare value."
    return {
        "spec.md": _page(
            "Spec reference",
            f"[Writing a spec](../spec.md) and [Training](../training.md) explain these. {bare}",
            _section("Top level", Document),
            _section("`split`", Split),
            _section("`train`", Train, TargetOptions.model_fields),
            _section("A target's options", TargetOptions),
            _section("`train.optimizer`", Optimizer),
            _section("`train.early_stopping`", EarlyStopping),
            *(_section(f"`train.model`: `{type_name(model)}`", model, ["type"]) for model in registered_models),
            _section("`train.model.fine_tune`", FineTune),
            _section("`tune`", Tune),
            _section("A range in `tune.space`", Range),
            _section("`runtime`", Runtime),
        ),
        "sources.md": _page(
            "Source reference",
            f"Every source also takes `constants: {{field: value}}`. [Reading data](../data.md) has the rules. {bare}",
            *(_section(f"`{type_name(source)}`", source, ["type", "constants"]) for source in registered_sources),
            _section("An entry of `columns`", DeclaredColumn),
            _section("An entry of `fixed_length`'s `fields`", PackedField),
            _section("An entry of `tfrecord`'s `fields`", Feature),
        ),
        "steps.md": _page(
            "Step reference",
            "Every step also takes `splits`, and a random one `chance`, "
            f"as [Writing a spec](../spec.md#steps) explains. {bare}",
            *(_section(f"`{step.name}`", step, _shared_options(step)) for step in registered_steps),
            _section("An entry of `views`'s `groups`", ViewGroup),
            _section("An entry of `map`'s `outputs`", Output),
        ),
        "rules.md": _page(
            "Rule reference",
            "`pipe validate`, `run` and `bench` apply these rules. `ignore: [CODE]` in a spec silences a warning.",
            _rules(),
        ),
    }


if __name__ == "__main__":
    # The reference is of what is built in, whatever plugins are installed.
    registry.ENTRY_POINT = "pipeline_cli.no_plugins"
    registry.plugins.cache_clear()
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
