"""One predictor answers files, DataFrames, dicts and requests alike, on any thread, and opens no path for a request."""

import datetime
import io
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import CSV, FIXTURES, PENGUINS, encoded, noise
from PIL import Image
from predictor_kit import PLACES, assert_forms_agree, cells, near

import pipeline_cli
from pipeline_cli import PipeError
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core import limits
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.learning.predicting.description import input_fields, output_columns
from pipeline_cli.learning.predicting.drift import DriftMonitor, FieldDrift

LINEAR = {"epochs": 1, "model": "linear"}
BIRDS = pd.read_csv(PENGUINS["path"]).drop(columns="species").to_dict("records")
PHOTOS = sorted((FIXTURES / "v3/data").glob("*/*.png"))


def saved(name):
    return pipeline_cli.load_run(FIXTURES / name, trust_code=True)


@pytest.fixture(scope="module")
def birds():
    return saved("v1/run")


@pytest.fixture(scope="module")
def photos():
    return saved("v3/search/best")


def trained(project, *spec, **train):
    project.pipe("run", project.spec(*spec, train=LINEAR | train), "--output", "run")
    return pipeline_cli.load_run("run")


def place(error):
    found = error.diagnostics[0]
    return found.record, found.field


def error_of(run, data):
    with pytest.raises(PipeError) as raised:
        run.predict(data)
    return raised.value


@pytest.mark.parametrize("job", ["v2", "jobs/text", "jobs/forecast", "defaults/series", "defaults/function"])
def test_a_table_gives_the_same_answers_in_every_form(project, job):
    file = min(FIXTURES.glob("v2/pets.csv" if job == "v2" else f"{job}/data/*"))
    frame = pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)
    is_series = job in ("jobs/forecast", "defaults/series")
    assert_forms_agree(saved(f"{job}/run"), file, frame.to_dict("records"), by_record=not is_series)


@pytest.mark.parametrize("job", ["jobs/segmentation", "defaults/transparent"])
def test_an_image_gives_the_same_answers_in_every_form(project, job):
    run, files = saved(f"{job}/run"), sorted((FIXTURES / job / "data").rglob("*.png"))
    assert_forms_agree(run, files, [{"path": it} for it in files], [{"path": it.read_bytes()} for it in files])
    forms = [str, Path.read_bytes, Image.open, lambda file: np.asarray(Image.open(file))]
    mixed = [{"path": forms[number % 4](file)} for number, file in enumerate(files)]
    assert cells(run.predict(mixed)) == near(run.predict(files))
    if job == "jobs/segmentation":
        [[row]] = run._predictor.answer([mixed[1:2]])
        [column] = [it for it in output_columns(run._predictor) if it.type == "array"]
        mask = Image.open(io.BytesIO(column.encode(row["prediction"])))
        np.testing.assert_array_equal(mask, Image.open(FIXTURES / job / "predicted/1.png"))


