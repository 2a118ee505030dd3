"""What is known, without running, about the stream between two steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.core.fields import Count, Field, Kind, Schema, Shape
from pipeline_cli.io.tables.columns import Column

LazyColumn = Callable[[], Column]


@dataclass(frozen=True, eq=False)
class Flow:
    schema: Schema
    count: Count
    # The leading dimensions that batching has added to every field, and their sizes when full.
    batch: Shape = ()
    batch_sizes: tuple[int, ...] = ()
    # Fields whose value for each of the source's records follows from the index alone.
    index: Mapping[str, LazyColumn] = field(default_factory=dict)
    # Each record's position in the source. None after a batch, or if only running can tell.
    positions: np.ndarray | None = None
    # How many elements each batch really holds. None before a batch, or if only running can tell.
    # The batches of an endless stream are all alike, and only some are listed.
    batch_lengths: np.ndarray | None = None
    # Whether the elements come in the order of `positions` or `batch_lengths`.
    in_order: bool = True
    # The positions that values are fitted on. Shards do not narrow them, so that all trainers fit alike.
    fit_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # False after a filter that only running can answer, since `fit_rows` then holds records that it removes.
    fits_on_index: bool = True
    # How many passes over the split one iteration makes.
    passes: int = 1
    # The source's length, or None when the data is not opened.
    length: int | None = None

    @property
    def has_even_batches(self) -> bool:
        """Whether all batches are known to be of one length."""
        lengths = self.batch_lengths
        return lengths is not None and (not len(lengths) or lengths.min() == lengths.max())

    def shape_of(self, name: str) -> Shape | None:
        shape = self.schema.fields[name].shape
        return None if shape is None else (*self.batch, *shape)

    def writing(self, fields: Mapping[str, Field], index: Mapping[str, LazyColumn] | None = None) -> Flow:
        """With these fields added or replaced. `index` has those of them that the index can give."""
        kept = {name: column for name, column in self.index.items() if name not in fields}
        added = {name: functools.cache(column) for name, column in (index or {}).items()}
        fields = {
            name: _still_following(self.schema.fields.get(name), field_spec) for name, field_spec in fields.items()
        }
        return replace(self, schema=self.schema.plus(fields), index={**kept, **added})

    def following(self, names: Iterable[str], kind: Kind, leaders: Iterable[str]) -> Flow:
        """With those of the fields that are here of this kind, and bound to the leaders' geometry."""
        fields, leaders = self.schema.fields, frozenset(leaders)
        bound = {
            name: replace(fields[name], kind=kind, follows=fields[name].follows | leaders)
            for name in names
            if name in fields
        }
        return replace(self, schema=self.schema.plus(bound))

    def with_followers_bound(self) -> Flow:
        """A mask or boxes that follow nothing yet follow the first image."""
        flow, fields = self, self.schema.fields
        first_image = next((name for name, field_spec in fields.items() if field_spec.is_image), None)
        if first_image is None:
            return self
        for name, field_spec in fields.items():
            if field_spec.kind in ("mask", "boxes") and not field_spec.follows:
                flow = flow.following([name], field_spec.kind, [first_image])
        return flow

    def followers(self, kind: Kind, leaders: Iterable[str]) -> list[str]:
        leaders = set(leaders)
        return [
            name
            for name, field_spec in self.schema.fields.items()
            if field_spec.kind == kind and field_spec.follows & leaders
        ]

    def removing(self, names: Iterable[str]) -> Flow:
        gone = set(names)
        index = {name: column for name, column in self.index.items() if name not in gone}
        return replace(self, schema=self.schema.minus(gone), index=index)

    def opaque(self) -> Flow:
        """After a step that may have changed any field."""
        unknown = {
            name: Field(None, None, field_spec.kind, follows=field_spec.follows, blank=field_spec.blank)
            for name, field_spec in self.schema.fields.items()
        }
        return replace(self, schema=Schema(unknown, open=True), index={})

    def thinned(self) -> Flow:
        """After a step that drops records in a way that only running can tell."""
        return replace(
            self, count=Count(self.count.size, exact=self.count.size == 0), positions=None, batch_lengths=None
        )

    def keeping(self, keep: np.ndarray) -> Flow:
        """With only the positions that the mask marks."""
        if self.positions is None:
            return self.thinned()
        positions = self.positions[keep[self.positions]]
        return replace(self, count=Count(len(positions), self.count.exact), positions=positions)

    def sliced(self, part: slice) -> Flow:
        size, lengths = self.count.size, self.batch_lengths
        if size is None:
            if lengths is not None and part.stop is not None:
                lengths = np.broadcast_to(lengths[0], part.stop)
            return replace(self, count=Count(part.stop, self.count.exact), batch_lengths=lengths)
        kept = len(range(size)[part])
        if kept == size:
            return self
        return replace(
            self,
            count=Count(kept, self.count.exact),
            positions=self.positions[part] if self.positions is not None and self.in_order else None,
            batch_lengths=lengths[part] if lengths is not None and (self.in_order or self.has_even_batches) else None,
        )


def _still_following(old: Field | None, new: Field) -> Field:
    """A mask whose values are recoded goes on following its image, and so do boxes and their classes."""
    if old is None or new.kind != "value":
        return new
    is_mask = old.kind == "mask" and not new.is_text and len(new.shape or ()) in (2, 3)
    is_per_box = old.kind == "per_box" and (new.shape or ())[:1] == (None,)
    is_boxes = old.kind == "boxes" and not new.is_text and (new.shape or ())[1:] == (4,)
    is_same = is_mask or is_boxes or is_per_box
    return replace(new, kind=old.kind, follows=old.follows, blank=old.blank) if is_same else new
