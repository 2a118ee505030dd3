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


def test_a_gap_among_dates_stays_a_gap(project):
    days = ["", *pd.date_range("2023-01-01", periods=9).strftime("%d %b %Y")] * 2
    pipeline = initialised(project, opened=days, x=np.arange(20) % 7 / 2, status=["solved", "open"] * 10)
    batches = [batch for split in ("train", "validation") for batch in pipeline.loader(split)]
    found = np.sort(np.concatenate([batch["opened_day"] for batch in batches]))
    np.testing.assert_equal(found, np.sort([np.nan, *range(1, 10)] * 2))


def test_trees_learn_from_whether_there_is_a_date(project):
    random = np.random.default_rng(0)
    is_open = random.random(300) < 0.7
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 700, 300), "D")
    closed = np.where(is_open, "", days.strftime("%Y-%m-%d"))
    pipeline = initialised(project, closed=closed, x=random.normal(size=300), status=np.where(is_open, "open", "done"))
    records = [{"closed": day, "x": 0} for day in (None, "", *np.sort(closed[~is_open])[[0, 45, -1]])]
    assert pipeline.train(output="run").predict(records).prediction.tolist() == ["open"] * 2 + ["done"] * 3
