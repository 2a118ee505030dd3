"""The `pipe` command. Each module parses one command's arguments, calls the library, and renders the result."""

from __future__ import annotations

from typing import Annotated

import typer

from pipeline_cli.cli.commands import (
    audit,
    bench,
    cache,
    count,
    experiments,
    explain,
    init,
    inspect,
    run,
    schema,
    service,
    trained,
    validate,
    versions,
)
from pipeline_cli.cli.process import reporting_errors

app = typer.Typer(
    name="pipe",
    help="Turn a YAML spec into a checked, fast and reproducible tf.data pipeline.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"pipe {metadata.version('pipeline-cli')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


for _command in (
    init.init, validate.validate, count.count, inspect.inspect, audit.audit, explain.explain, bench.bench, run.run,
    trained.evaluate, trained.predict, trained.export, versions.lock, versions.diff, experiments.compare,
    experiments.tune, schema.schema, cache.cache,
):  # fmt: skip
    app.command()(reporting_errors(_command))
app.add_typer(service.app, name="service")
