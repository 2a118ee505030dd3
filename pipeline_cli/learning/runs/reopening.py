"""A run's own data, read and prepared as the run did it, whatever would be inferred or fitted now."""

from __future__ import annotations

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.splitting.splits import divide
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import SpecError, raise_errors
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.sources.base import ReadContext


def engine_as_in_run(spec: Spec, folder: RunFolder) -> Engine:
    planner = Planner.open(spec)
    raise_errors(planner.errors)
    engine = Engine(as_in_run(planner, folder))
    engine.plan(next(iter(planner.rows)))
    return engine


def as_in_run(planner: Planner, folder: RunFolder) -> Planner:
    spec, table, rows = planner.spec, planner.table, planner.rows
    document = spec.document
    retyped = {
        name: field
        for name, field in folder.source_fields().items()
        if name in table.fields and table.fields[name].dtype != field.dtype
    }
    if retyped:
        try:
            table = document.source.read(ReadContext(planner.store, document.on_error == "skip", retyped))
            rows = divide(table, document.source, document.split, document.seed)
        except SpecError as error:
            raise spec.refusal(error.under("source")) from None
    return Planner(spec, planner.store, table, table.schema, rows, folder.read("fitted.json"))
