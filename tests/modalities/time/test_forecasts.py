"""A forecast's units, scores and baselines, against plain NumPy."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from harness import CSV, ROOT

import pipeline_cli
from pipeline_cli.modalities.time.defaults import forecast_spec
from pipeline_cli.modalities.time.frequency import Frequency

HORIZON = 6
MONTHS = pd.date_range("2000-01-01", periods=90, freq="MS")


def made_up_series():
    random = np.random.default_rng(0)
    shapes = {f"s{n}": np.resize(random.normal(0, 1, 12), 60 + n) for n in range(30)}
    series = {name: 5 + shape + 0.05 * np.arange(len(shape)) for name, shape in shapes.items()}
    series = {name: (y + random.normal(0, 0.2, len(y))) * (-10.0) ** (len(y) % 6) for name, y in series.items()}
    return series | {"zeros": np.zeros(60), "constant": np.full(60, 7.5), "short": series["s0"][:20]}


def as_frame(series):
    frames = (pd.DataFrame({"g": name, "t": MONTHS[: len(y)], "y": y}) for name, y in series.items())
    return pd.concat(frames, ignore_index=True)


def last_forecasts(run, series):
    frame = as_frame(series)
    said = run.predict(frame).filter(like="prediction").to_numpy(float)
    return dict(zip(series, said[np.cumsum(list(map(len, series.values()))) - 1], strict=True))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One series lacks a value, and one a row, in train and in validation."""
    folder, series = tmp_path_factory.mktemp("forecast"), made_up_series()
    series["s1"][[30, -2]] = series["s2"][[31, -3]] = np.nan
    frame = as_frame(series)
    frame[frame["y"].notna() | (frame["g"] == "s1")].to_csv(folder / "t.csv", index=False)
    spec = forecast_spec("y", "t", "g", HORIZON, Frequency("month", 1), np.array(list(map(len, series.values()))))
    spec["source"] = {"type": "csv", "path": str(folder / "t.csv"), "columns": {"t": "date"}}
    spec["train"] |= {"epochs": 2, "metrics": ["r2"]}
    return pipeline_cli.load(spec).train(output=folder / "run", progress=False), series, spec


def test_the_scores_and_the_baseline_are_those_of_the_competitions(trained):
    run, series, _ = trained
    # Six rows of the series that lacks one are seven months.
    cuts = {name: len(y) - HORIZON - (name == "s2") for name, y in series.items()}
    pasts = {name: y[: cuts[name]] for name, y in series.items()}
    forecasts = last_forecasts(run, pasts)
    starts = [(name, cuts[name]) for name in series] + [("s2", cuts["s2"] + 1)]
    later = last_forecasts(run, {"s2": series["s2"][: cuts["s2"] + 1]})["s2"]

    def scores(forecast):
        errors = np.array([np.nanmean(abs(series[it][cut : cut + HORIZON] - forecast(it, cut))) for it, cut in starts])
        scales = np.array([np.nanmean(abs(pasts[it][12:] - pasts[it][:-12])) for it, _ in starts])
        return {"mae": errors.mean(), "mase": (errors[scales > 0] / scales[scales > 0]).mean()}

    own = scores(lambda name, cut: forecasts[name] if cut == cuts[name] else later)
    seasonal = scores(lambda name, cut: series[name][cut - 12 :][:HORIZON])
    for name in ("mae", "mase"):
        assert run.metrics["validation"][name] == pytest.approx(own[name], rel=1e-3)
        assert run.metrics["history"][-1][f"val_{name}"] == pytest.approx(own[name], rel=1e-3)
        assert run.metrics["baseline"]["validation"][name] == pytest.approx(seasonal[name], rel=1e-3)
    assert own["mase"] < 0.7 * seasonal["mase"] and run.metrics["validation"]["r2"] > 0.9
    assert run.metrics["validation"]["seen_in_training"] == 0


def test_one_model_serves_series_of_any_size_and_length(trained):
    run, series, _ = trained
    y = series["s0"]
    said = last_forecasts(run, {"y": y, "huge": y * 1e9, "tiny": y / 1e9, "zeros": y * 0, "constant": y * 0 - 3})
    assert said["huge"] == pytest.approx(said["y"] * 1e9, rel=1e-4)
    assert said["tiny"] * 1e9 == pytest.approx(said["y"], rel=1e-4)
    assert said["zeros"].tolist() == [0] * HORIZON and said["constant"].tolist() == [-3] * HORIZON
    short = last_forecasts(run, {"season": y[:13], "one": y[:1]})
    assert abs(short["season"] - y[13:19]).mean() < 1 and short["one"] == pytest.approx([y[0]] * HORIZON)


def test_a_forecast_does_not_depend_on_later_rows(trained):
    run, series, _ = trained
    y = series["s0"].copy()
    y[[0, 1, 20, 38, 39]] = np.nan
    whole = run.predict(as_frame({"y": y})).filter(like="prediction").to_numpy(float)
    assert whole[40].tolist() == last_forecasts(run, {"y": y[:41]})["y"].tolist()


def test_the_saved_model_gives_the_datas_own_units(trained):
    import keras

    run, _, spec = trained
    [(features, targets)] = pipeline_cli.load(spec).loader("validation", supervised=True)
    assert list(features) == ["y", "month_of_year", "y_level", "y_scale"]
    outputs = keras.models.load_model(run.folder / "model.keras")(features).numpy()
    assert np.nanmean(abs(outputs - targets), 1).mean() == pytest.approx(run.metrics["validation"]["mae"], rel=1e-4)


