"""The `pipe` command."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

import typer

from pipeline_cli.cli.commands import (
    audit,
    bench,
    cache,
    compare,
    count,
    diff,
    evaluate,
    explain,
    export,
    init,
    inspect,
    lock,
    predict,
    run,
    schema,
    serve,
    service,
    tune,
    validate,
    view,
    write,
)  # fmt: skip
from pipeline_cli.cli.help_pages import Command, Group
from pipeline_cli.cli.process import reporting_errors
from pipeline_cli.core.installation import own_version

_COMMANDS_BY_HEADING: dict[str, tuple[Callable[..., None], ...]] = {
    "Write and check a spec": (init.init, validate.validate, schema.schema),
    "Look at the data": (view.view, count.count, inspect.inspect, audit.audit, lock.lock, diff.diff),
    "Train": (run.run, tune.tune, compare.compare),
    "Use a run": (evaluate.evaluate, predict.predict, serve.serve, export.export),
    "Speed": (explain.explain, bench.bench, cache.cache, write.write),
}

app = typer.Typer(
    name="pipe",
    cls=Group,
    help="Turn a YAML spec into a checked, fast and reproducible tf.data pipeline.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pipe {own_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


for _heading, _commands in _COMMANDS_BY_HEADING.items():
    for _command in _commands:
        app.command(cls=Command, rich_help_panel=_heading)(reporting_errors(_command))
app.add_typer(service.app, name="service", rich_help_panel="Speed")
