"""The flow: what the planner knows, without running anything, about the stream between two steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.core.fields import Count, Field, Schema
from pipeline_cli.core.kinds import VALUE, Kind, Shape
from pipeline_cli.io.tables.columns import Column
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.blocks import POSITION_BITS
from pipeline_cli.steps.expansion import Expansion

LazyColumn = Callable[[], Column]


@dataclass(frozen=True, eq=False)
class Flow:
    """The stream of records at one point of a plan: its fields, its count, and as much of its values as is known.

    The source's columns are the index, in which each record has a position. As long as steps can be worked out on
    the index, the flow knows which records pass and what they hold. That keeps counts exact and lets steps be fitted
    with no record read. Each method gives the flow after some change, and leaves this one as it is.

    A field may follow others, its leaders, as a mask is cropped with its image. See `Kind` for that, for rasters
    (large grids, such as images) and for `blank` (the value that stands for nothing).
    """

    schema: Schema
    # Its `size` is None if the stream is endless.
    count: Count
    # The leading dimensions that batching has added to every field, and their sizes when full.
    batch: Shape = ()
    batch_sizes: tuple[int, ...] = ()
    # Fields whose value for each of the source's records follows from the index alone.
    index: Mapping[str, LazyColumn] = dataclasses.field(default_factory=dict)
    # The source's own table, which tells what file each record lies in. None when the data is not opened.
    source_table: Table | None = None
    # Each record's position in the source. None after a batch, or if only running can tell.
    positions: np.ndarray | None = None
    # How many elements each batch really holds. None before a batch, or if only running can tell.
    # The batches of an endless stream are all alike, and only some are listed.
    batch_lengths: np.ndarray | None = None
    # Whether the elements come in the order of `positions` or `batch_lengths`.
    in_order: bool = True
    # The positions that values are fitted on. Shards do not narrow them, so that all trainers fit alike.
    fit_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    # For a spec with a step that looks up neighbours: the positions in the splits before this one, which the filters
    # so far would keep. They are also among `positions` if the step looks back.
    earlier: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    # False after a filter that only running can answer, since `fit_rows` then holds records that it removes.
    fits_on_index: bool = True
    # How many passes over the split one iteration makes.
    passes: int = 1
    # How many positions there are, or None when the data is not opened, or a step has yet to count its records.
    length: int | None = None
    # What the steps so far have made of the source's records. Each adds positions, and so adds to `length`.
    expansions: tuple[Expansion, ...] = ()
    # After a mix: for positions in the source, how often an epoch has each on average. None if all come equally often.
    how_often: Callable[[np.ndarray], np.ndarray] | None = None

    def source_positions(self, positions: np.ndarray) -> np.ndarray:
        """Those of the source's records that these were made from, or are."""
        for expansion in reversed(self.expansions):
            positions = expansion.parent_or_own(positions)
        return positions

    def identity(self, position: int) -> int:
        """The position in the source, with high bits that tell apart the records that were made of one."""
        source = int(self.source_positions(np.array([position]))[0]) if self.expansions else position
        return source if source == position else source + (position << POSITION_BITS)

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
        fields = {name: _with_kind_kept(self.schema.fields.get(name), field) for name, field in fields.items()}
        return replace(self, schema=self.schema.plus(fields), index={**kept, **added})

    def following(self, names: Iterable[str], kind: type[Kind], leaders: Iterable[str]) -> Flow:
        """With those of the named fields that are here declared to be of this kind, and to follow the leaders too."""
        fields, leaders = self.schema.fields, frozenset(leaders)
        bound = {
            name: replace(field, kind=kind(field.kind.follows | leaders, field.kind.blank))
            for name in names
            if (field := fields.get(name))
        }
        return replace(self, schema=self.schema.plus(bound))

    def with_followers_bound(self) -> Flow:
        """Fields that follow a geometry, but have no leader yet, follow the first raster."""
        fields = self.schema.fields
        first = [name for name, field in fields.items() if field.is_raster][:1]
        free = {name: field for name, field in fields.items() if field.kind.follows_geometry and not field.kind.follows}
        return replace(self, schema=self.schema.plus({name: field.following(first) for name, field in free.items()}))

    def followers(self, kind: type[Kind], leaders: Iterable[str]) -> list[str]:
        """The fields of this kind that follow any of the leaders."""
        fields, leaders = self.schema.fields, set(leaders)
        return [name for name, field in fields.items() if isinstance(field.kind, kind) and field.kind.follows & leaders]

    def removing(self, names: Iterable[str]) -> Flow:
        gone = set(names)
        index = {name: column for name, column in self.index.items() if name not in gone}
        return replace(self, schema=self.schema.minus(gone), index=index)

    def opaque(self) -> Flow:
        """After a step that may have changed any field."""
        unknown = {
            name: Field(None, None, type(field.kind)(field.kind.follows, field.kind.blank))
            for name, field in self.schema.fields.items()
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
        positions, earlier = self.positions[keep[self.positions]], self.earlier[keep[self.earlier]]
        return replace(self, count=Count(len(positions), self.count.exact), positions=positions, earlier=earlier)

    def sliced(self, part: slice) -> Flow:
        """With only this slice of the elements, of which there may be no end."""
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


def _with_kind_kept(old: Field | None, new: Field) -> Field:
    """Plain values that replace a field keep its kind, if the kind allows it.

    So a mask whose classes are renumbered is still a mask, and is still cropped with its image.
    """
    if old and new.kind == VALUE and old.kind.survives(new.dtype, new.shape or ()):
        return replace(new, kind=old.kind)
    return new
