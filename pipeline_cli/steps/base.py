"""The base class of steps, and the node that a step becomes in a plan.

A step is one item of a spec's `transforms`. The planner asks each step in turn what its output will be (`infer`) and
what may be assumed of it (`traits`), and records the answers in a `Node`. The engine later asks for the code that
does the work (`kernel` or `stream`). Whatever else needs to know about a step asks one of its hooks, never its class.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from pydantic import BeforeValidator, PrivateAttr

from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.core.edits import KeyPath
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.options import Names, Options, Share, as_list, option
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.blocks import KEY, OK, POSITION_MASK, Allocator, Block, Stream
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, Kernel, Reader

# The split of new records that are to be predicted.
PREDICT = "predict"
# Reads one pass of what comes before a step.
ReadPass = Callable[[], Iterator[Block]]

# What a step does to the order and number of elements. A `slice` keeps some by their place in the stream, and
# `resample` draws them anew, and `expand` makes any number of each.
Effect = Literal["filter", "shuffle", "resample", "expand", "slice", "repeat", "batch", "unbatch", "cache", "prefetch"]
# What a step does to fields in place, so that a model can take them: it fills gaps, scales numbers, or numbers classes.
Purpose = Literal["fill", "scale", "categories", "tags"]

# The options that say where a step runs, and not what it does.
_LOCAL_OPTIONS = {"splits", "folder", "root"}
_SplitChoice = Literal["train", "validation", "test", "eval"]
_SplitChoices = Annotated[
    list[_SplitChoice], BeforeValidator(as_list, json_schema_input_type=_SplitChoice | list[_SplitChoice])
]


@dataclass(frozen=True)
class Traits:
    """What a step promises about itself at one place in a plan.

    The optimiser's passes read nothing else when they move, drop, fuse or store steps. A step of the kind `other`
    is never moved.
    """

    # A `map` sets fields, and a `filter` drops records by their values. An `order` step chooses or reorders records
    # without reading them. A `stack` copies records into a batch whose members were chosen before they were read.
    # An `expand` makes any number of records of each: see `Expanding`.
    kind: Literal["map", "filter", "expand", "order", "repeat", "batch", "stack", "cache", "prefetch", "other"] = (
        "other"
    )
    # The fields that it reads and sets. None is all fields, or fields that are not known yet.
    reads: frozenset[str] | None = frozenset()
    writes: frozenset[str] | None = frozenset()
    removes: frozenset[str] = frozenset()
    # Whether its result differs from epoch to epoch.
    random: bool = False
    # Whether the same record always gives the same result.
    pure: bool = True
    # What its kernel needs at once: one `record`; any number of records, as a `batch`, with the same result however
    # many they are; or one `element` of the stream, which after a `batch` step is that whole batch.
    takes: Literal["record", "batch", "element"] = "record"
    # Whether some value may stop the run, and whether it may leave a record out.
    may_fail: bool = False
    may_drop: bool = False
    # Whether it is slow, so that its result is worth storing.
    costly: bool = False
    # Whether its result is larger than its input.
    widens: bool = False
    # Whether the shapes that it writes may vary in another way than those that it was given.
    may_reshape: bool = False
    # Whether it treats every number of an array alike, and whether it only moves them. One of each may swap places.
    pointwise: bool = False
    rearranges: bool = False
    # Whether it only changes the order of an array's axes, and so could give a view in place of a copy.
    transposes: bool = False
    # For an order step: whether dropping records commutes with it.
    sorts_by_key: bool = False
    # For a batch: whether it pads. A step moved across it would see the zeros.
    pads: bool = False
    # Whether the spec asks for its result to be kept on disk.
    persists: bool = False
    # The field that names the files that it opens.
    opens: str | None = None
    # The folder that those names start from.
    opens_from: str | None = None
    # Whether it might open any path that it reads, as a user's function might.
    may_open_paths: bool = False
    # The columns of the index in which its kernel looks up other records.
    looks_up: frozenset[str] = frozenset()
    # Whether its kernel asks the node's reader for the same fields of other records.
    reads_others: bool = False


@dataclass(frozen=True)
class Scope:
    """What a step may know besides its options and its input: the split, some of the spec, and its fitted values."""

    split: str = "train"
    # Whether a bad record is left out, rather than stopping the run.
    skip_errors: bool = False
    # The fields that `train` predicts, each with the class that it ignores.
    targets: Mapping[str, int | None] = field(default_factory=dict)
    # The field that divides the splits by time.
    order_by: str | None = None
    # The name of the pretrained network that `train` uses.
    backbone: str | None = None
    # What `learn` returned.
    learned: Any = None
    # For a step that expands: its children, once they are counted, and the positions that every epoch brings to it.
    expansion: Expansion | None = None
    reaching: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Node:
    """A step at its place in one split's plan, with the stream `before` and `after` it and its `traits` there."""

    step: Step
    # Names the step among its like, as in `resize#2`. It keys fitted values and salts random draws.
    id: str
    # Its number in the spec's `transforms`, or None if it was added.
    number: int | None
    scope: Scope
    before: Flow
    after: Flow
    traits: Traits
    # For a filter that the index can answer, which positions pass.
    keep: np.ndarray | None = None
    # Set by passes: the fields that are still needed after it.
    live: frozenset[str] | None = None
    # Set by passes: whether the next step copies all that it writes, so that this need not be contiguous.
    may_give_views: bool = False
    # Set by the engine: one for each plan from which its kernel reads other records.
    readers: tuple[Reader, ...] = ()

    def narrowed(self, wanted: frozenset[str]) -> Node:
        """Without its work on fields that are not wanted afterwards."""
        if self.traits.writes is None or self.traits.writes <= wanted:
            return self
        step = self.step.narrow(wanted, self.before)
        return replace(self, step=step, traits=step.traits(self.before, self.scope))

    @property
    def filters_by_running(self) -> bool:
        """Whether it is a filter that the index cannot answer."""
        return self.traits.kind == "filter" and self.keep is None

    def passed_on(self) -> dict[str, Field]:
        """The fields that records still carry after it."""
        fields = self.after.schema.fields
        return {name: field_spec for name, field_spec in fields.items() if self.live is None or name in self.live}

    def written(self) -> dict[str, Field]:
        """The fields that it sets."""
        fields = self.after.schema.fields
        return {name: field_spec for name, field_spec in fields.items() if name in (self.traits.writes or ())}

    def written_elements(self) -> dict[str, Field]:
        """The same, each with the batch's dimensions before its own."""
        return {
            name: replace(field_spec, shape=self.after.shape_of(name)) for name, field_spec in self.written().items()
        }


