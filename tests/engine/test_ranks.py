"""How ranks share a loader's batches, and how `set_epoch` and a state work together."""

import itertools

import numpy as np
import pytest
from harness import inline, numbers

from pipeline_cli import PipeError

RUN_FILTER = [
    {"map": {"function": "steps:same", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}},
    {"filter": "y != 3"},
]
RAGGED = {"map": {"function": "steps:ragged", "numpy": True, "inputs": "x"}}
RAGGED["map"]["outputs"] = {"z": {"dtype": "int64", "shape": [None]}}
SKIPPED = {"map": {"function": "steps:fails", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}}
STEPS = """import numpy as np
def same(x): return x
def ragged(x): return np.full(x + 1, x)
def fails(x): return x if x != 8 else 1 // 0
"""


@pytest.fixture(autouse=True)
def _functions(project):
    project.write("steps.py", STEPS)


def values(loader):
    return [batch["x"].tolist() for batch in loader]


def ranks_of(pipeline, count, state=None, **options):
    loaders = [pipeline.loader(rank=rank, world_size=count, **options) for rank in range(count)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def in_order(loaders):
    """All records, step by step and rank by rank. No part may be empty, and all ranks must take as many steps."""
    parts = [part for step in zip(*map(values, loaders), strict=True) for part in step]
    assert all(parts)
    return [x for part in parts for x in part]


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        (["shuffle", {"batch": 4}], {}),
        ([{"batch": 4}, {"repeat": 3}, "shuffle"], {}),
        (["shuffle", *RUN_FILTER, {"batch": 4}], {}),
        ([SKIPPED, {"batch": 4}], {"on_error": "skip", "max_errors": 1}),
        ([RAGGED, "shuffle", {"batch": {"size": 4, "by_length": "z"}}], {}),
    ],
)
@pytest.mark.parametrize("records", [5, 9, 10, 15])
@pytest.mark.parametrize("count", [2, 4])
def test_ranks_get_every_record_once_and_none_an_empty_batch(project, steps, rest, records, count):
    pipeline = project.load(numbers(records), *steps, **rest)
    loaders, whole = ranks_of(pipeline, count), pipeline.loader()
    for _ in range(2):
        assert in_order(loaders) == in_order([whole])
    if pipeline.count().exact:
        assert len(loaders[-1]) == len(values(loaders[-1]))


@pytest.mark.parametrize("steps", [["shuffle"], ["shuffle", *RUN_FILTER[:1], {"filter": "y >= 0"}], [RAGGED]])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 2)])
def test_a_state_fits_any_number_of_ranks(project, steps, before, after):
    pipeline = project.load(numbers(14), *steps, {"batch": {"size": 4, "pad_shapes": RAGGED in steps}})
    loaders, seen = ranks_of(pipeline, before), []
    for batches in zip(*loaders, strict=True):
        seen += [x for batch in batches for x in batch["x"].tolist()]
        assert loaders[0].state_dict() == loaders[-1].state_dict()
        # Two records are too few for three ranks, which the next test is about.
        if (len(seen), after) != (12, 3):
            rest = in_order(ranks_of(pipeline, after, loaders[0].state_dict()))
            assert seen + rest == in_order([pipeline.loader()])


def test_a_rank_that_a_resume_leaves_no_record_repeats_one_with_no_weight(project, caplog):
    pipeline = project.load(numbers(9), {"batch": 4})
    alone = pipeline.loader()
    list(itertools.islice(alone, 2))
    loaders = ranks_of(pipeline, 2, alone.state_dict())
    assert [(values(loader), loader.loss_weight) for loader in loaders] == [([[8]], 2), ([[8]], 0)]
    assert "no record left for rank 1" in caplog.text


def test_weighted_means_of_the_parts_average_to_the_batchs_mean(project):
    loaders = ranks_of(project.load(numbers(16), {"batch": 7}), 3)
    means = [[batch["x"].mean() * loader.loss_weight for batch in loader] for loader in loaders]
    assert np.mean(means, axis=0) == pytest.approx([np.mean(range(7)), np.mean(range(7, 16))])


