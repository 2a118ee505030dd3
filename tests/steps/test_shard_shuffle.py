"""The order of `shuffle: {shards}`."""

import itertools

import numpy as np
import pytest
from harness import CSV, HOLD_OUT, column, encoded, noise, numbers, tarred

THREE = {"shuffle": {"shards": 3}}
UNEVEN = [40, 3, 25, 0, 60, 1, 33, 47, 12, 30]


def shards(project, sizes):
    """A record's `x` is a hundred times its shard's number, plus its own."""
    for shard, size in enumerate(sizes):
        project.write(f"{shard:02}.csv", "x\n" + "".join(f"{shard * 100 + n}\n" for n in range(size)))
    return [shard * 100 + n for shard, size in enumerate(sizes) for n in range(size)]


def epoch(loader, field="x"):
    return [value for element in loader for value in np.ravel(element[field]).tolist()]


def most_open(owners):
    """The most shards that are begun and not finished at any one place."""
    last, begun, most = {owner: place for place, owner in enumerate(owners)}, set(), 0
    for place, owner in enumerate(owners):
        most = max(most, len(begun := begun | {owner}))
        if last[owner] == place:
            begun.remove(owner)
    return most


@pytest.mark.parametrize(("sizes", "count"), [([30] * 12, 3), (UNEVEN, 3), (UNEVEN, 1), ([50], 4), ([20] * 3, 9)])
@pytest.mark.parametrize("batching", [[], [{"batch": 8}]])
def test_each_epoch_draws_from_so_many_shards_at_a_time(project, sizes, count, batching):
    everything = shards(project, sizes)
    loader = project.load(CSV, {"shuffle": {"shards": count}}, *batching).loader()
    orders = [epoch(loader) for _ in range(3)]
    for order in orders:
        assert sorted(order) == everything and most_open([x // 100 for x in order]) == min(count, len(sizes))
        assert (within := [x for x in order if x < 100]) != sorted(within)
    assert len(set(map(tuple, orders))) == 3
    assert len(sizes) < 4 or len({frozenset(x // 100 for x in order[:12]) for order in orders}) > 1


def test_the_order_stays_as_released(project):
    shards(project, [3, 2, 4, 3])
    assert epoch(project.load(CSV, {"shuffle": {"shards": 2}}, {"batch": 4}).loader()) == [
        0,
        2,
        302,
        301,
        1,
        201,
        200,
        300,
        202,
        203,
        100,
        101,
    ]


def test_ranks_share_one_order_and_keep_to_their_own_shards(project):
    shards(project, [24] * 8)
    pipeline = project.load(CSV, {"shuffle": {"shards": 4}}, {"batch": 8})
    for count in (2, 4):
        parts = [[batch["x"] for batch in pipeline.loader(rank=rank, world_size=count)] for rank in range(count)]
        assert np.concatenate(parts, 1).ravel().tolist() == epoch(pipeline.loader())
        assert [len(np.unique(np.array(part) // 100)) for part in parts] == [8 // count] * count


@pytest.mark.parametrize(
    "steps",
    [
        [{"filter": "x % 3 > 0"}, THREE, {"filter": "x > 20"}, {"batch": 7}],
        [{"repeat": 2}, THREE, {"take": 300}],
        [{"shard": {"count": 2, "index": 1}}, THREE, "repeat"],
        ["cache", THREE],
        [{"batch": 4}, "unbatch", THREE],
    ],
)
def test_it_gives_the_same_optimised_or_not(project, steps):
    shards(project, UNEVEN)
    assert project.records(CSV, *steps, split=HOLD_OUT)


def test_copies_from_balance_stay_in_their_shard_and_apart(project):
    for shard in range(6):
        project.write(f"{shard}.csv", "x,y\n" + "".join(f"{shard * 100 + n},{n == 0}\n" for n in range(50)))
    order = epoch(project.load(CSV, {"balance": "y"}, {"shuffle": {"shards": 1}}).loader())
    assert most_open([x // 100 for x in order]) == 1
    assert max(len(list(run)) for _, run in itertools.groupby(order)) < 20


def test_the_shards_of_files_are_their_archives(project):
    for shard in range(5):
        project.write(f"{shard}.tar", tarred({f"{n % 2}/{n}.png": encoded(noise(2, 2)) for n in range(8)}))
    paths = epoch(project.load({"type": "files", "path": "*.tar/*/*.png"}, {"shuffle": {"shards": 2}}).loader(), "path")
    assert len(set(paths)) == 40 and most_open([path.partition(b".tar")[0] for path in paths]) == 2


def test_concat_has_the_shards_of_its_parts(project):
    shards(project, [20] * 6)
    parts = [{"type": "csv", "path": f"0[{digits}].csv"} for digits in ("012", "345")]
    assert most_open([x // 100 for x in epoch(project.load({"type": "concat", "sources": parts}, THREE).loader())]) == 3


def test_children_are_in_their_parents_shard(project):
    for shard in range(8):
        project.write(f"{shard}.jsonl", "".join(f'{{"x": {[shard * 100 + n] * (n % 3)}}}\n' for n in range(1, 20)))
    pipeline = project.load({"type": "jsonl", "path": "*.jsonl"}, {"explode": "x"}, THREE)
    order = column(pipeline.dataset(), "x")
    assert len(order) == 8 * 19 and most_open([x // 100 for x in order]) == 3


def test_records_in_no_file_are_permuted_whole(project):
    assert project.columns(numbers(50), THREE) == project.columns(numbers(50), "shuffle")


def test_it_takes_neither_a_buffer_nor_batches(project):
    assert "not both" in project.fault(numbers(5), {"shuffle": {"shards": 2, "buffer": 3}}).message
    assert "single records" in project.fault(numbers(5), {"batch": 2}, THREE).message
