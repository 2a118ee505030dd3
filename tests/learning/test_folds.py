import numpy as np
import pytest
from harness import CSV, HOLD_OUT, inline, read_csv

from pipeline_cli.compiler.plan.folds import divide_into_folds
from pipeline_cli.learning.experiments import folds

THREE = {"train": 0.6, "validation": 0.2, "test": 0.2}
SOURCE = inline(t=list(range(100))[::-1], shop=[n % 10 for n in range(100)], y=[n % 5 == 0 for n in range(100)])


def divided(project, *steps, count=4, **split):
    planner = project.load(SOURCE, *steps, **({"split": split} if split else {}))._planner
    return planner.rows, divide_into_folds(planner, count)


def test_folds_cover_train_and_validation_in_the_same_proportions(project):
    rows, found = divided(project, **THREE, stratify="y")
    pool = sorted([*rows["train"], *rows["validation"]])
    assert sorted(row for fold in found for row in fold["validation"]) == pool
    assert all(sorted([*fold["train"], *fold["validation"]]) == pool for fold in found)
    assert [(len(it["validation"]), sum(it["validation"] % 5 == 0)) for it in found] == [(20, 4)] * 4


@pytest.mark.parametrize("option", ["group", "key"])
def test_a_group_stays_in_one_fold(project, option):
    for fold in divided(project, **HOLD_OUT, **{option: "shop"})[1]:
        assert len(fold["validation"]) and not set(fold["train"] % 10) & set(fold["validation"] % 10)


@pytest.mark.parametrize("is_split", [True, False])
def test_folds_in_time_train_only_on_the_past(project, is_split):
    window = {"window": {"size": 2, "fields": ["shop"], "order_by": "t"}}
    found = divided(project, **HOLD_OUT, order_by="t")[1] if is_split else divided(project, window)[1]
    times = [{split: sorted(99 - rows) for split, rows in fold.items()} for fold in found]
    assert times == [{"train": list(range(n)), "validation": list(range(n, n + 20))} for n in (20, 40, 60, 80)]


def test_more_folds_than_groups_are_refused_before_any_work(project):
    project.spec(SOURCE, split={**HOLD_OUT, "group": "shop"}, train={"target": "y"})
    assert "only 10 groups of 'shop'" in project.refusal("run", "--folds", 11, "--output", "out")
    assert not (project.root / "out").exists()


def test_folds_refit_resume_and_find_wrong_labels(project, monkeypatch):
    xs, flipped = np.random.default_rng(0).normal(0, 0.3, 90) + np.arange(90) % 2 * 4, [7, 40]
    labels = ["rare" if n == 1 else "ab"[(n + (n in flipped)) % 2] for n in range(90)]
    project.write("t.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(xs, labels, strict=True)))
    project.spec(CSV, train={"target": "y", "model": "linear", "epochs": 6, "optimizer": {"learning_rate": 0.2}})
    fitted, judge = [], folds._judged

    def judged(model, data, *rest):
        planner = data.examples.engine.planner
        fitted.append((planner.learned["train:normalize"]["x"], xs[planner.rows["train"]]))
        if len(fitted) == 1:
            raise KeyboardInterrupt
        return judge(model, data, *rest)

    monkeypatch.setattr(folds, "_judged", judged)
    project.pipe("run", "--folds", 2, "--output", "out", status=130)
    metrics = project.json("run", "--output", "out", "--resume")
    assert all(fit["mean"][0] == pytest.approx(own.mean(), abs=1e-4) for fit, own in fitted)
    rows = read_csv("out/out_of_fold.csv")
    assert [(int(it["row"]), it["target"]) for it in rows] == list(enumerate(labels, 2))
    right = [np.mean([it["prediction"] == it["target"] for it in rows if it["fold"] == fold]) for fold in "12"]
    assert [fold["accuracy"] for fold in metrics["folds"]] == pytest.approx(right)
    assert metrics["validation"]["accuracy"] == pytest.approx(np.mean(right))
    assert metrics["spread"]["accuracy"] == pytest.approx(np.std(right, ddof=1))
    assert sorted(int(it["row"]) - 2 for it in read_csv("out/suspect_labels.csv")) == [1, *flipped]
    assert "in 2 folds" in project.pipe("compare", "out").stdout and not (project.root / "out/folds").exists()
