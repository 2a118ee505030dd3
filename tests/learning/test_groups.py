"""`pipe evaluate --by` and `--keep`. Each group's scores are held to scikit-learn's, on the rows that are written."""

import numpy as np
import pandas as pd
import pytest
from harness import HOLD_OUT, MASK, MASKED, noise
from sklearn import metrics

from pipeline_cli.learning.scoring import groups

TABLE = {"type": "csv", "path": "t.csv", "columns": {"day": "date"}}
ONCE = {"epochs": 1, "model": "linear", "optimizer": {"learning_rate": 0.2}}


def shops(count=480):
    random = np.random.default_rng(0)
    x, city = random.normal(size=count).round(3), random.choice(["Oslo", "=Rome", "(missing)", ""], count)
    return pd.DataFrame(
        {
            "id": range(count),
            "x": x,
            "city": city,
            "floor": pd.array(random.choice([1, 2, 10, None], count), "Int64"),
            "open": random.choice(["TRUE", "FALSE"], count),
            "day": pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d"),
            "y": np.where(x + random.normal(size=count) > 0, "yes", "no"),
            "sales": np.where(city == "Oslo", 5, 3 * x + random.normal(size=count)).round(2),
        }
    )


def evaluated(project, field, *args):
    """The groups, and the rows with the field beside them."""
    [scores] = project.json("evaluate", "run", *args, "--by", field, "--keep", field, "--output", "rows.csv").values()
    rows = pd.read_csv("rows.csv", dtype={field: str, f"{field}_input": str}, keep_default_na=False)
    assert sum(group["records"] for group in scores["by"].values()) == len(rows)
    mean_loss = sum(group["records"] * group["loss"] for group in scores["by"].values()) / len(rows)
    assert mean_loss == pytest.approx(scores["loss"], rel=1e-5)
    return scores["by"], rows


def sizes(found):
    return {name: group["records"] for name, group in found.items()}