def assert_evaluate_agrees(project, run, data):
    for command in ("evaluate", "predict"):
        project.pipe(command, run, data, "--output", f"{command}.csv", "--trust-code", "--format", "json")
    scored, predicted = (pd.read_csv(f"{command}.csv") for command in ("evaluate", "predict"))
    places = [name for name in PLACES if name in predicted]
    scored, predicted = scored.set_index(places), predicted.set_index(places)
    # The last rows of a series have no target to score.
    assert len(scored) > 0.8 * len(predicted) and scored.iloc[:, :2].nunique().max() > 1
    pd.testing.assert_frame_equal(scored[predicted.columns], predicted.loc[scored.index], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("job", ["jobs/trees", "jobs/text", "jobs/future", "defaults/transparent"])
def test_evaluate_scores_the_answers_that_predict_gives(project, job):
    assert_evaluate_agrees(project, FIXTURES / job / "run", FIXTURES / job / "data")


def test_a_step_for_every_held_out_split_is_for_new_data_too(project):
    def prediction(x, splits):
        run = pipeline_cli.load_run("run", overrides=[f"transforms.map.splits=[{splits}]"])
        return run.predict({"x": x})["prediction"][0]

    project.write("t.csv", "x,y\n" + "".join(f"{n}.5,{n}.25\n" for n in range(40)))
    step = {"map": {"fields": {"x": "x * 2"}, "splits": ["train", "validation", "test"]}}
    split, train = {"train": 0.6, "validation": 0.2, "test": 0.2}, {"target": "y", "model": "trees"}
    project.pipe("run", project.spec(CSV, step, split=split, train=train), "--output", "run")
    assert_evaluate_agrees(project, "run", "t.csv")
    doubled, plain = prediction(30, "train"), prediction(15, "train")
    assert prediction(15, "validation,test") == doubled != plain == prediction(15, "train,validation")


def test_a_call_plans_nothing_and_many_threads_get_their_own_answers(project, birds, photos, monkeypatch):
    jobs = [(birds, record) for record in BIRDS[::4]] + [(photos, {"path": it}) for it in PHOTOS]
    jobs += [(photos, {"path": it.read_bytes()}) for it in PHOTOS] + [(photos, it) for it in PHOTOS]
    expected, store = [near(run.predict(data)) for run, data in jobs], lookup_cache().store
    monkeypatch.setattr(Planner, "plan", lambda *_, **__: pytest.fail("planned again"))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda job: cells(job[0].predict(job[1])), jobs * 2)) == expected * 2
    assert lookup_cache().store == store


def test_values_may_come_as_text_or_as_numpy_s(project, birds):
    record = BIRDS[0] | {"sex": None, "body_mass_g": None}
    as_text = {
        name: "" if value is None else f" {value} " if name == "year" else str(value) for name, value in record.items()
    }
    as_numpy = {name: pd.NA if value is None else np.array(value)[()] for name, value in record.items()}
    first, *others = cells(birds.predict([record, as_text, as_numpy, record | {"other": object()}]))
    assert others == near([first]) * 3
    assert birds.predict(record | {"id": [1]}, keep="id")["id"].tolist() == [[1]]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("heavy", "'heavy' in 'body_mass_g' is not a number"),
        ([1], "type list"),
        ({}, "type dict"),
        (10**400, "too large"),
        pytest.param("1" * 10**5 + "x", "is not a number", id="digits without end"),
    ],
)
def test_a_bad_record_is_named_and_fails_only_its_own_input(project, birds, value, words, caplog):
    bad, lacking = BIRDS[1] | {"body_mass_g": value}, {name: it for name, it in BIRDS[1].items() if name != "island"}
    error = error_of(birds, [BIRDS[0], bad])
    assert place(error) == (2, "body_mass_g") and words in str(error)

    caplog.clear()
    caplog.set_level(logging.INFO, "pipeline_cli")
    inputs = [BIRDS[:2], [BIRDS[0], BIRDS[0], bad], BIRDS[3:4], [BIRDS[0], lacking], [], [BIRDS[0], 7], BIRDS[300:303]]
    answers = birds._predictor.answer(inputs)
    assert not caplog.records
    assert [place(answers[number]) for number in (1, 3, 5)] == [(3, "body_mass_g"), (2, "island"), (2, None)]
    assert answers[4].diagnostics[0].code == "empty-dataset"
    for number in (0, 2, 6):
        assert cells(answers[number]) == near(birds.predict(inputs[number]))
        assert [row["row"] for row in answers[number]] == list(range(1, len(inputs[number]) + 1))


def test_requests_share_one_call_of_the_model(project, birds, monkeypatch):
    model, sizes = birds._predictor.model, []
    predict = model.predict
    monkeypatch.setattr(model, "predict", lambda features: sizes.append(len(features["island"])) or predict(features))
    birds._predictor.answer([[record] for record in BIRDS[:50]])
    assert sizes == [50]


def test_what_is_no_record_and_no_path_is_refused(project, birds):
    for data in (b"bytes", 7, pd.Series(BIRDS[0]), [], [BIRDS[0], "new.csv"], pd.DataFrame()):
        error_of(birds, data)


