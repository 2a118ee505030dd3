"""The loader gives a split's elements to a training loop of the user's own."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.engine.loader.adapter import Adapter, Job, map_arrays
from pipeline_cli.engine.loader.ranks import Part, Rank
from pipeline_cli.engine.loader.short_batches import ShortBatches
from pipeline_cli.engine.order import Place
from pipeline_cli.engine.program import Program
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.steps.blocks import KEY, Block, Record, elements

_STATE_VERSION = 1  # of what `state_dict` gives, which users keep in their checkpoints
_BATCHES_AHEAD = 2  # one being copied to the device, and one ready
_REPEATED = (
    "This batch has no record left for rank %d, and cannot join another. "
    "So the rank repeats the batch's first record, with a `loss_weight` of 0."
)


class _Step(NamedTuple):
    """An element, with the place after it and its `loss_weight`."""

    place: Place
    loss_weight: float
    element: Any


class Loader:
    """Iterates over a split, one epoch each time. Get one from `Pipeline.loader`.

    Its arrays are yours to keep or change. Text stays `bytes`, in NumPy arrays. `len(loader)` is the number of elements
    in an epoch, and raises TypeError where that is endless or only a bound. A loader cannot be pickled, and an iterator
    does not survive a fork, so call `load` in each process. An iterator that is dropped stops its threads.

    `loss_weight` is what to multiply the current batch's mean loss by, so that the mean of the ranks' gradients is the
    gradient of one process.

    ### Ranks

    Each rank gets its consecutive part of every batch. Parts differ by one record where a batch does not divide evenly.
    The rank comes from the first of these that applies, and the loader says which:

    - `rank` and `world_size`, for any split. `world_size=1` gives a process all records, as it needs if each loads
      other data. Pass both where several processes hold parts of one model.
    - A JAX sharding that spans processes, for any split.
    - The group of `torch.distributed`, as Lightning and Accelerate form it, or of `jax.distributed`, for `train`.
    - The variables `RANK` and `WORLD_SIZE`, as torchrun and `accelerate launch` set them, for `train`.

    The rank is looked up at each `len` and iteration, so a loader may be made before the group is. The variables of
    Slurm and MPI give only a warning until the processes form a group, since those also start unrelated processes. A
    spec with `shard` is left to share its records itself. `Pipeline.dataset` stays whole, and says so, since Keras and
    `tf.distribute` share a dataset out themselves. Where ranks share a machine, divide its cores with `PIPE_THREADS`.

    If ranks load different records, or in another order, some are repeated and others missed. In a group of
    `torch.distributed`, a rank warns if its seed, its number of records or its table in `data=` differs from another's.
    It compares as much of the content as `load_state_dict` does.

    ### Short batches

    No rank gets an empty batch. A last batch with fewer records than there are ranks joins the one before it, so that
    epoch has one step fewer than on one process. A `batch` or a split that is smaller than the number of ranks is an
    error.

    Such a batch is not joined if a resume on more ranks starts at it, if a step after `batch` changes padded fields, or
    if batches are shuffled and then sliced. A rank with no record then repeats one, with a `loss_weight` of 0 and a
    warning. With `pad=True` no batches are joined, and batch normalisation sees the repeats that fill them.

    ### Lightning

    Lightning calls `set_epoch` through `sampler`, and keeps the state in its checkpoints. Where a loader has no length,
    Lightning reads one batch ahead, and the state and `loss_weight` allow for that. If your own code reads ahead, take
    both along with each batch.

    ### Accelerate

    Accelerate knows nothing of a loader's batches. Register the loader with `register_for_checkpointing`, and after
    `load_state` start from the epoch `loader.state_dict()["epoch"]`. `skip_first_batches` refuses a loader. Without
    `step_scheduler_with_optimizer=False`, a scheduler is stepped once for each rank. `accumulate` does not see the end
    of an epoch, so the last gradients of one epoch go into the first step of the next.

    `gather_for_metrics` drops no repeats: it counts a whole held-out split once for each rank, and aborts on parts of
    different sizes. Evaluate with ranks and `pad=True`, and apply the mask:

    ```python
    options = {"supervised": True, "framework": "torch", "device": accelerator.device, "pad": True}
    for (features, target), mask in pipeline.loader("test", world_size=accelerator.num_processes, **options):
        hits, mask = accelerator.gather((model(features["x"]).argmax(1) == target, mask))
        correct += hits[mask].tolist()
    ```

    ### Devices

    Two batches are copied to `device` ahead of their use, for CUDA from pinned memory on a stream of their own. A plain
    `"cuda"` is the current GPU when an iteration starts. JAX narrows 64-bit numbers unless `JAX_ENABLE_X64=1` is set,
    and a whole number that would change is an error.

    With a sharding over several processes, such as `jax.NamedSharding(mesh, jax.P("data"))`, each batch is a global
    array, and each process reads the rows that its devices hold. Of text, a process gets only its own rows. The number
    of devices must divide `batch`. A last batch that it might not divide is refused when the loader is made, unless
    `pad=True` fills it or `drop_remainder` drops it.
    """

    # Lightning reads this of whatever has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        program: Program,
        steps: object,
        finish: Callable[[Record], Any],
        epoch: int | None,
        adapter: Adapter | None,
        job: Job,
        pad: bool,
    ) -> None:
        """`steps` describes the plan, so that another's state is refused. `finish` makes an element of a record.

        With no adapter, the arrays stay NumPy's.
        """
        plan = program.plan
        if pad and not plan.result.batch:
            raise ValueError("`pad` fills up batches, so the spec needs a `batch` step")
        if adapter:
            adapter.check(plan.result, pad=pad)
        self._program, self._finish, self._adapter = program, finish, adapter
        self._fixed_epoch, self._job, self._pad = epoch, job, pad
        self._fingerprint = digest(*what_is_read(plan), steps)
        self.loss_weight = 1.0
        # Where the newest iteration stands, and where the next one starts.
        self._place = self._start = Place(epoch or 0)
        # A loaded state's place. It holds until its epoch is over, since a trainer may begin that more than once.
        self._loaded: Place | None = None
        # Only the newest iteration moves the place.
        self._newest = object()

    def __len__(self) -> int:
        count = self._program.plan.result.count
        if count.size is None:
            raise TypeError("this split repeats without end, so it has no length")
        if not count.exact:
            raise TypeError("only running can tell this split's length: call `count(split, exact=True)`")
        short_batches = self._short_batches(self._job.rank())
        return short_batches.count() if short_batches else count.size

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration this epoch, from a loaded state's place if that is in it."""
        if operator.index(epoch) < 0:
            raise ValueError(f"epoch should be 0 or more; got {epoch}")
        self._job.before_epoch()
        self._go_to(operator.index(epoch))

    def _go_to(self, epoch: int) -> None:
        loaded = self._loaded
        self._place = self._start = loaded if loaded and loaded.epoch == epoch else Place(epoch)

    @property
    def sampler(self) -> Loader | None:
        """The loader itself, for trainers that call `sampler.set_epoch`. None if `epoch` fixes one."""
        return self if self._fixed_epoch is None else None

    @property
    def dataset(self) -> NoReturn:
        # Trainers ask for it in passing, and go on after an AttributeError. `skip_first_batches` does not.
        raise AttributeError(
            "a loader is no DataLoader, and has no `dataset`; `Pipeline.count` tells its number of records. "
            "To resume, in place of Accelerate's `skip_first_batches`, call "
            "`accelerator.register_for_checkpointing(loader)` before `save_state` and `load_state`."
        )

    def __iter__(self) -> Iterator[Any]:
        rank, trainers_epoch = self._job.rank(), self._job.epoch_read_ahead()
        if trainers_epoch is not None and self._fixed_epoch is None:
            # Its `set_epoch` comes only after this first batch. A state may be past the epoch that it counts.
            self._go_to(max(trainers_epoch, self._loaded.epoch if self._loaded else 0))
        start, iteration = self._start, object()
        following = Place(start.epoch + 1 if self._fixed_epoch is None else self._fixed_epoch)
        self._place, self._start, self._newest = start, following, iteration
        if self._loaded is not start:
            self._loaded = None
        steps = self._steps(start, rank)
        if self._adapter:
            self._adapter.begin(rank)
            if self._adapter.device is not None:
                steps = _sent_ahead(steps, self._adapter)
        before = start, 1.0
        for place, weight, element in steps:
            if self._newest is iteration:
                self._place, self.loss_weight = (place, weight) if trainers_epoch is None else before
            before = place, weight
            yield element
        if self._newest is iteration:
            self._place, self.loss_weight, self._loaded = following, before[1], None

    def _short_batches(self, rank: Rank) -> ShortBatches | None:
        return None if self._pad or rank.count == 1 else ShortBatches.of(self._program.plan, rank.count)

    def _steps(self, place: Place, rank: Rank) -> Iterator[_Step]:
        """The finished elements from this place on."""
        flow, done = self._program.plan.result, place.elements
        for part in self._parts(place, rank):
            element = self._finish({name: part.batch[name] for name in flow.schema.fields})
            if self._adapter:
                element = map_arrays(self._converted, element)
            if self._pad:
                element = element, self._converted(np.arange(len(part.batch[KEY])) < part.size, "the mask")
            elif not part.size:
                notices.warning(_REPEATED, rank.number)
            done += part.batches
            yield _Step(Place(place.epoch, done, part.last_key), part.size * rank.count / part.whole_size, element)

    def _parts(self, place: Place, rank: Rank) -> Iterator[Part]:
        if rank.count == 1 and not self._pad:
            blocks = map(_owned, self._program.blocks(place))
            return (Part(element, 1, 1, element[KEY]) for element in elements(blocks))
        parts = rank.parts(self._program, place, short_batches=self._short_batches(rank))
        rows = -(-self._program.plan.result.batch_sizes[0] // rank.count) if self._pad else 0
        return (replace(part, batch=_owned(_filled(part.batch, rows))) for part in parts)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element that was given, as JSON can hold it. It is the same on every rank.

        A state fits any number of ranks. One that is taken on an epoch's last batch leaves nothing of that epoch, so
        a loop that resumes from it makes one empty iteration. After a `break` the loader moves on to the next epoch,
        while its state finishes the broken one.
        """
        return {"version": _STATE_VERSION, "fingerprint": self._fingerprint, **asdict(self._place)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there. Raises ValueError for the state of another loader.

        That is one with another split, seed, steps or number of records, or whose table in `data=` had other values
        or another order. Of an array that is not copied, 16 rows are compared. The content of files and of data sets
        is not.
        """
        if state.keys() != self.state_dict().keys() or state["version"] != _STATE_VERSION:
            raise ValueError("this is not what a loader's `state_dict` gives")
        if state["fingerprint"] != self._fingerprint:
            message = "this state is of a loader with another split, seed, steps or number of records"
            if self._program.plan.table.content_hash:
                message += ", or whose `data` had other values or another order"
            raise ValueError(message)
        place = Place(state["epoch"], state["elements"], state["last_key"])
        if self._fixed_epoch not in (None, place.epoch):
            if place.elements:
                raise ValueError(f"this state is within epoch {place.epoch}, but the loader gives {self._fixed_epoch}")
            place = Place(self._fixed_epoch or 0)
        self._place, self._start, self._loaded, self._newest = place, place, place, object()

    def _converted(self, value: Any, name: str) -> Any:
        # Only NumPy has arrays of text.
        if self._adapter is None or isinstance(value, bytes) or value.dtype == object:
            return value
        return self._adapter.convert(np.asarray(value), name)


def what_is_read(plan: Plan) -> tuple[object, ...]:
    """What decides the records that the steps are given. It is equal in all processes that load the same."""
    content = [plan.table.content_hash] if plan.table.content_hash else []
    return plan.seed, plan.split, digest_array(plan.rows), *content


def _filled(batch: Record, rows: int) -> Record:
    """With at least this many rows. Those added repeat real records, since zeros could make a model give NaN."""
    size = len(batch[KEY])
    return batch if size >= rows else {name: values[np.arange(rows) % size] for name, values in batch.items()}


def _owned(block: Block) -> Block:
    """The block for the caller to keep: with a copy of whatever a cache, the store or another field also holds."""
    owners: set[int] = set()
    result: Block = {}
    for name, values in block.items():
        if isinstance(values, list):
            result[name] = [np.array(value, order="C") for value in values]
            continue
        owner = id(values.base if isinstance(values.base, np.ndarray) else values)
        is_own = values.flags.writeable and values.flags.c_contiguous and owner not in owners
        result[name] = values if is_own else values.copy()
        owners.add(owner)
    return result


def _sent_ahead(steps: Iterator[_Step], adapter: Adapter) -> Iterator[_Step]:
    """Copies batches to the adapter's device while the ones before them are in use."""

    def send_next() -> _Step | None:
        step = next(steps, None)
        return step and step._replace(element=adapter.send(step.element))

    thread = ThreadPoolExecutor(1)
    try:
        sent = deque(thread.submit(send_next) for _ in range(_BATCHES_AHEAD))
        while step := sent.popleft().result():
            sent.append(thread.submit(send_next))
            yield step._replace(element=adapter.receive(step.element))
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
