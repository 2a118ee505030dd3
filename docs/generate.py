"""Writes the reference pages from docstrings and options' descriptions. A test fails while they are stale."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from enum import EnumMeta
from pathlib import Path
from typing import Any

import typer
from pydantic.json_schema import models_json_schema
from typer.core import TyperArgument, TyperGroup

import pipeline_cli
from pipeline_cli.cli import app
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
from pipeline_cli.steps.formats.base import all_formats
from pipeline_cli.steps.views import ViewGroup

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by `make docs`; edit the docstrings and descriptions in the code instead. -->"

# The sections of topics.md: each title, and the module whose docstring is its text.
TOPICS = {
    "Paths": "sources.finding",
    "Class folders": "sources.class_folders",
    "Tables": "sources.reading",
    "Archives": "io.locations.archives",
    "Buckets and the web": "io.locations",
    "Shuffling shards": "io.locations.shards",
    "Expressions": "steps.expressions",
    "Random draws": "steps.chance",
    "Fitted steps": "steps.fields.fitting",
    "Many records from one": "steps.expanding",
    "The optimiser's rewrites": "compiler.passes",
    "The store": "io.store",
    "A write that fails": "io.atomic_writes",
    "Drift": "learning.runs.training_profile",
    "Importance": "learning.scoring.importance",
    "Prediction intervals": "learning.scoring.intervals",
    "A forecast's first spec": "modalities.time.drafting",
    "All commands": "cli.commands",
    "JSON output": "cli.rendering",
    "Scores": "learning.scoring",
    "The run folder": "learning.runs",
    "MLflow": "learning.tracking",
    "Several machines": "adapters.tensorflow.cluster",
    "The data service": "adapters.tensorflow.service",
    "Without TensorFlow": "core.frameworks",
    "Plugins": "extend",
}

# What follows this in a package's docstring goes into limits.md.
LIMITS_HEADING = "\n\nLimits:\n\n"

# The sections of python.md: each module, and its public functions and classes. A class comes with its public methods.
PYTHON_API = {
    "api": ["load", "load_run", "Pipeline"],
    "tools.run": ["Run"],
    "engine.loader.loader": ["Loader"],
    "core.diagnostics": ["PipeError"],
}


def _choices(schema: dict[str, Any]) -> list[Any]:
    return schema.get("enum") or [choice for part in schema.get("anyOf", ()) for choice in part.get("enum", ())]


def _section(title: str, model: type[Options], hidden: Iterable[str] = ()) -> Iterator[str]:
    schema = models_json_schema([(model, "validation")])[1]["$defs"][model.__name__]
    properties = (schema.get("anyOf") or [schema])[0]["properties"]
    names = sorted((name for name in model.model_fields if name not in hidden), key=lambda name: name != model.main)
    only_train = " By default it applies to `train` alone." if getattr(model, "train_only", False) else ""
    summary, _, rules = (inspect.getdoc(model) or "").partition("\n\n")
    yield from (f"## {title}", "", f"{summary}{only_train}", "", *((rules, "") if rules else ()))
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


def _commands(group: Any, called: str = "pipe") -> Iterator[str]:
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from _commands(command, f"{called} {name}")
            continue
        yield from (f"## `{called} {name}`", "", inspect.getdoc(command.callback) or "", "")
        if shown := [parameter for parameter in command.params if not parameter.hidden]:
            yield from ("| Argument | Default | Meaning |", "|---|---|---|", *map(_parameter, shown), "")


def _parameter(parameter: Any) -> str:
    annotation = parameter.type_descriptor.annotation
    choices = [choice.value for choice in annotation] if isinstance(annotation, EnumMeta) else []
    value = parameter.metavar or "|".join(choices) or parameter.name.upper()
    if isinstance(parameter, TyperArgument):
        usage = value
    else:
        usage = ", ".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {value}")
    has_default = parameter.default is not None and parameter.default is not False
    default = "required" if parameter.required else f"`{parameter.default}`" if has_default else ""
    cells = (f"`{usage}`", default, parameter.help or "")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _parsed(module: str) -> ast.Module:
    """Its source, which is not imported, as some modules need optional libraries."""
    path = Path(pipeline_cli.__file__).parent.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8"))


def _python_api() -> Iterator[str]:
    for module, names in PYTHON_API.items():
        defined = {getattr(node, "name", None): node for node in _parsed(module).body}
        for name in names:
            yield from _definition(defined[name])
            if isinstance(defined[name], ast.ClassDef):
                yield from _methods(defined[name])


def _definition(node: Any, owner: str = "") -> Iterator[str]:
    yield from (f"### `{owner}.{node.name}`" if owner else f"## `{node.name}`", "")
    if isinstance(node, ast.FunctionDef):
        yield from ("```python", _signature(node), "```", "")
    yield from (ast.get_docstring(node) or "", "")


def _methods(owner: ast.ClassDef) -> Iterator[str]:
    for member in owner.body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and ast.get_docstring(member):
            yield from _definition(member, owner.name)


def _signature(function: ast.FunctionDef) -> str:
    """Without `self` or the parameters' types, as a caller writes it."""
    result = ast.unparse(function.returns) if function.returns else "None"
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return f"{function.name}: {result}"
    function.args.args = [parameter for parameter in function.args.args if parameter.arg not in ("self", "cls")]
    for parameter in ast.walk(function.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    return f"{function.name}({ast.unparse(function.args)}) -> {result}"


def _topics() -> Iterator[str]:
    for title, module in TOPICS.items():
        yield from (f"## {title}", "", (ast.get_docstring(_parsed(module)) or "").partition(LIMITS_HEADING)[0], "")


def _limits() -> Iterator[str]:
    root = Path(pipeline_cli.__file__).parent
    for folder in sorted(file.parent.relative_to(root) for file in root.glob("*/**/__init__.py")):
        docstring = ast.get_docstring(_parsed(".".join(folder.parts))) or ""
        if limits := docstring.partition(LIMITS_HEADING)[2]:
            yield from (f"## {folder.name.capitalize()}", "", limits, "")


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
            f"Every source also takes `constants: {{field: value}}`. [Reading data](../data.md) is the guide. {bare}",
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
            *((f"## `decode`: `{format.name}`", "", inspect.getdoc(format) or "", "") for format in all_formats()),
            _section("An entry of `views`'s `groups`", ViewGroup),
            _section("An entry of `map`'s `outputs`", Output),
        ),
        "rules.md": _page(
            "Rule reference",
            "`pipe validate`, `run` and `bench` apply these rules. `ignore: [CODE]` in a spec silences a warning.",
            _rules(),
        ),
        "commands.md": _page(
            "Command reference",
            "[Commands](../commands.md) gives an overview.",
            _commands(typer.main.get_command(app)),
        ),
        "python.md": _page("Python reference", "[Python API](../python.md) shows these in use.", _python_api()),
        "limits.md": _page("Limit reference", "[Limits](../limits.md) has those that most users meet.", _limits()),
        "topics.md": _page("Topic reference", "These rules hold across sources, steps and commands.", _topics()),
    }


if __name__ == "__main__":
    # The reference is of what is built in, whatever plugins are installed.
    registry.ENTRY_POINT = "pipeline_cli.no_plugins"
    registry.plugins.cache_clear()
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