def test_joined_batches_are_padded_with_the_specs_value(project):
    pipeline = project.load(numbers(3), RAGGED, {"batch": {"size": 2, "pad_values": {"z": -7}}})
    found = [batch["z"].tolist() for loader in ranks_of(pipeline, 2) for batch in loader]
    assert found == [[[0, -7, -7], [1, 1, -7]], [[2, 2, 2]]]


def test_padding_that_a_later_step_has_changed_is_not_guessed(project):
    batch = {"batch": {"size": 2, "pad_shapes": True}}
    loader = ranks_of(project.load(numbers(3), RAGGED, batch, {"map": {"fields": {"z": "z + 1"}}}), 2)[1]
    assert [(batch["z"].tolist(), loader.loss_weight) for batch in loader] == [([[2, 2]], 1), ([[3, 3, 3]], 0)]


def test_mixed_records_are_those_of_one_process(project):
    steps = ["decode", "rescale", {"batch": 4}, "mixup"]
    pipeline = project.load(project.photos(9, (4, 4)), *steps, train={"target": "label"})
    parts = [part for step in zip(*ranks_of(pipeline, 2, supervised=True), strict=True) for part in step]
    assert [len(target) for _, target in parts] == [2, 2, 3, 2]

    def joined(batches):
        return np.concatenate([it["image"] for it, _ in batches]), np.concatenate([it for _, it in batches])

    np.testing.assert_equal(joined(parts), joined(list(pipeline.loader(supervised=True))))


@pytest.mark.parametrize(
    ("records", "steps", "cause"),
    [
        (9, [{"batch": 2}], "should be 3 or more; got 2"),
        (2, [{"batch": 4}], "too few records for 3 ranks: 2"),
        (2, [*RUN_FILTER, {"batch": 4}], "too few records for 3 ranks: 2"),
        (2, [*RUN_FILTER, {"batch": 4}, "repeat"], "too few records for 3 ranks: 2"),
    ],
)
def test_too_few_records_for_the_ranks_are_an_error(project, records, steps, cause):
    with pytest.raises(ValueError, match=cause):
        next(iter(project.load(numbers(records), *steps).loader(rank=0, world_size=3)))


def test_a_rank_gets_the_batches_before_a_bad_record(project):
    found = []
    with pytest.raises(PipeError, match="ZeroDivisionError"):
        found.extend(project.load(numbers(12), SKIPPED, RUN_FILTER[1], {"batch": 3}).loader(rank=1, world_size=2))
    assert values(found) == [[2], [6]]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_padded_parts_have_one_size_and_a_mask_of_the_real_records(project, count):
    pipeline = project.load(inline(x=list(range(9)), word=list("abcdefghi")), "shuffle", {"batch": 4})
    loaders = ranks_of(pipeline, count, pad=True)
    steps = list(zip(*loaders, strict=True))
    assert [[x for batch, mask in step for x in batch["x"][mask]] for step in steps] == values(pipeline.loader())
    assert {len(batch["word"]) for step in steps for batch, _ in step} == {-(-4 // count)} and len(loaders[0]) == 3


@pytest.mark.parametrize("taken", [1, 4])
def test_set_epoch_keeps_a_loaded_place_in_that_epoch_alone(project, taken):
    pipeline = project.load(numbers(20), "shuffle", {"batch": 5})
    epochs = [values(pipeline.loader(epoch=epoch)) for epoch in range(4)]
    first, loader = pipeline.loader(), pipeline.loader()
    first.set_epoch(2)
    assert values(itertools.islice(first, taken)) == epochs[2][:taken]
    loader.load_state_dict(first.state_dict())
    if taken == 1:
        # As a trainer that looks at a batch before it begins.
        next(iter(loader))
    loader.sampler.set_epoch(2)
    assert [values(loader), values(loader)] == [epochs[2][taken:], epochs[3]]
    loader.set_epoch(2)
    assert values(loader) == epochs[2]
    loader.load_state_dict(first.state_dict())
    loader.set_epoch(3)
    assert values(loader) == epochs[3]
    with pytest.raises(ValueError, match="0 or more"):
        loader.set_epoch(-1)