def test_the_onnx_file_and_the_documented_scaling_give_the_runs_forecast(trained, project):
    import onnxruntime

    run, series, _ = trained
    project.pipe("export", run.folder, "--format", "onnx")
    step = json.loads((run.folder / "model.onnx.json").read_text())["inputs"]["y"]["steps"][-1]
    names = runpy.run_path(ROOT / "examples/exported/window_input.py")
    y = series["s0"]
    inputs = {name: np.float32([it]) for name, it in names["scaled"](y[-36:], step).items()}
    session = onnxruntime.InferenceSession(run.folder / "model.onnx")
    [[said]] = session.run(None, inputs | {"month_of_year": np.array([11])})
    assert said == pytest.approx(last_forecasts(run, {"y": y})["y"], rel=1e-4)


def test_a_forecasts_own_past_has_no_importance(trained):
    assert list(trained[0].metrics["importance"]) == ["t"]


@pytest.mark.parametrize("model", [{}, {"model": "trees", "optimizer": None, "epochs": 3}], ids=["default", "trees"])
def test_each_series_gets_its_own_noise_and_a_count_stays_above_zero(project, model):
    random, cycle = np.random.default_rng(0), np.resize([1.0, 9, 2, 7, 3, 3, 8, 1, 5, 9, 4, 6], 90)
    series = {f"clean{n}": 1e6 * cycle + random.normal(0, 1e5, 90) for n in range(4)}
    series |= {"exact": cycle, "noisy": random.normal(40, 4, 90), "falling": np.arange(90.0)[::-1]}
    as_frame(series | {"sparse": random.choice([0, 0, 0, 0, 1, 3], 90)}).to_csv("t.csv", index=False)
    spec = forecast_spec("y", "t", "g", HORIZON, Frequency("month", 1), np.full(8, 90))
    spec["source"] = {"type": "csv", "path": "t.csv", "columns": {"t": "date"}}
    spec["train"] = {key: it for key, it in (spec["train"] | model).items() if it}
    pipeline_cli.load(spec).train(output="run", progress=False)
    project.pipe("predict", "run", "t.csv", "--future", "--interval", 0.8, "--output", "f.csv")
    found = pd.read_csv("f.csv", index_col="g")
    # 80% of normal noise lies within 1.28 deviations.
    for name, deviation in (("noisy", 4), ("clean0", 1e5)):
        assert 0.9 < (found.upper - found.lower)[name].mean() / 2 / deviation < 2.6
    assert (found.lower["sparse"] == 0).all() and found.prediction["falling"].min() == 0 == found.lower.min()
    assert "e+" not in (project.root / "f.csv").read_text()


def test_a_model_that_loses_to_the_last_season_is_told_so(project):
    """Its window is too short to see the season, which the baseline finds in train."""
    as_frame({"a": np.resize([1.0, 9, 2, 7, 3, 3, 8, 1, 5, 9, 4, 6], 60) + np.arange(60) / 100}).to_csv("t.csv")
    split = {"order_by": "t", "last": {"validation": 10}}
    train = {"target": "y_next", "features": ["y"], "epochs": 1, "model": "linear"}
    project.spec(CSV, {"window": {"size": 2, "target": "y"}}, split=split, train=train)
    said = project.pipe("run", "--output", "run").stderr
    assert "on validation, the model does not beat the baseline, which repeats the last season: mase" in said
    assert "against 1\n" in said and "repeats the last season" in (project.root / "run/report.html").read_text()


def test_a_spec_that_prepares_its_window_keeps_its_own_units(project):
    as_frame({"a": np.arange(20.0)}).to_csv("t.csv")
    window, train = {"window": {"size": 3, "target": "y"}}, {"target": "y_next", "features": ["y"], "metrics": ["mase"]}
    [(features, _)] = project.load(CSV, window, {"normalize": "y"}, train=train).loader(supervised=True)
    assert list(features) == ["y"]
    project.spec(CSV, window, {"map": {"fields": {"y_next": "y_next / 2"}}}, train=train)
    assert "loss-mismatch" in project.codes()


def test_the_scale_is_fitted_alike_from_the_index_and_by_running(project):
    as_frame({"a": made_up_series()["s0"]}).to_csv("t.csv")
    window, scaling = {"window": {"size": 4, "target": "y", "horizon": 2}}, {"scale_window": "y"}
    project.write("own.py", "def same(record):\n    return record\n")
    plain = project.columns(CSV, window, scaling)
    assert project.columns(CSV, window, {"map": {"function": "own:same"}}, scaling)["level"] == pytest.approx(
        plain["level"]
    )
    windows = np.lib.stride_tricks.sliding_window_view(made_up_series()["s0"][:-2], 4)
    centred = windows - windows.mean(1, keepdims=True)
    scale = abs(centred).mean(1) + np.minimum(windows.mean(1) / 10, 2 * abs(centred).mean(1))
    assert plain["scale"] == pytest.approx(scale, rel=1e-5)
    assert plain["y"] == pytest.approx((centred / scale[:, None]).ravel(), abs=1e-5)


def test_each_fold_scores_as_a_run_on_the_rows_up_to_its_end(project):
    frame = as_frame({name: y[:30] for name, y in list(made_up_series().items())[:2]})
    window = {"size": 4, "target": "y", "horizon": 2, "group": "g", "gaps": "fill", "look_back": True}
    train = {"target": "y_next", "features": ["y"], "model": {"type": "trees", "rounds": 5}, "epochs": 1}
    split = {"order_by": "t", "stratify": "g", "last": {"validation": 3}}
    project.spec(CSV, {"window": window}, split=split, train=train)
    frame.to_csv("t.csv", index=False)
    folds = project.json("run", "--output", "folded", "--folds", 2)["folds"]
    frame[frame["t"] < MONTHS[27]].to_csv("t.csv", index=False)
    earlier = project.json("run", "--output", "earlier")["validation"]
    assert folds[0]["mase"] == pytest.approx(earlier["mase"], rel=1e-4)
