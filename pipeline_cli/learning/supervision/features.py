"""Chooses the fields that a model is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.kinds import BYTES, DATE, PATH
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.supervision.futures import future_fields
from pipeline_cli.learning.supervision.identifiers import why_identifier
from pipeline_cli.learning.supervision.parts import is_content, registered_parts
from pipeline_cli.steps.flow import Flow


@dataclass(frozen=True)
class Features:
    """The fields that a model is given."""

    names: list[str]
    # Those whose strings are content to encode, and not categories.
    content: list[str] = field(default_factory=list)
    # Why each of these fields is not among the default features.
    left_out: Mapping[str, str] = field(default_factory=dict)


def choose_features(planner: Planner, train: Train) -> Features:
    """Those that the spec names, or else the defaults. Raises SpecError."""
    plan = planner.plan("train")
    futures = future_fields(plan) - {*train.targets}
    for number, name in enumerate(train.features or ()):
        if name in futures:
            hint = "Remove it from `features`. A value that is known beforehand belongs under the window's `known`."
            raise SpecError("target-leak", f"'{name}' comes from the future of its window", hint, ("features", number))
    fields = plan.result.schema.fields
    # Ids, such as a text's tokens, stand for the field that they were made of.
    stand_ins = {old: name for name, it in fields.items() if it.kind.holds_ids for old in it.kind.follows}
    if not train.features:
        return _defaults(planner, train, {*futures, *stand_ins})
    names = list(dict.fromkeys(it if it in train.unprepared else stand_ins.get(it, it) for it in train.features))
    return Features(names, _content_fields(plan, train, names))


def _defaults(planner: Planner, train: Train, unusable: set[str]) -> Features:
    plan, document = planner.plan("train"), planner.spec.document
    flow, barred = plan.result, {*train.targets, train.weight, *unusable}
    barred.update(step.neighbourhood.order_by for step in document.transforms if step.neighbourhood)
    if split := document.split:
        barred |= {split.group, split.order_by}
        key = planner.table.columns.get(split.key or "")
        # Content may be its own key, which keeps its copies together.
        if key and not is_content(key, plan.rows):
            barred.add(split.key)
    fields = {name: field_spec for name, field_spec in flow.schema.fields.items() if name not in barred}
    ranks = {name: field_spec.apparent_kind.feature_rank for name, field_spec in fields.items()}
    if highest := max(ranks.values(), default=0):
        return Features([name for name in fields if ranks[name] == highest])
    names = [name for name, field_spec in fields.items() if field_spec.kind.is_table_feature]
    left_out = {name: why for name in names if (why := _why_left_out(planner, flow, name, len(names) == 1))}
    dates = {name: "a model needs its parts, such as weekday()" for name, it in fields.items() if it.kind == DATE}
    kept, content = [name for name in names if name not in left_out], _content_fields(plan, train, names)
    # Content is a default feature only where there is no other, or where a pretrained model is there to read it.
    is_wanted = not kept or bool(train.model and train.model.backbone)
    content = [name for name in content if is_wanted or (name in kept and name not in flow.index)]
    if features := [name for name in names if name in kept or name in content]:
        return Features(features, content, {name: why for name, why in left_out.items() if name not in content} | dates)
    has_files = any(field_spec.kind in (PATH, BYTES) for field_spec in fields.values())
    hint = "Add a `decode` step to read the files." if has_files else "List some under `features`."
    hint += "".join(f" '{name}' is left out, since {why}." for name, why in (left_out | dates).items())
    message = f"there is no field to predict {listing(list(map(repr, train.targets)))} from"
    raise SpecError("no-features", message, hint, ("target",))


def _why_left_out(planner: Planner, flow: Flow, name: str, is_alone: bool) -> str | None:
    field_spec, table = flow.schema.fields[name], planner.table
    # A run that is resumed keeps the numbers that it was fitted on.
    if (
        field_spec.shape
        or field_spec.scaled
        or field_spec.is_category
        or field_spec.classes is not None
        or name in planner.learned.get("train:normalize", ())
    ):
        return None
    # Records that were made of one share its values, so those are judged among the source's records.
    for node in reversed(planner.plan("train").nodes):
        if node.traits.kind == "expand":
            if name not in node.written() and name in node.before.index and name in flow.index:
                flow = node.before
            elif name in table.fields and table.fields[name] == field_spec and name in node.written():
                rows = np.unique(flow.source_positions(flow.fit_rows))
                return why_identifier(table, name, table.columns[name], rows, is_alone=is_alone)
            elif not field_spec.is_text:
                return None
    if name in flow.index:
        return why_identifier(table, name, flow.index[name](), flow.fit_rows, is_alone=is_alone)
    # A function hides the values, but a row index that comes out of it is still one.
    if field_spec.is_integer and table.fields.get(name) == field_spec:
        return why_identifier(table, name, table.columns[name], flow.fit_rows, is_alone=is_alone)
    return None


def _content_fields(plan: Plan, train: Train, names: list[str]) -> list[str]:
    fields = {
        name: plan.result.schema.fields[name] for name in names if name not in (*train.targets, *train.unprepared)
    }
    return [name for part in registered_parts for name in part.content_fields(plan, train, fields)]
