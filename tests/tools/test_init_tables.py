"""What `pipe init` writes for a small table of tickets."""

import numpy as np
import pandas as pd
import pytest

import pipeline_cli


def initialised(project, **columns):
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    project.pipe("init", "t.csv", "--target", "status")
    return pipeline_cli.load("pipe.yaml")


@pytest.mark.parametrize("seed", range(3))
def test_held_out_splits_have_the_shares_of_the_classes(project, seed):
    random = np.random.default_rng(seed)
    status = random.permutation(["solved"] * 300 + ["open"] * 100)
    pipeline = initialised(project, ticket_id=[f"T-{n}" for n in range(400)], x=random.normal(size=400), status=status)
    for split in ("validation", "test"):
        found = np.concatenate([batch["status"] for batch in pipeline.loader(split)])
        assert np.unique(found, return_counts=True)[1].max() / len(found) == pytest.approx(0.75, abs=0.05)


def test_a_date_with_a_gap_is_kept(project):
    days = ["", *pd.date_range("2023-01-01", periods=9).strftime("%d %b %Y")] * 2
    pipeline = initialised(project, opened=days, x=np.arange(20) % 7 / 2, status=["solved", "open"] * 10)
    batches = [batch for split in ("train", "validation") for batch in pipeline.loader(split)]
    assert sorted(day for batch in batches for day in batch["opened_day"]) == sorted([5, *range(1, 10)] * 2)
