"""What is known, without running, about the stream between two steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.schema import Count, Field, Schema, Shape
from pipeline_cli.tables.columns import Column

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
    # For each element, its position in the source, or its size if it is a batch. None if only running can tell.
    members: np.ndarray | None = None
    # Whether the elements come in the order of `members`.
    in_order: bool = True
    # The positions that values are fitted on. Shards do not narrow them, so that all trainers fit alike.
    fit_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # False after a filter that only running can answer, since `fit_rows` then holds records that it removes.
    fits_on_index: bool = True
    # How many passes over the split one iteration makes.
    passes: int = 1
    # The source's length, or None when the data is not opened.
    length: int | None = None

    def shape_of(self, name: str) -> Shape | None:
        shape = self.schema.fields[name].shape
        return None if shape is None else (*self.batch, *shape)

    def writing(self, fields: Mapping[str, Field], index: Mapping[str, LazyColumn] | None = None) -> Flow:
        """With these fields added or replaced. `index` has those of them that the index can give."""
        kept = {name: column for name, column in self.index.items() if name not in fields}
        added = {name: functools.cache(column) for name, column in (index or {}).items()}
        fields = {name: _still_a_mask(self.schema.fields.get(name), about) for name, about in fields.items()}
        return replace(self, schema=self.schema.plus(fields), index={**kept, **added})

    def masking(self, masks: Iterable[str], images: Iterable[str]) -> Flow:
        """With those of the masks that are here bound to the images' geometry."""
        fields, images = self.schema.fields, frozenset(images)
        bound = {
            name: replace(fields[name], kind="mask", follows=fields[name].follows | images)
            for name in masks
            if name in fields
        }
        return replace(self, schema=self.schema.plus(bound))

    def removing(self, names: Iterable[str]) -> Flow:
        gone = set(names)
        index = {name: column for name, column in self.index.items() if name not in gone}
        return replace(self, schema=self.schema.minus(gone), index=index)

    def opaque(self) -> Flow:
        """After a step that may have changed any field."""
        unknown = {
            name: Field(None, None, about.kind, follows=about.follows) for name, about in self.schema.fields.items()
        }
        return replace(self, schema=Schema(unknown, open=True), index={})

    def thinned(self) -> Flow:
        """After a step that drops records in a way that only running can tell."""
        return replace(self, count=Count(self.count.size, exact=self.count.size == 0), members=None)

    def keeping(self, keep: np.ndarray) -> Flow:
        """With only the positions that the mask marks."""
        if self.members is None:
            return self.thinned()
        members = self.members[keep[self.members]]
        return replace(self, count=Count(len(members), self.count.exact), members=members)

    def sliced(self, part: slice) -> Flow:
        members, size = self.members, self.count.size
        if size is None:
            count = Count(part.stop, self.count.exact)
            # All batches of an endless stream are full.
            full = None if members is None or part.stop is None else np.broadcast_to(members[:1], part.stop)
            return replace(self, count=count, members=full if full is not None and self.batch else members)
        kept = len(range(size)[part])
        if kept == size:
            return self
        is_known = members is not None and (self.in_order or (bool(self.batch) and members.min() == members.max()))
        return replace(
            self,
            count=Count(kept, self.count.exact),
            members=members[part] if is_known and members is not None else None,
        )


def _still_a_mask(old: Field | None, new: Field) -> Field:
    """A mask whose values are recoded goes on following its image."""
    if old is None or old.kind != "mask" or new.kind != "value" or new.is_text or len(new.shape or ()) not in (2, 3):
        return new
    return replace(new, kind="mask", follows=old.follows)
