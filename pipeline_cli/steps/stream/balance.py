"""The step that draws records so that rare classes come as often as common ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import pydantic

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import comparable, label_text
from pipeline_cli.core.options import Name, option
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.steps.base import Node, Scope, Step, StreamContext, Traits, refuse_after_batch
from pipeline_cli.steps.blocks import KEY, PARTS, POSITION_BITS, POSITION_MASK, Block, Stream, concatenate, in_order
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.randomness import hashed, salt


class Balance(Step):
    """Draws each epoch anew with equal shares of a field's values, at the same count and in a random order.

    Rare records are repeated, each copy with its own augmentation, and common ones take turns.
    """

    name = "balance"
    effect = "resample"
    skipped_when_fitting = True
    main = "field"
    train_only = True
    selects_records = True

    field: Name = option("A column of the source, or one computed from its columns.")
    shares: dict[str, Annotated[float, pydantic.Field(ge=0, le=1e9)]] | None = option(
        "The share of some values, such as {fraud: 0.2}. The others divide the rest equally.", None
    )

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field = flow.schema.need(self.field, ("field",))
        refuse_after_batch(self, flow)
        if field.shape:
            raise SpecError("invalid-value", f"'{self.field}' is {field}, not one value per record", at=("field",))
        if flow.length is not None:
            if self.field not in flow.index or not flow.count.exact or flow.count.size is None:
                message = "'balance' needs each record's value, and their number, before any is read"
                hint = "Put it before `decode`, functions, an endless `repeat`, and filters on their results."
                raise SpecError("invalid-order", message, hint)
            self.groups(flow)
        return replace(flow, positions=None, in_order=False)

    def groups(self, flow: Flow) -> tuple[np.ndarray, np.ndarray]:
        """Each position's group, and each group's share."""
        field = flow.schema.fields[self.field]
        indices, values = factorize(flow.index[self.field](), np.arange(flow.length or 0))
        labels = [field.classes[int(it)] if field.classes and it < len(field.classes) else it for it in values]  # type: ignore[operator]
        names, of_value = np.unique([str(comparable(label_text(it, field))) for it in labels], return_inverse=True)
        groups = of_value[indices]
        is_present = np.bincount(groups[flow.fit_rows], minlength=len(names)) > 0
        shares, present = np.where(is_present, np.nan, 0), list(names[is_present])
        for name, share in (self.shares or {}).items():
            same = [
                it for it in present if it == comparable(name) or (field.dtype == "bool" and it.lower() == name.lower())
            ]
            if not same:
                hint = alternatives(name, present, "values")
                raise SpecError("unknown-class", f"no record has '{name}' for '{self.field}'", hint, ("shares", name))
            shares[names == same[0]] = share
        is_rest = np.isnan(shares)
        if is_rest.any():
            if np.nansum(shares) > 1:
                raise SpecError(
                    "invalid-value", "the shares add up to over 1, and leave out some values", at=("shares",)
                )
            shares[is_rest] = (1 - np.nansum(shares)) / is_rest.sum()
        if present and not shares.any():
            raise SpecError("invalid-value", "all the shares are 0", at=("shares",))
        return groups, shares

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order", random=True)

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        (groups, shares), salted = self.groups(node.before), salt(running.seed, node.id)

        def drawn(epoch: int) -> Iterator[Block]:
            if not (blocks := list(upstream(epoch))):
                return
            whole = concatenate(blocks)
            keys = whole[KEY]
            rows, copies = _draw(groups[keys & POSITION_MASK], shares, hashed(keys, salted))
            # A mix may have made copies already, whose numbers must not be given again.
            taken = int((keys >> POSITION_BITS & PARTS - 1).max()) + 1
            keys = keys[rows] + (copies % (PARTS // taken) * taken << POSITION_BITS)
            order = np.argsort(hashed(keys, salted + 1), kind="stable")
            for block, chosen in zip(in_order(whole, rows[order]), in_order({KEY: keys}, order), strict=True):
                yield block | chosen

        return drawn


def _draw(groups: np.ndarray, shares: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many rows as there are records, and for each how many copies of it came before."""
    sizes = np.bincount(groups, minlength=len(shares))
    # An earlier slice may have left a group empty in this epoch.
    shares = shares * (sizes > 0) if (shares * sizes).any() else sizes
    exact = shares / shares.sum() * len(groups)
    quotas = exact.astype(np.int64)
    quotas[np.argsort(quotas - exact, kind="stable")[: len(groups) - quotas.sum()]] += 1
    owners = np.repeat(np.arange(len(sizes)), quotas)
    copies, places = np.divmod(np.arange(len(groups)) - (np.cumsum(quotas) - quotas)[owners], sizes[owners])
    return np.lexsort((ranks, groups))[(np.cumsum(sizes) - sizes)[owners] + places], copies