def test_one_input_changes_neither_the_types_nor_the_dates_of_another(project):
    project.write("t.csv", "n,day,y\n" + "".join(f"{n},2024-01-{n + 1:02},{n / 3}\n" for n in range(12)))
    project.write("mine.py", "def is_whole(n): return n.dtype.kind == 'i' and n % 2")
    call = {"function": "mine:is_whole", "numpy": True, "inputs": ["n"], "outputs": {"odd": "float32"}}
    steps = {"map": call}, {"map": {"fields": {"month": "month(day) + day(day)"}}}
    run = trained(project, {**CSV, "columns": {"day": "date"}}, *steps, target="y", features=["odd", "month"])
    days = ["2024-04-03", datetime.date(2024, 4, 3), "2024-04-03T01:00+01:00", "3 April 2024"]
    inputs = [[{"n": 1, "day": day}] for day in days] + [[{"n": None, "day": days[0]}]]
    *same, other = map(cells, run._predictor.answer(inputs))
    assert same == [near(run.predict(inputs[0]))] * 4 and other == near(run.predict(inputs[4])) != same[0]

    assert list(map(cells, run._predictor.answer(inputs[::4]))) == [near(same[0]), near(other)]

    clear, unclear = run._predictor.answer([[{"n": 1, "day": "25/04/2024"}], [{"n": 1, "day": "03/04/2024"}]])
    assert len(clear) == 1 and place(unclear) == (1, "day")


def test_two_requests_are_never_one_series(project):
    rows = pd.read_csv(min(FIXTURES.glob("defaults/series/data/*"))).sort_values(["shop", "day"]).to_dict("records")
    answers = saved("defaults/series/run")._predictor.answer(
        [rows[:2], rows[2:4], rows[:4], [rows[0] | {"shop": None}]]
    )
    assert [[row["prediction"] is not None for row in it] for it in answers[:3]] == [
        [False, False],
        [False, False],
        [False, False, True, True],
    ]
    assert place(answers[3]) == (1, "shop")


def test_bad_images_are_named_and_no_path_is_opened(project, photos, opened, monkeypatch):
    good = {"path": PHOTOS[0].read_bytes()}
    values = [
        str(PHOTOS[0]),
        PHOTOS[0],
        b"no image",
        None,
        np.zeros((4, 4, 3)),
        noise(9, 9, 7),
        5,
        encoded(noise(99, 99)),
    ]
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 9000)
    answers = photos._predictor.answer([[good], *([good, {"path": it}] for it in [*values, noise(99, 99)])])
    assert len(answers[0]) == 1 and {place(it) for it in answers[1:]} == {(2, "path")}
    assert all("over the limit" in str(it) for it in answers[-2:])
    assert all(isinstance(source, bytes) for source in opened)


def test_a_path_that_a_step_works_out_gives_way_to_the_file(project, opened):
    files = [project.image(f"pictures/{n}.png", noise(4, 4, seed=n)) for n in range(6)]
    project.write("t.csv", "name,size,y\n" + "".join(f"{n}.png,{n},{n / 2}\n" for n in range(6)))
    steps = (
        {"map": {"fields": {"file": "name", "twice": "size * 2"}}},
        {"decode": {"field": "file", "root": "pictures"}},
    )
    run = trained(project, CSV, *steps, {"resize": 4}, target="y", features=["image", "twice"])
    sent = [{"file": file.read_bytes(), "size": n} for n, file in enumerate(files)]
    assert_forms_agree(run, "t.csv", pd.read_csv("t.csv").to_dict("records"), sent)
    assert {(it.name, it.type, it.file) for it in input_fields(run._predictor)} == {
        ("size", "integer", None),
        ("file", "file", "image"),
    }
    opened.clear()
    answers = run._predictor.answer([[{"name": "0.png", "size": 1}], [{"file": "0.png", "size": 1}]])
    assert list(map(place, answers)) == [(1, "file")] * 2 and not opened


