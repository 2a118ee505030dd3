"""The fields that a model is given, and which of them are free text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.wording import listing
from pipeline_cli.io.tables.columns import Column, Text
from pipeline_cli.learning.supervision.identifiers import why_identifier
from pipeline_cli.modalities.text.encoders.scripts import rough_word_count
from pipeline_cli.modalities.time.futures import future_fields
from pipeline_cli.modalities.time.steps.window import Window
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.flow import Flow

_ROWS_SAMPLED, _TEXTS_READ, _BYTES_READ = 5000, 200, 400
# Of the records, the share whose text no other has.
_SHARE_OF_THEIR_OWN, _FEWEST_WORDS = 0.2, 1.8


@dataclass(frozen=True)
class Features:
    names: list[str]
    # Those to tokenise.
    texts: list[str] = field(default_factory=list)
    # Why each of these fields is not among the default features.
    left_out: Mapping[str, str] = field(default_factory=dict)


def choose_features(planner: Planner, train: Train) -> Features:
    """Raises SpecError."""
    plan = planner.plan("train")
    futures = future_fields(plan) - {*train.targets}
    for number, name in enumerate(train.features or ()):
        if name in futures:
            hint = "Remove it from `features`. A value that is known beforehand belongs under the window's `known`."
            raise SpecError("target-leak", f"'{name}' comes from the future of its window", hint, ("features", number))
    if not train.features:
        return _defaults(planner, train, futures)
    # A text that the spec has tokenised stands for those tokens.
    fields = plan.result.schema.fields
    tokens = {
        text: name for name, field_spec in fields.items() if field_spec.kind == "tokens" for text in field_spec.follows
    }
    names = list(dict.fromkeys(it if it in train.unprepared else tokens.get(it, it) for it in train.features))
    return Features(names, _texts(plan, train, names))


def _defaults(planner: Planner, train: Train, futures: set[str]) -> Features:
    plan, split = planner.plan("train"), planner.spec.document.split
    flow, times = plan.result, [step.order_by for step in planner.spec.document.transforms if isinstance(step, Window)]
    tokenised = [
        name for field_spec in flow.schema.fields.values() if field_spec.kind == "tokens" for name in field_spec.follows
    ]
    barred = {*train.targets, train.weight, *futures, *times, *tokenised}
    if split:
        barred |= {split.group, split.order_by}
        key = planner.table.columns.get(split.key or "")
        # A text may be its own key, which keeps its copies together.
        if key and not is_free_text(key, plan.rows):
            barred.add(split.key)
    fields = {name: field_spec for name, field_spec in flow.schema.fields.items() if name not in barred}
    for kind in ("image", "spectrogram", "audio"):
        if found := [
            name for name, field_spec in fields.items() if ("image" if field_spec.is_image else field_spec.kind) == kind
        ]:
            return Features(found)
    values = [name for name, field_spec in fields.items() if field_spec.kind in ("value", "tokens")]
    left_out = {name: why for name in values if (why := _why_left_out(planner, flow, name, len(values) == 1))}
    dates = {name: "a model needs its parts, such as weekday()" for name, it in fields.items() if it.kind == "date"}
    kept, texts = [name for name in values if name not in left_out], _texts(plan, train, values)
    # Free text is a default feature only where there is no other, or where a pretrained model is there to read it.
    is_wanted = not kept or bool(train.model and train.model.backbone)
    texts = [name for name in texts if is_wanted or (name in kept and name not in flow.index)]
    if features := [name for name in values if name in kept or name in texts]:
        return Features(features, texts, {name: why for name, why in left_out.items() if name not in texts} | dates)
    has_files = any(field_spec.kind in ("path", "bytes") for field_spec in fields.values())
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
        or field_spec.classes is not None
        or name in planner.learned.get("train:normalize", ())
    ):
        return None
    if name in flow.index:
        return why_identifier(table, name, flow.index[name](), flow.fit_rows, is_alone=is_alone)
    # A function hides the values, but a row index that comes out of it is still one.
    if field_spec.is_integer and table.fields.get(name) == field_spec:
        return why_identifier(table, name, table.columns[name], flow.fit_rows, is_alone=is_alone)
    return None


def _texts(plan: Plan, train: Train, names: list[str]) -> list[str]:
    flow = plan.result
    fields = {name: flow.schema.fields[name] for name in names if name not in (*train.targets, *train.unprepared)}
    singles = [
        name
        for name, field_spec in fields.items()
        if field_spec.is_text and not field_spec.shape and field_spec.kind == "value"
    ]
    has_documents = any(isinstance(node.step, Decode) and node.step.format == "text" for node in plan.nodes)

    def is_free(name: str) -> bool:
        # A function hides the values, but the source's own may still tell.
        column = flow.index[name]() if name in flow.index else plan.table.columns.get(name)
        return has_documents if column is None else is_free_text(column, flow.fit_rows)

    free = list(filter(is_free, singles))
    if train.model and train.model.backbone and not (free or _has_input_for_backbone(fields)):
        return singles
    return free


def _has_input_for_backbone(fields: Mapping[str, Field]) -> bool:
    return any(field_spec.is_image or field_spec.kind == "tokens" for field_spec in fields.values())


def is_free_text(column: Column, rows: np.ndarray, words: float = _FEWEST_WORDS) -> bool:
    """Whether it has several words, and differs too much to be a category."""
    if not isinstance(column, Text):
        return False
    texts = [text for text in column.take(rows[:: len(rows) // _ROWS_SAMPLED + 1]).tolist() if text]
    counts = Counter(texts)
    if not texts or sum(count == 1 for count in counts.values()) < _SHARE_OF_THEIR_OWN * len(texts):
        return False
    sample = texts[:: len(texts) // _TEXTS_READ + 1]
    lengths = [rough_word_count(text[:_BYTES_READ].decode(errors="replace")) for text in sample]
    return bool(np.mean(lengths) >= words)