class UserFunction(NamedTuple):
    """A function that a spec names as `module:name`, and the folder in which its module is looked for first."""

    function: str
    folder: str | None


class Neighbourhood(NamedTuple):
    """Which records are neighbours: those with one value of `group`, in the order of `order_by`."""

    group: str | None
    order_by: str | None
    # Whether they may lie in an earlier split, whose records the step is then given too.
    looks_back: bool = False


class StreamContext(Protocol):
    """What the engine offers to a step that works on the stream."""

    seed: int
    # After how many empty passes in a row an endless stream is taken to have nothing to give.
    patience: int

    @property
    def empty(self) -> Allocator: ...

    def cached(self, node: Node, first: ReadPass) -> Iterator[Block]:
        """The blocks of `first`, which is run only until they have been kept."""


class Step(Options):
    """One item of a spec's `transforms`. Its attributes are its options, and its docstring goes into the reference.

    A subclass gives a `name`, `infer`, `traits`, and either `kernel` or `stream`. All other methods have defaults, and
    `ArrayStep` has them for those too. Planning reads no record, so heavy libraries are imported only in `kernel`.
    """

    name: ClassVar[str]
    # Whether it applies to train alone, unless `splits` says otherwise.
    train_only: ClassVar[bool] = False
    # Whether it drops, repeats, reorders or holds records. Prediction leaves such steps out.
    selects_records: ClassVar[bool] = False
    effect: ClassVar[Effect | None] = None
    purpose: ClassVar[Purpose | None] = None
    # For a slice, whether it keeps consecutive elements, as a held-out part would be.
    keeps_one_stretch: ClassVar[bool] = False
    # Whether it blends the records of a batch, and their targets with them.
    mixes_records: ClassVar[bool] = False
    # Whether it is left out of the pass on which later steps are fitted, which should see each record once.
    skipped_when_fitting: ClassVar[bool] = False

    splits: _SplitChoices | None = option(
        "Where the step applies; `eval` is validation, test and prediction. Two or more that include all of a run's "
        "held-out splits stand for prediction too, unless the step selects or augments records.",
        None,
    )
    # A subclass that declares this again, as for another default, applies it in its own kernel.
    chance: Share | None = option("For a random step, the share of records that it applies to.", None)
    _outer_keys: KeyPath = PrivateAttr(())

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Pydantic would only warn, and the step would then read the hook where it meant its option.
        if taken := sorted(cls.__annotations__.keys() & vars(Step).keys() - Step.__class_vars__):
            raise TypeError(f"{cls.__name__} needs another name for the option '{taken[0]}', which is a hook of Step")

    def applies_to(self, split: str) -> bool:
        if self.splits is None:
            return split == "train" or not self.train_only
        return split in self.splits or (split != "train" and "eval" in self.splits)

    @property
    def outer_chance(self) -> float | None:
        """The `chance` that the engine applies around the step's kernel."""
        owner = next(it for it in type(self).__mro__ if "chance" in inspect.get_annotations(it))
        return self.chance if owner is Step else None

    # Steps within steps.

    @property
    def inner_steps(self) -> Mapping[KeyPath, Step]:
        """The steps among its options, by their keys there."""
        return {}

    @property
    def outer_keys(self) -> KeyPath:
        """In a plan, the keys that lead to it from the item of `transforms` that it lies within, if any."""
        return self._outer_keys

    def placed_in(self, keys: KeyPath) -> Self:
        """A copy with these `outer_keys`."""
        placed = self.model_copy()
        placed._outer_keys = keys
        return placed

    def without_draws(self) -> Step | None:
        """For a random step that changes shapes, a fixed step that gives the same shapes, in any split."""
        return None

    # Planning. The planner calls these in this order.

    def followed_by(self, later: Sequence[Step]) -> Self:
        """The step with any defaults that depend on the steps after it in the spec."""
        return self

    def within(self, scope: Scope) -> Self:
        """The step with whatever it must know of `train` in order to learn."""
        return self

    def learns(self) -> Literal["values", "types", "trace"] | None:
        """What it must find out first: values from the training split, the types in files, or what its code does."""
        return None

    def learn(self, flow: Flow) -> Any:
        """That knowledge, as JSON can hold it, or None if only running can tell."""
        return None

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        """The same, from the blocks that reach it."""
        raise NotImplementedError

    def settled(self, flow: Flow) -> Self:
        """The step with any options filled in that follow from its input."""
        return self

    def preceded_by(self, flow: Flow, scope: Scope) -> Step | None:
        """A step that must choose or order the records for it. Raises SpecError."""
        return None

    def known_bad_records(self, store: Store, table: Table, flow: Flow) -> dict[int, Diagnostic] | None:
        """By position, all the records on which it would fail, if an audit has found them."""
        return None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        """The stream after this step. Raises SpecError if the step does not fit."""
        return flow

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        """What passes may assume, given the stream before it. A map gives `map_traits(reads, writes)`."""
        return Traits(reads=None, writes=None, pure=False)

    def keep(self, flow: Flow) -> np.ndarray | None:
        """For a filter that the index can answer, which positions pass."""
        return None

    def declare(self, flow: Flow) -> Flow:
        """The stream with what this step says of its fields. That holds also in splits where it does not apply."""
        return flow

    def adds(self) -> Sequence[str] | None:
        """The fields that it may create, known even if it has an error. None if they could be any."""
        return ()

    def hint_if_empty(self, flow: Flow) -> str:
        """What to do when it leaves no record of the flow that it is given."""
        return "Change its options, or limit it with `splits`."

    # Optimising and running.

    def merged_with(self, following: Step, following_id: str) -> Step | None:
        """One step that stands for this one and the next, if they must run as one."""
        return None

    def nanoseconds(self, node: Node, size: int) -> float:
        """Roughly how long a costly step takes to write a record of `size` bytes."""
        kinds = [field.kind for field in node.written().values()] or [VALUE]
        return max(kind.nanoseconds_to_compute(size) for kind in kinds)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        """The step without its work on fields that are not wanted afterwards."""
        return self

    def fingerprint(self) -> object:
        """Whatever decides its output, besides its input."""
        return [self.name, self.model_dump(exclude={"splits", "chance"} if self.chance is None else {"splits"})]

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Step:
        """From `model_dump` of a step in a plan. That was checked once, and may since have been narrowed."""
        return cls.model_construct(**options)

    def prepare(self) -> None:
        """Loads what it needs to run. Raises SpecError."""

    def kernel(self, node: Node, seed: int) -> Kernel:
        """For a map, what sets the fields that it writes. For a filter, what gives `OK`, which by default is `keep`."""
        if (keep := node.keep) is None:
            raise NotImplementedError
        return BlockKernel(lambda block, _: {OK: keep[block[KEY] & POSITION_MASK]})

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        """For any other step. Where it is done on positions, the blocks hold only keys."""
        raise NotImplementedError

    # Questions from rules, training, runs and exports.

    @property
    def batch_size(self) -> int | None:
        """For a batch, how many elements it stacks."""
        return None

    @property
    def pads_every_field(self) -> bool:
        """For a batch, whether it is asked to pad whatever varies."""
        return False

    @property
    def padded_fields(self) -> Collection[str]:
        """For a batch, the fields that it has a padding value for."""
        return ()

    @property
    def grouped_by_length(self) -> str | None:
        """For a batch, the field by whose length it groups records."""
        return None

    @property
    def buffer_size(self) -> int | None:
        """For a shuffle or a prefetch, how many elements the spec tells it to hold."""
        return None

    @property
    def repeats(self) -> int | None:
        """How many passes it makes over its input. None is endless."""
        return 1

    @property
    def user_function(self) -> UserFunction | None:
        """The function of the user's that it calls."""
        return None

    @property
    def neighbourhood(self) -> Neighbourhood | None:
        """For a step that looks up other records than the one that it is given."""
        return None

    @property
    def futures(self) -> Sequence[str]:
        """The fields that it takes from later records, which a model may predict but must never be given."""
        return ()

    @property
    def adds_follower(self) -> bool:
        """Whether it makes a field of a kind that `follows_geometry`."""
        return False

    def fields_for(self, *purposes: Purpose) -> Sequence[str]:
        """The fields that it changes in place, if its `purpose` is one of these."""
        return ()

    def takes_as_text(self) -> Sequence[str]:
        """The fields that it reads as words, so that a source should not turn them into numbers."""
        return ()

    def lineage(self, node: Node) -> Mapping[str, frozenset[str]]:
        """For each field that it sets, the fields of its input that this is computed from, as far as can be told."""
        reads = node.traits.reads or frozenset()
        return dict.fromkeys(node.written(), reads) if len(reads) == 1 else {}

    def for_pretrained_network(self) -> Self:
        """The step with the defaults that suit a spec that trains a pretrained network."""
        return self

    def implied_options(self, flow: Flow) -> dict[str, Any]:
        """The defaults that follow from its input. A run's saved spec may spell them out."""
        return {}

    def exported_options(self, node: Node) -> dict[str, Any]:
        """Its options and fitted values, as the description beside an exported model gives them."""
        return self.model_dump(mode="json", exclude=_LOCAL_OPTIONS, exclude_none=True)

    def exported_file(self, node: Node) -> str | None:
        """The text of the file that `exported_options` names under `file`."""
        return None

    def __str__(self) -> str:
        options = self.model_dump(exclude_defaults=True, exclude=_LOCAL_OPTIONS)
        # Loader states hold this text, so an own `chance` keeps its place among the options of its class.
        declared = [name for it in type(self).__mro__[::-1] if it is not Step for name in inspect.get_annotations(it)]
        keys = [key for key in dict.fromkeys([*declared, *options]) if key in options]
        words = [_brief(options[key]) if key == self.main else f"{key}={_brief(options[key])}" for key in keys]
        return " ".join([self.name, *words])


