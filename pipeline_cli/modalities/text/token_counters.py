"""Counts the tokens of an epoch: those of packed rows from their positions alone, and any others by running."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.kinds import Kind
from pipeline_cli.engine.token_counts import TokenTotals
from pipeline_cli.modalities.text.kinds import NO_LABEL, AttentionMask, Labels, LossMask, Segments, Tokens
from pipeline_cli.modalities.text.steps.causal_lm import CausalLm
from pipeline_cli.modalities.text.steps.pack import Packing
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block
from pipeline_cli.steps.mixing.mix_parts import MixParts
from pipeline_cli.steps.stream.batching import Batch

if TYPE_CHECKING:
    from pipeline_cli.engine.engine import Engine

# Stands in for the id that pads, which may also be a real token.
_NO_TOKEN = -1
_WITHOUT_LOSS = (
    "warning: %s of the rows of %s have no trained token, as when a prompt is longer than a row. "
    "A batch of such rows alone has a loss of NaN. Use longer rows, or leave these out with a `filter`."
)
# Some records' keys, and for each its tokens, its trained tokens and its places.
_Measured = tuple[np.ndarray, np.ndarray]


class TextTokenCounter:
    """For specs with `chat`, `pack` or `causal_lm`. A `tokenize` alone is counted only where running is asked for."""

    def is_for(self, plan: Plan, *, exact: bool) -> bool:
        kinds = (LossMask, Labels, Segments, Tokens) if exact else (LossMask, Labels, Segments)
        return any(_field_of(plan, kind) for kind in kinds)

    def totals(self, engine: Engine, plan: Plan) -> tuple[TokenTotals, dict[str, TokenTotals]] | None:
        if (by_position := _packed_totals(plan)) is not None:
            measured = _of_packed(engine, plan, by_position)
        elif _field_of(plan, AttentionMask):
            measured = _of_texts(engine, plan, str(_field_of(plan, AttentionMask)), 0)
        elif (name := _field_of(plan, Tokens)) and not _field_of(plan, Labels):
            measured = _of_texts(*_with_padding_marked(engine, plan, name), name, _NO_TOKEN)
        else:
            return None
        sums = np.zeros((max(len(plan.parts), 1), 3), np.int64)
        firsts = np.cumsum([part.table.length for part in plan.parts.values()])
        without_loss = 0
        for keys, values in measured:
            without_loss += int(np.count_nonzero(values[:, 1] == 0))
            owners = firsts.searchsorted(plan.result.source_positions(keys & POSITION_MASK), "right")
            for part, own in enumerate(sums):
                own += values[owners == part].sum(axis=0)
        if without_loss:
            notices.warning(_WITHOUT_LOSS, f"{without_loss:,}", plan.split)
        return _totals(sums.sum(axis=0)), dict(zip(plan.parts, map(_totals, sums), strict=False))


def _totals(sums: np.ndarray) -> TokenTotals:
    tokens, trained, places = sums.tolist()
    return TokenTotals(tokens=tokens, trained_tokens=trained, padding=(places - tokens) / max(places, 1))


def _field_of(plan: Plan, kind: type[Kind]) -> str | None:
    """The result's one field of this kind. None also if it has several."""
    names = [name for name, field in plan.result.schema.fields.items() if isinstance(field.kind, kind)]
    return names[0] if len(names) == 1 else None


def _packed_totals(plan: Plan, *, has_labels: bool = False) -> np.ndarray | None:
    """By position: a row's tokens, its trained tokens and its places. None unless all records are packed rows."""
    has_labels |= bool(_field_of(plan, Labels))
    last = next((node for node in reversed(plan.nodes) if node.traits.kind == "expand"), None)
    totals = np.zeros((plan.result.length or 0, 3), np.int32)
    if last and isinstance(packing := last.scope.expansion, Packing):
        rows, own = packing.rows, totals[packing.first :]
        own[:, 0] = rows.token_counts()
        own[:, 1] = rows.trained_counts(with_firsts=not has_labels)
        own[:, 2] = rows.width
        return totals
    if not (last and isinstance(last.step, MixParts)):
        return None
    for part, place in zip(plan.parts.values(), last.step.mixture.parts, strict=True):
        if (found := _packed_totals(part, has_labels=has_labels)) is None:
            return None
        totals[place.start : place.start + len(place.own)] = found[place.own.start :]
    return totals


