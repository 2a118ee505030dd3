"""What people ask of a model of tables: importances, intervals, explanations, and the report's checks."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import FIXTURES, read_csv
from serve_kit import listening

import pipeline_cli
from pipeline_cli.tools.serve.app import serving_app
from pipeline_cli.tools.serve.limits import Limits

STEPS = [
    {"map": {"fields": {"month": "month(sold)", "weekday": "weekday(sold)"}}},
    {"rename": {"fields": {"m2": "area"}}},
]
TREES = {"type": "trees", "rounds": 40, "learning_rate": 0.2, "depth": 4}
FEATURES = ["area", "town", "noise", "month", "weekday"]


def houses(count, seed):
    """A price that the area decides most, and then the town. It is hard to tell in <b>Oslo</b>."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(20, 200, count), random.choice(["Bergen", "Bodø", "<b>Oslo</b>"], count)
    price = 10 * area + 400 * (town == "Bergen") + random.normal(size=count) * np.where(town == "<b>Oslo</b>", 90, 15)
    return pd.DataFrame(
        {
            "m2": area,
            "town": town,
            "noise": np.where(random.random(count) < 0.3, np.nan, random.normal(size=count)),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, count), "D"),
            "price": price,
            "size": np.array(["small", "middle", "large"])[np.digitize(price, [900, 1600])],
            "is_dear": random.random(count) < 1 / (1 + np.exp((1200 - price) / 300)),
            "tags": [" ".join(["big"] * int(it > 100) + ["west"] * (at == "Bergen")) for it, at in zip(area, town)],  # noqa: B905
        }
    )


NEW = houses(3000, 3)


def trained(folder, target, *, held_out=1200):
    data = {"train": houses(700, 0), "validation": houses(held_out, 1), "test": houses(300, 2)}
    train = {"target": target, "features": FEATURES, "model": TREES, "epochs": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(folder / "cache"))
        pipeline = pipeline_cli.load({"transforms": STEPS, "train": train}, data=data if held_out else data["train"])
        run = pipeline.train(output=folder / "run")
    return SimpleNamespace(run=run, path=folder / "run", page=(folder / "run/report.html").read_text("utf-8"))


@pytest.fixture(scope="module")
def price(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("price"), "price")


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    targets = {"size": {}, "is_dear": {}, "tags": {"separator": " "}, "price": {}}
    return trained(tmp_path_factory.mktemp("several"), targets, held_out=30)


def section(page, heading):
    """The cells of its tables' rows, and its text."""
    text = page.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]
    rows = [re.findall(r"<t[hd]>(.*?)</t[hd]>", row) for row in re.findall(r"<tr>(.*?)</tr>", text, re.DOTALL)]
    return rows[1:], text


def refusal(run, **options):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        run.predict(NEW[:2], **options)
    return raised.value.diagnostics[0]


def test_importance_is_the_rise_in_loss_when_a_users_field_is_shuffled(price):
    importance, held_out = price.run.metrics["importance"], houses(1200, 1)
    assert list(importance)[:2] == ["area", "town"] and importance.keys() == {"area", "town", "noise", "sold"}

    def loss(data):
        return ((price.run.predict(data)["prediction"] - data["price"]) ** 2).mean() / houses(700, 0)["price"].var()

    for name, column in {"area": "m2", "town": "town", "noise": "noise", "sold": "sold"}.items():
        shuffled = [held_out.assign(**{column: np.roll(held_out[column], by)}) for by in (1, 2, 3)]
        rise = np.mean(list(map(loss, shuffled))) - loss(held_out)
        assert importance[name] == pytest.approx(rise, rel=0.2, abs=0.002)
    assert [row[0] for row in section(price.page, "Importance on validation")[0]] == list(importance)


def test_importances_repeat(price, tmp_path):
    assert trained(tmp_path, "price").run.metrics["importance"] == price.run.metrics["importance"]