registered_steps = ExtensionPoint[type[Step]]("steps", lambda step: step.name)


class FieldsStep(Step):
    """A step that works on each of some fields by itself."""

    main = "fields"
    fields: Names = option("The fields.", min_length=1)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted]})

    def fields_for(self, *purposes: Purpose) -> Sequence[str]:
        return self.fields if self.purpose in purposes else ()

    def lineage(self, node: Node) -> Mapping[str, frozenset[str]]:
        return {name: frozenset([name]) for name in node.written()}

    def named_fields(self, flow: Flow) -> list[tuple[str, Field]]:
        """Raises SpecError for one that is not there."""
        return [(name, flow.schema.need(name, ("fields", number))) for number, name in enumerate(self.fields)]


def all_steps(steps: Iterable[Step]) -> dict[KeyPath, Step]:
    """The steps of a list and those within them, each by its keys from the list to its name."""
    found: dict[KeyPath, Step] = {}
    for number, step in enumerate(steps):
        found[number, step.name] = step
        found |= {(number, step.name, *keys, inner.name): inner for keys, inner in step.inner_steps.items()}
    return found


def map_traits(reads: Iterable[str], writes: Iterable[str], **more: Any) -> Traits:
    """The traits of a step that sets some fields of each record from others."""
    return Traits("map", frozenset(reads), frozenset(writes), **more)


def refuse_after_batch(step: Step, flow: Flow) -> None:
    if flow.batch:
        raise SpecError("invalid-order", f"'{step.name}' works on single records", "Move it before `batch`.")


def refuse_after_regrouping(step: Step, earlier: Iterable[Node]) -> None:
    """For a step that finds records by their keys, which a batch or an unknown step would hide."""
    if name := next((node.step.name for node in earlier if node.traits.kind in ("batch", "other")), None):
        message = f"'{step.name}' cannot find single records after '{name}'"
        raise SpecError("invalid-order", message, f"Move `{step.name}` before `{name}`.")


def _brief(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ", ".join(map(_brief, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
