"""The steps of a spec in the order and the form in which a split runs them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline_cli.transforms.base import Step
from pipeline_cli.transforms.computed.map import Map
from pipeline_cli.transforms.stream.batching import Batch, Unbatch
from pipeline_cli.transforms.stream.buffering import Cache
from pipeline_cli.transforms.stream.repeat import Repeat
from pipeline_cli.transforms.stream.shuffle import Shuffle
from pipeline_cli.transforms.stream.slicing import Slicing

DEFAULT_BATCH = 32


@dataclass(frozen=True)
class Listed:
    step: Step
    id: str
    # Its number in the spec's `transforms`, or None if it was added.
    number: int | None = None


def numbered(steps: Iterable[Step]) -> list[Listed]:
    """A step's id counts only its like, so that adding another kind of step changes no random draw."""
    seen: Counter[str] = Counter()
    listed = []
    for number, step in enumerate(steps):
        seen[step.name] += 1
        listed.append(Listed(step, f"{step.name}#{seen[step.name]}", number))
    return listed


def _open_batches(steps: Iterable[Listed], split: str) -> list[Listed]:
    """The `batch` steps that no `unbatch` has undone."""
    batches: list[Listed] = []
    for listed in steps:
        if isinstance(listed.step, Batch) and listed.step.applies_to(split):
            batches.append(listed)
        elif isinstance(listed.step, Unbatch) and listed.step.applies_to(split):
            batches = batches[:-1]
    return batches


def is_batched(steps: Iterable[Listed], split: str) -> bool:
    return bool(_open_batches(steps, split))


def is_shuffled(steps: Iterable[Listed]) -> bool:
    return any(isinstance(listed.step, Shuffle) and listed.step.applies_to("train") for listed in steps)


def with_shuffle(steps: Sequence[Listed]) -> list[Listed]:
    """A function of batches may read neighbouring records, so they are shuffled only after it."""
    if is_shuffled(steps):
        return list(steps)
    shuffle, start = Listed(Shuffle(), "shuffle#1"), after_batch_functions(steps)
    if batches := _open_batches(steps[:start], "train"):
        parts = [Listed(Unbatch(splits=["train"]), f"train:un{listed.id}") for listed in batches]
        again = [Listed(it.step.model_copy(update={"splits": ["train"]}), f"train:re{it.id}") for it in batches]
        return [*steps[:start], *parts, shuffle, *again, *steps[start:]]
    place = next(
        (n for n, listed in enumerate(steps) if isinstance(listed.step, Batch | Repeat) and n >= start), len(steps)
    )
    return [*steps[:place], shuffle, *steps[place:]]


def after_batch_functions(steps: Sequence[Listed]) -> int:
    """The place after the last function that is given batches of train, or 0 if there is none."""
    functions = [
        n for n, it in enumerate(steps) if isinstance(it.step, Map) and it.step.function and it.step.applies_to("train")
    ]
    return max((n + 1 for n in functions if is_batched(steps[:n], "train")), default=0)


def with_batch(steps: Sequence[Listed], split: str) -> list[Listed]:
    return list(steps) if is_batched(steps, split) else [*steps, Listed(Batch(size=DEFAULT_BATCH), "train:batch")]


def arranged(steps: Sequence[Listed], split: str, *, joins: bool = True) -> list[Listed]:
    """Joins steps that run as one, and puts a whole shuffle before a repeat, since it permutes each pass."""
    result: list[Listed] = []
    for listed in steps:
        place, step = len(result), listed.step
        if step.applies_to(split):
            earlier = [(n, other.step) for n, other in enumerate(result) if other.step.applies_to(split)]
            if joins and earlier and (joined := earlier[-1][1].absorb(step, listed.id)):
                result[earlier[-1][0]] = replace(result[earlier[-1][0]], step=joined)
                continue
            for number, other in reversed(earlier) if isinstance(step, Shuffle) and step.buffer is None else ():
                if isinstance(other, Batch | Unbatch | Slicing | Cache | Shuffle):
                    break
                place = number if isinstance(other, Repeat) else place
        result.insert(place, listed)
    return result
