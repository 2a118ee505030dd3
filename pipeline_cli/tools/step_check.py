"""`check_step`, with which the author of a step tests that it keeps its word to the planner."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec, load_spec
from pipeline_cli.compiler.spec.tree import Item, Origin, Place
from pipeline_cli.core.diagnostics import raise_errors
from pipeline_cli.core.fields import Field, shape_text
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.inline import Inline
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.blocks import Record, elements

# So many elements of an endless stream are looked at.
_ENDLESS_SAMPLE = 100


def check_step(step: Step, data: Mapping[str, ArrayLike] | str | os.PathLike[str]) -> list[Record]:
    """Runs a step, holds it to what it told the planner, and returns the elements that it gave.

    `data` has an array for each field, with a row for each record. Or it is a spec, whose steps then come first.
    Raises AssertionError if a type, a shape or the count is not what `infer` said, or if the optimised plan gives other
    elements, as it does where `traits` promise too much. Raises PipeError if the step refuses the data or fails.
    """
    engine = Engine(_planner_of_arrays(step, data) if isinstance(data, Mapping) else _planner_of_spec(step, data))
    plan = engine.plan("train")
    count = plan.result.count
    written, optimised = (_one_pass(engine, plan, optimize=optimize) for optimize in (False, True))
    if count.size is not None and (len(written) > count.size or (count.exact and len(written) < count.size)):
        raise AssertionError(f"'{step.name}' gave {len(written):,} elements, but its count is {count}")
    for element, name in itertools.product(written, plan.result.schema.fields):
        if not _fits(element[name], field := plan.result.schema.fields[name], plan.result.shape_of(name)):
            given = f"{np.asarray(element[name]).dtype}{shape_text(np.shape(element[name]))}"
            raise AssertionError(f"'{step.name}' gave '{name}' as {given}, but inferred {field}")
    np.testing.assert_equal(optimised, written, f"'{step.name}' gave other elements when it ran again, optimised")
    return written


def _planner_of_spec(step: Step, path: str | os.PathLike[str]) -> Planner:
    spec = load_spec(path, ["runtime.store=false"])
    raise_errors(spec.diagnostics)
    document = spec.document.model_copy(update={"transforms": [*spec.document.transforms, step]})
    return Planner.open(replace(spec, document=document))


def _planner_of_arrays(step: Step, data: Mapping[str, ArrayLike]) -> Planner:
    arrays = {name: np.asarray(values) for name, values in data.items()}
    if len(lengths := set(map(len, arrays.values()))) != 1:
        raise ValueError("each field needs one row for each record")
    table = Table({}, {}, lengths.pop(), key="")
    for name, array in arrays.items():
        if array.dtype.kind in "SUO":
            table = table.plus(name, Field("string", array.shape[1:]), Text.of(array.ravel().tolist(), array.shape))
        else:
            table = table.plus(name, Field(array.dtype.name, array.shape[1:]), Dense(array))
    # The table stands for the source's records.
    source = Inline.model_construct(type="inline", fields={})
    document = Document.model_construct(name="check_step", source=source, transforms=[step])
    spec = Spec("check_step", document, Item(None, Place(Origin("check_step", ".", []))))
    return Planner(spec, Store(Path(), budget=0), table, table.schema, {"train": np.arange(table.length)})


def _one_pass(engine: Engine, plan: Plan, *, optimize: bool) -> list[Record]:
    found = elements(engine.program(plan, optimize=optimize).blocks())
    most = _ENDLESS_SAMPLE if plan.result.count.size is None else None
    names = plan.result.schema.fields
    return [{name: np.copy(element[name])[()] for name in names} for element in itertools.islice(found, most)]


def _fits(value: np.ndarray, field: Field, shape: tuple[int | None, ...] | None) -> bool:
    dtype = np.asarray(value).dtype
    if not (dtype.kind in "SO" if field.is_text else dtype == field.dtype):
        return False
    if shape is None:
        return True
    pairs = zip(shape, np.shape(value), strict=False)
    return np.ndim(value) == len(shape) and all(size in (None, found) for size, found in pairs)
