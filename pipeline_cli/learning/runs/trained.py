"""A finished run, opened for use."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pipeline_cli.adapters.tensorflow.devices import place
from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import with_batch
from pipeline_cli.compiler.spec.models import Python
from pipeline_cli.core.diagnostics import SpecError, refusal
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.wording import install_hint
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.modalities.time.steps.window import Window
from pipeline_cli.steps.base import PREDICT
from pipeline_cli.steps.computed.filter import Filter
from pipeline_cli.steps.computed.user_code import describe_failure, load_function
from pipeline_cli.steps.stream.batching import Unbatch


class TrainedRun:
    def __init__(self, path: Path, overrides: Sequence[str] = ()) -> None:
        self.folder = RunFolder(path)
        self.source_fields = self.folder.source_fields()
        if not self.folder.model.exists():
            raise refusal("bad-run", "this run has no model yet", path, hint="Finish it with `pipe run --resume`.")
        # Where a run trained says nothing about where it is used.
        self.spec = self.folder.spec(
            ["runtime.service=null", "runtime.device=auto", "runtime.strategy=single", *overrides]
        )
        self.folder.warn_of_changed_variables(self.spec.document)
        self.placement = place(self.spec.document.runtime)
        # Weights count only in training.
        self.supervision = replace(self.folder.supervision(self.spec.document), weight=None)
        self.tasks = self.supervision.tasks
        self.store = Store.from_environment(enabled=self.spec.document.runtime.store)
        self.files = FileHashes(self.store)

    @functools.cached_property
    def model(self) -> keras.Model:
        options = self.spec.document.train.model if self.spec.document.train else None
        try:
            if isinstance(options, Python):
                # Importing it registers any layers of its own.
                load_function(options.function, options.folder)
            return keras.models.load_model(self.folder.model, compile=False)
        except Exception as error:
            if options and options.backbone and not has_pretrained():
                message = "this model's pretrained network needs another library"
                raise refusal("missing-library", message, self.folder.model, hint=install_hint("pretrained")) from None
            raise refusal(
                "bad-run", f"the model cannot be loaded: {describe_failure(error)}", self.folder.model
            ) from None

    @functools.cached_property
    def fitted_by_field(self) -> dict[str, list[Any]]:
        """What each step that has fitted a field learnt of it, in the steps' order."""
        found: dict[str, list[Any]] = {}
        for fits in self.folder.read("fitted.json").values():
            if isinstance(fits, dict):
                for name, fit in fits.items():
                    found.setdefault(name, []).append(fit)
        return found

    def engine(self, table: Table | None, split: str = PREDICT, fields: dict[str, Field] | None = None) -> Engine:
        """For all of a table as one split, with the run's fitted values. With no table, for the source's `fields`."""
        rows = None if table is None else np.arange(table.length)
        schema = Schema(fields or self.source_fields) if table is None else table.schema
        planner = Planner(self.spec, self.store, table or Table({}, {}, 0, ""), schema, {split: rows})
        planner.learned |= self.folder.read("fitted.json")
        return Engine(planner)

    def prediction_plan(self, engine: Engine) -> Plan:
        """Without steps that drop, repeat or reorder records, and without work that only the target needs."""
        own = engine.planner.steps
        # A filter before a window decides which rows are neighbours.
        last_window = max((number for number, listed in enumerate(own) if isinstance(listed.step, Window)), default=0)
        steps = [
            listed
            for number, listed in enumerate(own)
            if not listed.step.selects_records or (number < last_window and isinstance(listed.step, Filter))
        ]
        steps = with_batch(self.supervision.prepared(engine.planner, steps), PREDICT)
        plan = engine.resolved_plan(lambda split: engine.planner.plan(split, steps), PREDICT)
        for name in self.supervision.features:
            try:
                plan.result.schema.need(name)
            except SpecError:
                raise refusal("unknown-field", f"the feature '{name}' is made only in train", self.spec.path) from None
        if any(isinstance(node.step, Unbatch) and not node.before.batch for node in plan.nodes):
            raise refusal("invalid-order", "`unbatch` splits each record, so none has one prediction", self.spec.path)
        nodes, needed = nodes_for(plan.nodes, self.supervision.features)
        features = Schema({name: plan.result.schema.fields[name] for name in self.supervision.features})
        return replace(plan, nodes=nodes, result=replace(plan.result, schema=features), fields=needed, store_budget=0)