def test_a_keras_model_with_text_has_importances_and_intervals(project):
    notes = [f"{'very ' * (n % 7)}{'dear' if n % 3 else 'cheap'} house" for n in range(240)]
    data = pd.DataFrame({"note": notes, "noise": np.arange(240) % 5 / 2, "y": [float(n % 3 > 0) for n in range(240)]})
    data.assign(noise=data["noise"] + np.arange(240) / 1000).to_csv("t.csv", index=False)
    steps = {"tokenize": {"field": "note", "pad": False}}, "shuffle", {"batch": 4}
    train = {"target": "y", "features": ["note", "noise"], "epochs": 2}
    project.spec({"type": "csv", "path": "t.csv"}, *steps, split={"train": 0.75, "validation": 0.25}, train=train)
    assert re.search(r"importance\n─+\nnote +\d", project.pipe("run", "--output", "run").stdout)
    importance = json.loads((project.root / "run/metrics.json").read_text())["importance"]
    assert importance["note"] > 0.5 > importance["noise"]
    project.pipe("predict", "run", "t.csv", "--interval", 0.8, "--output", "p.csv")
    answers = pd.read_csv("p.csv")
    assert 0.7 < data["y"].between(answers["lower"], answers["upper"]).mean() < 0.97
    assert "model: trees" in project.refusal("predict", "run", "t.csv", "--explain")


def test_intervals_hold_on_new_records_as_the_report_says(price):
    rows, _ = section(price.page, "Calibration on test")
    test = houses(300, 2)
    for level, row in zip((0.5, 0.8, 0.9, 0.95), rows, strict=True):
        answers = price.run.predict(NEW, interval=level)
        assert NEW["price"].between(answers["lower"], answers["upper"]).mean() == pytest.approx(level, abs=0.04)
        answers = price.run.predict(test, interval=level)
        assert row[:2] == [f"{level:.0%}", f"{test['price'].between(answers['lower'], answers['upper']).mean():.1%}"]


def test_records_out_of_fold_make_up_for_a_small_split(several):
    # The 30 records of validation would be too few for this level.
    answers = several.run.predict(NEW, interval=0.95)
    assert [name for name in answers if "lower" in name] == ["price_lower"]
    assert 0.93 < NEW["price"].between(answers["price_lower"], answers["price_upper"]).mean() < 0.98


def test_records_that_train_has_too_do_not_calibrate(project):
    data = houses(100, 0)[["m2", "price"]]
    spec = {"train": {"target": "price", "model": TREES, "epochs": 1}}
    run = pipeline_cli.load(spec, data={"train": data, "validation": data[:50]}).train(output="run")
    assert "this run had none" in refusal(run, interval=0.5).message


def test_a_forecast_has_bounds_and_contributions_for_each_step(project):
    sizes, random = np.geomspace(1, 1e4, 40), np.random.default_rng(0)
    values = sizes[:, None] * (100 + random.normal(size=(40, 64)).cumsum(1))
    data = pd.DataFrame({"shop": np.repeat(np.arange(40), 60), "day": np.tile(np.arange(60), 40)})
    data["sold"] = values[:, :60].ravel()
    window = {"size": 8, "target": "sold", "horizon": 4, "group": "shop", "look_back": True}
    spec = {
        "split": {"order_by": "day", "stratify": "shop", "last": {"validation": 12}},
        "transforms": [{"window": window}],
        "train": {"target": "sold_next", "features": ["sold"], "model": TREES, "epochs": 1},
    }
    run = pipeline_cli.load(spec, data=data).train(output="run")
    assert "importance" not in run.metrics
    answers = run.predict(data[data["day"] >= 52], interval=0.8, explain=True).dropna(subset="prediction_0")
    names = "prediction", "lower", "upper", "base", "why_sold"
    prediction, lower, upper, base, why = (answers.filter(regex=rf"^{it}_\d").to_numpy(float) for it in names)
    assert 0.7 < ((lower <= values[:, 60:]) & (values[:, 60:] <= upper)).mean() < 0.9
    # A random walk's errors grow with the root of the step.
    assert np.median((upper - lower) / sizes[:, None], 0) == pytest.approx(2.56 * np.sqrt([1, 2, 3, 4]), rel=0.2)
    assert base + why == pytest.approx(prediction, rel=1e-4)


def test_contributions_add_up_to_a_number(price):
    answers = price.run.predict(NEW[:60], explain=True)
    parts = ["base", "why_area", "why_town", "why_noise", "why_sold"]
    assert list(answers) == ["row", "prediction", "probability", *parts]
    assert answers[parts].sum(axis=1).to_numpy() == pytest.approx(answers["prediction"], rel=1e-4)
    assert (answers["why_town"] > 0).equals(NEW["town"][:60] == "Bergen")


