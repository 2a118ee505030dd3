"""The steps of a spec in the order and the form in which a split runs them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline_cli.steps.base import Step
from pipeline_cli.steps.stream.batching import Batch, Unbatch
from pipeline_cli.steps.stream.shuffle import Shuffle

# Records in a batch, where training needs one and the spec has none.
DEFAULT_BATCH = 32


@dataclass(frozen=True)
class ListedStep:
    """A step with its id, before it is planned."""

    step: Step
    id: str
    # Its number in the spec's `transforms`, or None if it was added.
    number: int | None = None


def numbered(steps: Iterable[Step]) -> list[ListedStep]:
    """A step's id counts only its like, so that adding another kind of step changes no random draw."""
    seen: Counter[str] = Counter()
    listed = []
    for number, step in enumerate(with_later_steps_known(list(steps))):
        seen[step.name] += 1
        listed.append(ListedStep(step, f"{step.name}#{seen[step.name]}", number))
    return listed


def with_later_steps_known(steps: Sequence[Step], afterwards: Sequence[Step] = ()) -> list[Step]:
    """`afterwards` are any steps that follow them all, as a mix's own follow those of a part."""
    return [step.followed_by([*steps[place + 1 :], *afterwards]) for place, step in enumerate(steps)]


def _open_batches(steps: Iterable[ListedStep], split: str) -> list[ListedStep]:
    """The `batch` steps that no `unbatch` has undone."""
    batches: list[ListedStep] = []
    for listed in steps:
        if listed.step.effect == "batch" and listed.step.applies_to(split):
            batches.append(listed)
        elif listed.step.effect == "unbatch" and listed.step.applies_to(split):
            batches = batches[:-1]
    return batches


def is_batched(steps: Iterable[ListedStep], split: str) -> bool:
    return bool(_open_batches(steps, split))


def is_shuffled(steps: Iterable[ListedStep]) -> bool:
    return any(listed.step.effect == "shuffle" and listed.step.applies_to("train") for listed in steps)


def with_shuffle(steps: Sequence[ListedStep]) -> list[ListedStep]:
    """With a shuffle of train. A function of batches may read neighbouring records, so it comes after those."""
    if is_shuffled(steps):
        return list(steps)
    shuffle, start = ListedStep(Shuffle(), "shuffle#1"), after_batch_functions(steps)
    if batches := _open_batches(steps[:start], "train"):
        parts = [ListedStep(Unbatch(splits=["train"]), f"train:un{listed.id}") for listed in batches]
        again = [ListedStep(it.step.model_copy(update={"splits": ["train"]}), f"train:re{it.id}") for it in batches]
        return [*steps[:start], *parts, shuffle, *again, *steps[start:]]
    start = max([start, *(place + 1 for place, step in _applied(steps, "train") if step.effect == "expand")])
    later = (place for place in range(start, len(steps)) if steps[place].step.effect in ("batch", "repeat"))
    place = next(later, len(steps))
    return [*steps[:place], shuffle, *steps[place:]]


def after_batch_functions(steps: Sequence[ListedStep]) -> int:
    """The place after the last function that is given batches of train, or 0 if there is none."""
    functions = [place for place, step in _applied(steps, "train") if step.user_function]
    return max((place + 1 for place in functions if is_batched(steps[:place], "train")), default=0)


def with_batch(steps: Sequence[ListedStep], split: str) -> list[ListedStep]:
    return list(steps) if is_batched(steps, split) else [*steps, ListedStep(Batch(size=DEFAULT_BATCH), "train:batch")]


def with_shuffles_before_repeats(steps: Sequence[ListedStep], split: str) -> list[ListedStep]:
    """A whole shuffle permutes each pass, so it runs before a repeat that it follows.

    Where a step between them makes several records of one, the repeat moves instead, so that those are permuted too.
    """
    result: list[ListedStep] = []
    for listed in steps:
        step = listed.step
        is_whole_shuffle = step.effect == "shuffle" and step.buffer_size is None and step.applies_to(split)
        place = _place_before_repeats(result, split) if is_whole_shuffle else len(result)
        if any(it.effect == "expand" for _, it in _applied(result[place:], split)):
            result[place:] = sorted([*result[place:], listed], key=lambda it: it.step.effect == "repeat")
        else:
            result.insert(place, listed)
    return result


def _place_before_repeats(steps: Sequence[ListedStep], split: str) -> int:
    place = len(steps)
    for number, step in reversed(_applied(steps, split)):
        if step.effect in ("batch", "unbatch", "slice", "cache", "shuffle"):
            break
        if step.effect == "repeat":
            place = number
    return place


def with_pairs_merged(steps: Sequence[ListedStep], split: str) -> list[ListedStep]:
    """With one step in the place of two that run as one, as a fast decode and its resize do."""
    result: list[ListedStep] = []
    for listed in steps:
        if listed.step.applies_to(split) and (earlier := _applied(result, split)):
            place, previous = earlier[-1]
            if merged := previous.merged_with(listed.step, listed.id):
                result[place] = replace(result[place], step=merged)
                continue
        result.append(listed)
    return result


def _applied(steps: Sequence[ListedStep], split: str) -> list[tuple[int, Step]]:
    """The steps that apply to the split, each with its place."""
    return [(place, listed.step) for place, listed in enumerate(steps) if listed.step.applies_to(split)]