def _of_packed(engine: Engine, plan: Plan, by_position: np.ndarray) -> Iterator[_Measured]:
    """No token is read, unless a later step drops rows by their values, or changes what is learnt."""
    from pipeline_cli.engine.order import order

    program = engine.program(plan.locally())
    nodes = (*plan.nodes, *(node for part in plan.parts.values() for node in part.nodes))
    is_known = program.follows_order and not any(map(_changes_packed_rows, nodes))
    for block in order(program.plan, program.running)(0) if is_known else program.blocks():
        keys = np.concatenate(_arrays(block[KEY]), axis=None)
        values = by_position.take(keys & POSITION_MASK, axis=0)
        if not is_known and (trained := _trained(plan, block)) is not None:
            values[:, 1] = trained
        yield keys, values


def _changes_packed_rows(node: Node) -> bool:
    kinds = [field.kind for field in node.before.schema.fields.values()]
    is_on_rows = any(isinstance(kind, Tokens) and kind.is_packed for kind in kinds)
    writes = node.traits.writes
    is_own = isinstance(node.step, CausalLm | MixParts)
    return is_on_rows and not is_own and (writes is None or not writes.isdisjoint(["loss_mask", "labels"]))


def _of_texts(engine: Engine, plan: Plan, name: str, padding: int) -> Iterator[_Measured]:
    """The field `name` holds `padding` wherever there is no token."""
    for block in engine.program(plan).blocks():
        tokens, trained = _places_without(block[name], padding), _trained(plan, block)
        places = np.concatenate([np.full(it.shape[:-1], it.shape[-1]) for it in _arrays(block[name])], axis=None)
        values = np.stack([tokens, tokens if trained is None else trained, places], axis=1)
        yield np.concatenate(_arrays(block[KEY]), axis=None), values


def _trained(plan: Plan, block: Block) -> np.ndarray | None:
    """For each record, how many tokens have a loss. None if no field says."""
    for kind, usual_name, no_loss in ((Labels, "labels", NO_LABEL), (LossMask, "loss_mask", 0)):
        if (name := _field_of(plan, kind) or usual_name) in block and plan.result.schema.fields[name].shape:
            return _places_without(block[name], no_loss)
    return None


def _arrays(values: np.ndarray | list[np.ndarray]) -> list[np.ndarray]:
    return values if isinstance(values, list) else [values]


def _places_without(values: np.ndarray | list[np.ndarray], blank: int) -> np.ndarray:
    return np.concatenate([(array != blank).sum(axis=-1) for array in _arrays(values)], axis=None)


def _with_padding_marked(engine: Engine, plan: Plan, name: str) -> tuple[Engine, Plan]:
    """The same plan, but that it pads the tokens in the field `name` with _NO_TOKEN. Those are not worth storing."""
    planner = engine.planner
    learned = {
        key: fit | {"padding": _NO_TOKEN} if isinstance(fit, dict) and "padding" in fit else fit
        for key, fit in planner.learned.items()
    }
    steps = [
        replace(it, step=it.step.model_copy(update={"pad_values": it.step.pad_values | {name: _NO_TOKEN}}))
        if isinstance(it.step, Batch) and name in it.step.pad_values
        else it
        for it in planner.steps
    ]
    marking = type(engine)(replace(planner, learned=learned, plans={}), engine.log)
    one_pass = planner.plan(plan.split).result.count.size is None
    marked = marking.resolved_plan(lambda split: marking.planner.plan(split, steps, one_pass=one_pass), plan.split)
    return marking, marked.without_store().locally()


TOKEN_COUNTERS = (TextTokenCounter(),)