def test_contributions_add_up_to_the_log_odds_of_a_class_or_a_tag(several):
    answers = several.run.predict(NEW[:20], explain=True, probabilities=True)

    def total(pattern):
        return answers.filter(regex=pattern).sum(axis=1).to_numpy()

    def log_odds(chances):
        return pytest.approx(np.log(chances / (1 - chances)).to_numpy(), abs=0.02)

    assert total("^is_dear_(base|why)") == log_odds(answers["is_dear_probability"])
    assert total("^tags_(base|why_.*)_west$") == log_odds(answers["tags_p_west"].clip(upper=1 - 1e-7))
    logs, own = np.log(answers.filter(like="size_p_")).sum(axis=1), np.log(answers["size_probability"])
    assert total("^size_(base|why)") == pytest.approx(own - (logs - own) / 2, abs=0.02)


def test_the_command_and_the_server_give_the_same_columns(project, price):
    records = json.loads(NEW[:3].to_json(orient="records", date_format="iso"))
    expected = price.run.predict(records, interval=0.9, explain=True).drop(columns=["row", "probability"])
    NEW[:3].to_csv("new.csv", index=False)
    project.pipe("predict", price.path, "new.csv", "--interval", 0.9, "--explain", "--output", "p.csv")
    with listening(serving_app(price.run._predictor, Limits(10**6, 8), None, print)) as client:
        served = client.predict(*records, query="?interval=0.9&explain").rows
        assert [client.predict(*records, query=f"?interval={it}").status for it in (90, 0.9999)] == [400, 422]
        schema = client.ask("/openapi.json").json["components"]["schemas"]["Prediction"]
    for rows in read_csv("p.csv"), served:
        assert pd.DataFrame(rows)[list(expected)].to_numpy(float) == pytest.approx(expected.to_numpy(float), rel=1e-4)
    assert schema["properties"].keys() == served[0].keys() and "lower" not in schema["required"]


def test_an_interval_that_cannot_be_given_is_refused_with_the_remedy(project, price, tmp_path):
    for level in (0, 1, 90, np.nan, "0.9"):
        assert "between 0 and 1" in refusal(price.run, interval=level).message
    found = refusal(price.run, interval=0.9999)
    assert "needs 19,999 held-out values" in found.message
    assert "lower" in price.run.predict(NEW[:2], interval=float(re.search(r"0\.\d+", found.hint)[0]))

    unsplit = trained(tmp_path / "unsplit", "price", held_out=0)
    assert "split" in refusal(unsplit.run, interval=0.9).hint and "importance" not in unsplit.run.metrics

    project.fixture("v2")
    assert "earlier release" in project.refusal("predict", "run", FIXTURES / "v2/pets.csv", "--interval", 0.9)
    assert "probabilities" in refusal(trained(tmp_path / "class", "size").run, interval=0.9).hint


def test_the_report_names_only_groups_that_are_truly_weak(price, several):
    rows, text = section(price.page, "Weakest groups on validation")
    assert [row[:2] for row in rows] == [["town", "&lt;b&gt;Oslo&lt;/b&gt;"], ["all records", ""]]
    oslo = houses(1200, 1).query("town == '<b>Oslo</b>'")
    error = (price.run.predict(oslo)["prediction"] - oslo["price"]).abs().mean()
    assert (int(rows[0][2]), float(rows[0][4])) == (len(oslo), pytest.approx(error, rel=1e-3))
    rows, text = section(several.page, "Weakest groups on validation")
    assert not rows and "No group" in text


def test_the_reliability_diagram_tells_how_far_probabilities_are_off(several):
    held_out = houses(30, 1)
    chances = several.run.predict(held_out, probabilities=True).filter(like="is_dear_p_").iloc[:, 1]
    # So few records make one bin.
    gap = abs(chances.mean() - held_out["is_dear"].mean())
    assert f"off by {gap:.3f}" in section(several.page, "Calibration of is_dear on validation")[1]
    for target, subject in {"size": "the likeliest class", "tags": "a tag"}.items():
        assert f"probability of {subject}" in section(several.page, f"Calibration of {target} on validation")[1]