def test_a_function_opens_nothing_that_a_request_names(project):
    for number in range(4):
        project.write(f"notes/{number}.txt", "x" * number)
    project.write("t.csv", "name,y\n" + "".join(f"{n}.txt,{n / 2}\n" for n in range(4)))
    project.write(
        "mine.py",
        "import pathlib, tensorflow as tf\n"
        "def size(name): return len(pathlib.Path('notes', name).read_text())\n"
        "def letters(name): return len(name) + len(pathlib.Path('t.csv').read_text())\n"
        "def traced(record): return {'size': tf.strings.length(tf.io.read_file(record['name']))}\n",
    )
    call = {"function": "mine:size", "numpy": True, "inputs": ["name"], "outputs": {"size": "int32"}}
    run = trained(project, CSV, {"map": call}, target="y", features=["size"])
    [refused] = run._predictor.answer([[{"name": "2.txt"}]])
    assert place(refused) == (1, "name") and "no path or address" in str(refused)
    assert len(run.predict({"name": "2.txt"})) == 1

    def with_function(step):
        return pipeline_cli.load_run("run", overrides=[f"transforms=[map: {step}]"], trust_code=True)._predictor

    assert len(with_function(call | {"function": "mine:letters"}).answer([[{"name": "2.txt"}]])[0]) == 1
    with pytest.raises(PipeError, match="would open the path in 'name'"):
        with_function({"function": "mine:traced"}).warm_up()


def test_a_run_on_a_program_s_own_images_takes_them_in_any_form(project):
    images = [noise(5 + n, 6, seed=n) for n in range(6)]
    data = [{"photo": Image.fromarray(it), "tags": {"n": n}, "y": n / 2} for n, it in enumerate(images)]
    train = LINEAR | {"target": "y", "features": ["photo", "tags.n"]}
    run = pipeline_cli.load(
        {"transforms": [{"resize": {"size": 4, "fields": "photo"}}], "train": train}, data=data
    ).train(output="run")
    expected = near(run.predict(data))
    files = [project.image(f"{n}.png", it) for n, it in enumerate(images)]
    for values in (images, files, list(map(encoded, images)), [it.tolist() for it in images]):
        assert cells(run.predict([record | {"photo": it} for record, it in zip(data, values, strict=True)])) == expected
    opaque = [np.asarray(Image.fromarray(it).convert("RGBA")) for it in images]
    columns = {"photo": opaque, "tags.n": range(len(images))}
    assert cells(run.predict(columns)) == cells(run.predict(columns | {"photo": files})) == expected
    with Image.open(files[0]) as closed:
        pass
    for value in (images[0] / 255, None, closed):
        assert place(error_of(run, data[0] | {"photo": value})) == (1, "photo")
    assert place(run._predictor.answer([[data[0] | {"photo": str(files[0])}]])[0]) == (1, "photo")


def test_drift_is_of_the_latest_records_and_one_record_warns_only_if_far_out(project, caplog):
    rows = pd.DataFrame({"x": np.linspace(10, 20, 20_000), "town": ["a", "b"] * 10_000})
    rows.assign(y=rows.x).to_csv("t.csv", index=False)
    run = trained(project, CSV, {"batch": 10_000}, target="y")
    caplog.clear()
    for record in ({"x": 21.5, "town": "a"}, {"x": None, "town": "new"}):
        run.predict(record)
    assert "drift" not in caplog.text
    run.predict({"x": 15_000, "town": "a"})
    assert re.search("drift.*units", caplog.text)

    predictor, usual = run._predictor, rows[::20].to_dict("records")
    monitor = DriftMonitor(predictor.run.profile)
    predictor.answer([usual[:750], [{"x": 99, "town": ""}] * 250, [{"x": "bad", "town": "a"}]], drift=monitor)
    assert monitor.report() == {"x": FieldDrift(1000, 0, 0.25, True), "town": FieldDrift(1000, 0.25, 0, False)}
    predictor.answer([[record | {"town": "new"} for record in usual] * 2], drift=monitor)
    assert monitor.report() == {"x": FieldDrift(1000, 0, 0, False), "town": FieldDrift(1000, 0, 1, True)}
    assert [it.categories for it in input_fields(predictor)] == [(), ("a", "b")]