def test_the_groups_of_a_table(project, monkeypatch):
    frame = shops()
    frame.to_csv("t.csv", index=False)
    project.write("sides.py", "def side(x):\n    return 'left' if x < 0 else 'right'\n")
    side = {"function": "sides:side", "numpy": True, "inputs": "x", "outputs": {"side": "string"}}
    targets = {"y": {"metrics": ["precision", "recall", "f1", "auc"]}, "sales": {"metrics": "r2"}}
    steps = {"map": {"fields": {"half": "id % 2"}}}, {"map": side}, {"normalize": ["x", "half"]}, {"drop": "open"}
    project.spec(TABLE, *steps, split=HOLD_OUT, train=ONCE | {"target": targets, "features": ["x", "city", "half"]})
    project.pipe("run", "--output", "run")

    found, rows = evaluated(project, "city")
    assert list(found) == ["(missing)", "=Rome", "Oslo", "((missing))"]
    held_out = frame.iloc[rows.row - 2].reset_index()
    assert rows.city.tolist() == held_out.city.replace("=Rome", "'=Rome").tolist()
    for city, own in rows.groupby(held_out.city):
        truth, said = own.y_target == "yes", own.y == "yes"
        chances = own.y_probability.where(said, 1 - own.y_probability)
        expected = {
            "records": len(own),
            "y/accuracy": metrics.accuracy_score(truth, said),
            "y/precision": metrics.precision_score(truth, said) if said.any() else None,
            "y/recall": metrics.recall_score(truth, said),
            "y/f1": metrics.f1_score(truth, said),
            "sales/mae": metrics.mean_absolute_error(own.sales_target, own.sales),
            "sales/rmse": metrics.root_mean_squared_error(own.sales_target, own.sales),
            # All of Oslo's sales are the same.
            "sales/r2": None if city == "Oslo" else metrics.r2_score(own.sales_target, own.sales),
        }
        group = found[city or "((missing))"]
        assert {name: group[name] for name in expected} == pytest.approx(expected, abs=1e-5)
        # Two probabilities in one bin count as a tie.
        assert group["y/auc"] == pytest.approx(metrics.roc_auc_score(truth, chances), abs=0.006)

    found, rows = evaluated(project, "y")
    assert rows.y_input.equals(rows.y_target) and found["no"]["y/recall"] is None
    assert found["no"]["y/auc"] is found["yes"]["y/auc"] is None and found["yes"]["y/precision"] == 1

    expected = {
        "floor": held_out.floor.astype("string").fillna("(missing)"),
        "open": held_out.open,
        "half": (held_out.id % 2).astype(str),
        "side": pd.Series(np.where(held_out.x < 0, "left", "right")),
    }
    for field, values in expected.items():
        assert sizes(evaluated(project, field)[0]) == values.value_counts().to_dict()
    for field, parse in {"x": float, "day": str}.items():
        found = sizes(evaluated(project, field)[0])
        assert found == {name: held_out[field].between(*map(parse, name.split(" to "))).sum() for name in found}
        assert len(found) == 10 and max(found.values()) < 15

    # New data has fields of its own, and gives a field that the model does not read in the same way.
    new = held_out.assign(price=[f"{number / 10:.2f}" for number in range(120)], who=[f"p{n // 2}" for n in range(120)])
    new.to_csv("new.csv", index=False)
    for field in ("floor", "side"):
        assert sizes(evaluated(project, field, "new.csv")[0]) == expected[field].value_counts().to_dict()
    found, rows = evaluated(project, "price", "new.csv")
    assert next(iter(found)) == "0.00 to 1.10" and rows.price.equals(new.price)
    new.assign(age=np.arange(120) // 2, store=np.arange(120) % 15).to_csv("ages.csv", index=False)
    assert sizes(evaluated(project, "age", "ages.csv")[0]) == {f"{age} to {age + 5}": 12 for age in range(0, 60, 6)}
    assert sizes(evaluated(project, "store", "ages.csv")[0]) == {str(store): 8 for store in range(15)}
    monkeypatch.setattr(groups, "_MOST_GROUPS", 40)
    shown = project.pipe("evaluate", "run", "new.csv", "--by", "who").stdout
    assert ["(other)", "40"] in [line.split()[:2] for line in shown.splitlines()]
    assert "Not shown: 11 groups, with 22 records" in shown

    assert "Did you mean 'city'" in project.refusal("evaluate", "run", "--by", "citi")
    assert "Did you mean 'who'" in project.refusal("evaluate", "run", "new.csv", "--by", "whoo")
    assert "--output" in project.pipe("evaluate", "run", "--keep", "city", status=2).output


def test_the_parts_of_a_mix_and_of_a_record(project):
    lists = pd.DataFrame({"user": range(40), "word": [["a", "b", "b"], ["c"]] * 20, "tags": ["p;q", "q"] * 20})
    lists.to_parquet("lists.parquet")
    pd.DataFrame({"user": range(40, 60), "term": "d", "tags": "p"}).to_csv("terms.csv", index=False)
    parts = {
        "lists": {"source": {"type": "parquet", "path": "lists.parquet"}, "transforms": [{"explode": "word"}]},
        "terms": {
            "source": {"type": "csv", "path": "terms.csv"},
            "transforms": [{"rename": {"fields": {"term": "word"}}}],
        },
    }
    train = ONCE | {"target": "tags", "separator": ";", "features": "word"}
    project.spec({"type": "mix", "parts": parts}, split=HOLD_OUT, train=train)
    project.pipe("run", "--output", "run")
    found, rows = evaluated(project, "word")
    users = evaluated(project, "user")[1].user.astype(int)
    words = [word for user in users.unique() for word in (lists.word[user] if user < 40 else "d")]
    assert rows.word.tolist() == words and sizes(found) == pd.Series(words).value_counts().to_dict()
    assert sizes(evaluated(project, "part")[0]) == {"lists": (users < 40).sum(), "terms": (users >= 40).sum()}
    assert sizes(evaluated(project, "tags")[0])["p;q"] == words.count("a") * 3


def test_each_series_is_a_group_however_many_have_numbers(project, monkeypatch):
    monkeypatch.setattr(groups, "_MOST_WHOLE_NUMBERS", 5)
    frame = pd.DataFrame([{"shop": shop, "t": t, "sold": shop + t % 3 / 2} for shop in range(12) for t in range(24)])
    frame.to_csv("t.csv", index=False)
    window = {"window": {"size": 3, "target": "sold", "group": "shop"}}
    train = ONCE | {"target": "sold_next", "features": "sold"}
    project.spec({"type": "csv", "path": "t.csv"}, window, split=HOLD_OUT | {"order_by": "t"}, train=train)
    project.pipe("run", "--output", "run")
    found, rows = evaluated(project, "shop")
    errors = (rows.prediction - rows.target).abs().groupby(rows.shop)
    assert {name: group["mae"] for name, group in found.items()} == pytest.approx(errors.mean().to_dict(), rel=1e-4)
    assert sizes(found) == {str(shop): 3 for shop in range(12)}
    assert rows.shop.astype(int).tolist() == frame.shop[rows.row - 2].tolist()


def test_the_tiles_of_masks_go_with_their_image(project):
    for number in range(8):
        project.image(f"images/{number}.png", noise(8, 16, seed=number))
        project.image(f"masks/{number}.png", noise(8, 16, seed=number)[..., 0] // 128)
    train = {"target": "mask", "classes": ["a", "b"], "epochs": 1, "model": {"type": "unet", "filters": [2]}}
    project.spec(MASKED, "decode", MASK, {"tile": 8}, split=HOLD_OUT, train=train)
    project.pipe("run", "--output", "run")
    found, rows = evaluated(project, "path")
    assert list(sizes(found).values()) == [2, 2] and all(map(str.endswith, rows.path_input, rows.path))
    assert "no single value" in project.refusal("evaluate", "run", "--by", "image")
