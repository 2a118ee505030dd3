from collections import Counter

import numpy as np
import pytest
from harness import inline, numbers
from hypothesis import given, settings
from hypothesis import strategies as st

THREE = {"train": 0.6, "validation": 0.2, "test": 0.2}


def divided(project, source, split, **rest):
    return {name: rows.tolist() for name, rows in project.load(source, split=split, **rest)._planner.rows.items()}


@settings(max_examples=60)
@given(
    labels=st.lists(st.integers(0, 7), min_size=1, max_size=80),
    by=st.sampled_from([{}, {"stratify": "y"}, {"group": "y"}, {"order_by": "y"}, {"group": "y", "stratify": "y"}]),
    seed=st.integers(0, 5),
)
def test_splits_are_disjoint_whole_and_in_order(project, labels, by, seed):
    parts = divided(project, inline(y=labels), THREE | by, seed=seed)
    assert sorted(row for rows in parts.values() for row in rows) == list(range(len(labels)))
    assert all(rows == sorted(rows) for rows in parts.values())
    values = [{labels[row] for row in rows} for rows in parts.values()]
    if "group" in by or "order_by" in by:
        assert sum(map(len, values)) == len(set(labels))
        assert all(values) or len(set(labels)) < 3
    elif by:
        assert values[0] == set(labels)
    if "order_by" in by:
        assert [value for found in values for value in sorted(found)] == sorted(set(labels))


def test_sizes_and_strata_are_exact(project):
    labels = ["a"] * 80 + ["b"] * 20
    parts = divided(project, inline(y=labels), THREE | {"stratify": "y"})
    assert [Counter(labels[row] for row in rows)["b"] for rows in parts.values()] == [12, 4, 4]
    assert [len(rows) for rows in parts.values()] == [60, 20, 20]


def test_a_seed_fixes_the_split_for_good(project):
    assert divided(project, numbers(10), THREE)["test"] == [1, 6]
    assert divided(project, numbers(10), THREE, seed=1) != divided(project, numbers(10), THREE)


def test_a_float_is_stratified_by_its_quantiles(project):
    parts = divided(project, inline(y=(np.arange(100) + 0.5).tolist()), THREE | {"stratify": "y"})
    assert Counter(row // 10 for row in parts["test"]) == dict.fromkeys(range(10), 2)


def test_split_divides_only_the_sources_train(project):
    project.write("a.csv", "x\n" + "1\n" * 10)
    project.write("b.csv", "x\n2\n")
    source = {"type": "csv", "path": {"test": "b.csv", "train": "a.csv"}}
    sizes = {name: len(rows) for name, rows in divided(project, source, {"train": 0.8, "validation": 0.2}).items()}
    assert sizes == {"train": 8, "validation": 2, "test": 1}
    assert "already has a test split" in project.fault(source, split=THREE).message


@pytest.mark.parametrize(
    ("values", "cause"),
    [(["01/02/2024", "02/01/2023"], "do not sort"), (["Jan 2024", "Feb 2024"], "do not sort"), ([1, None], "missing")],
)
def test_an_order_that_cannot_be_trusted_is_refused(project, values, cause):
    assert cause in project.fault(inline(day=values), split=THREE | {"order_by": "day"}).message


@pytest.mark.parametrize(("per_group", "per_class"), [(10, 50), (1, 4)])
def test_stratified_groups_keep_the_fractions(project, per_group, per_class):
    source = inline(g=[n // per_group for n in range(400)], y=[n // per_class for n in range(400)])
    parts = divided(project, source, THREE | {"group": "g", "stratify": "y"})
    assert [len(rows) for rows in parts.values()] == [240, 80, 80]
    assert len({row // per_class for row in parts["train"]}) == 400 // per_class


def test_times_are_ordered_as_times(project):
    times = [
        "2024-10-27 02:30:00+02:00",
        "2024-10-27 02:00:00+01:00",
        "2024-10-27 03:00:00.5Z",
        "2024-10-27 03:00:00.25Z",
    ]
    split = {"train": 0.25, "validation": 0.5, "test": 0.25, "order_by": "at"}
    assert divided(project, inline(at=times), split) == {"train": [0], "validation": [1, 3], "test": [2]}
    assert "not a date" in project.fault(inline(at=[*times, "NA"]), split=split).message
