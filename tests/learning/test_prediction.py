import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from harness import FIXTURES, HOLD_OUT, ROOT, SHAPES, noise, read_csv

import pipeline_cli

TRAINING = "".join(f"{n},0{n % 3}1,{'True' if n > 19 else 'False'}.\n" for n in range(40))


@pytest.fixture
def table_run(project):
    """A run on a CSV with no header, whose training data is gone."""
    project.write("train.csv", TRAINING)
    project.write(
        "steps.py",
        "from helper import twice\ndef double(record):\n    return {'n': twice(record['n']), 'y': record['y']}\n",
    )
    project.write("helper.py", "def twice(value):\n    return value * 2\n")
    steps = [
        {"map": {"function": "steps:double"}},
        {"map": {"fields": {"y": "replace(y, '.', '')"}}},
        {"filter": "n != 4"},
    ]
    train = {"target": "y", "epochs": 6, "model": "linear", "optimizer": {"learning_rate": 0.3}}
    project.spec({"type": "csv", "path": "train.csv", "names": ["n", "zip", "y"]}, *steps, split=HOLD_OUT, train=train)
    metrics = project.json("run", "--output", "first")
    assert project.json("evaluate", "first") == {"validation": pytest.approx(metrics["validation"])}
    for name in ("train.csv", "steps.py", "helper.py", "pipe.yaml"):
        (project.root / name).unlink()
    return (project.root / "first").rename(project.root / "moved")


def test_a_moved_run_reads_new_tables_as_it_read_its_own(project, table_run):
    def predicted(name, content, *flags):
        project.pipe("predict", table_run, project.write(name, content), "--output", "said.csv", *flags)
        return [(row["row"], row["prediction"]) for row in read_csv("said.csv")]

    assert (table_run / "code/0/helper.py").exists()
    assert predicted("a.csv", "2,101\n\n39,999\n") == [("1", "False"), ("3", "True")]
    assert predicted("b.csv", "zip;n\n101;2\n101;39\n") == [("2", "False"), ("3", "True")]
    assert predicted("c.jsonl", '{"zip": "001", "n": 39, "other": 1}\n') == [("1", "True")]
    skipping = ("--set", "on_error=skip", "--set", "max_errors=2")
    assert predicted("d.csv", "n,zip\n2,1\n1,2,3\n39,1\n4\n", *skipping) == [
        ("2", "False"),
        ("3", ""),
        ("4", "True"),
        ("5", ""),
    ]
    assert "e.csv:3" in project.refusal("predict", table_run, project.write("e.csv", "n,zip\n2,1\nmany,1\n"))
    assert "lacks 'zip'" in project.refusal("predict", table_run, project.write("f.jsonl", '{"n": 1}'))
    assert "file-exists" in project.refusal("predict", table_run, "a.csv", "--output", "b.csv")
    scores = project.json(
        "evaluate", table_run, project.write("g.csv", "1,001,False.\n39,001,False.\n"), "--output", "scored.csv"
    )
    assert scores["test"]["accuracy"] == 0.5
    assert [row["target"] for row in read_csv("scored.csv")] == ["False", "False"]


def test_images_are_predicted_from_a_flat_folder_and_by_the_export(project):
    steps = ["decode", {"resize": 12}, "random_flip", "rescale", {"categorize": {"fields": "label", "one_hot": True}}]
    project.spec(SHAPES, *steps, split=HOLD_OUT, train={"target": "label", "epochs": 1}, on_error="skip", max_errors=1)
    project.pipe("run", "--output", "run")
    assert "data:image/jpeg" in (project.root / "run/report.html").read_text()
    paths = [project.image(f"new/{n}.png", noise(9 + n, 9, seed=n)) for n in (1, 10)]
    project.write("new/2.png", "junk")
    project.write("new/notes.txt", "")
    assert project.json("predict", "run", "new", "--output", "said.csv")["skipped"] == 1
    said = read_csv("said.csv")
    assert [(row["path"], bool(row["prediction"])) for row in said] == [
        ("new/1.png", True),
        ("new/2.png", False),
        ("new/10.png", True),
    ]
    project.pipe("export", "run", "--format", "saved_model")
    exported = tf.saved_model.load("run/saved_model")
    chances = exported.serve_records({"path": tf.constant([path.read_bytes() for path in paths])}).numpy()
    # TensorFlow and OpenCV round some resized pixels differently.
    assert chances.max(1) == pytest.approx([float(said[n]["probability"]) for n in (0, 2)], abs=1e-3)
    assert "file-exists" in project.refusal("export", "run")


def test_a_version_1_run_and_spec_still_open(project):
    run = shutil.copytree(FIXTURES / "v1/run", project.root / "run")
    penguins = ROOT / "sample_data/penguins/penguins.csv"
    project.pipe("predict", run, penguins, "--output", "said.csv")
    said, expected = read_csv("said.csv"), read_csv(FIXTURES / "v1/predictions.csv")
    assert [row["prediction"] for row in said] == [row["prediction"] for row in expected]
    chances = [float(row["probability"]) for row in expected]
    assert [float(row["probability"]) for row in said] == pytest.approx(chances, abs=1e-4)

    project.pipe("export", run, "--output", "exported")
    exported, pipeline = tf.saved_model.load("exported"), pipeline_cli.load(FIXTURES / "v1/spec.yaml")
    raw = next(
        pipeline_cli.load(project.spec({"type": "csv", "path": str(penguins), "missing": "NA"}, {"batch": 344}))
        .dataset()
        .as_numpy_iterator()
    )
    inputs = {
        name: tf.constant(raw[name], spec.dtype) for name, spec in exported.serve_records.input_signature[0].items()
    }
    assert exported.serve_records(inputs).numpy().max(1) == pytest.approx(chances, abs=1e-4)
    features, targets = next(iter(pipeline.dataset("validation", supervised=True)))
    assert np.mean(np.argmax(exported.serve(features), 1) == targets) > 0.9

    resumed = project.json("run", FIXTURES / "v1/spec.yaml", "--output", run, "--resume", "--set", "train.epochs=4")
    assert len(resumed["history"]) == 4 and resumed["validation"]["accuracy"] > 0.9


def test_predictions_of_several_numbers_replace_earlier_ones_but_no_labels(project):
    table = "x,mass,size\n" + "".join(f"{n}.5,{2 * n}.5,{3 * n}.5\n" for n in range(8))
    project.write("a.csv", table)
    project.spec({"type": "csv", "path": "a.csv"}, train={"target": ["mass", "size"], "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    for command in ("predict", "predict", "evaluate", "predict"):
        project.pipe(command, "run", "a.csv", "--output", "said.csv")
    assert list(read_csv("said.csv")[0]) == ["row", "mass", "size"]
    for labels in (table, "path,mass,size\na.png,1,2\n", "row,x,mass,size\n1,1,1,1\n", "0," * 10**6, "0" * 10**6):
        assert "file-exists" in project.refusal("predict", "run", "a.csv", "--output", project.write("b.csv", labels))


def test_what_is_no_run_is_named(project):
    project.write("run/run.json", '{"format_version": 99}')
    assert "format version 99" in project.refusal("evaluate", "run")
    assert "not a run folder" in project.refusal("predict", ".", "a.csv")


@pytest.mark.parametrize(("name", "content"), [("fitted", "null"), ("data", "{}"), ("run", "[" * 10**5)], ids=range(3))
def test_a_damaged_file_of_a_run_is_named(project, name, content):
    project.fixture("jobs/trees")
    project.write(f"run/{name}.json", content)
    assert f"not a whole run folder: {name}.json" in project.refusal("evaluate", "run", "--set", "seed=3")


def test_a_function_that_reads_an_absent_target_is_given_zeros(project):
    project.write("steps.py", "def mix(record):\n    return {'x': record['x'] + record['y'], 'y': record['y']}\n")
    project.write("train.csv", "x,y\n" + "".join(f"{n}.5,{n % 3}.5\n" for n in range(20)))
    project.spec(
        {"type": "csv", "path": "train.csv"}, {"map": {"function": "steps:mix"}}, train={"target": "y", "epochs": 1}
    )
    project.pipe("run", "--output", "run")
    project.pipe("predict", "run", project.write("a.csv", "x\n1.5\n9.5\n"), "--output", "absent.csv")
    project.pipe("predict", "run", project.write("b.csv", "x,y\n1.5,0\n9.5,0\n"), "--output", "zeros.csv")
    assert read_csv("absent.csv") == read_csv("zeros.csv")


def test_a_folder_of_photos_stands_for_a_table_that_only_names_them(project):
    project.photos(4, (8, 8))
    project.write("t.jsonl", "".join(f'{{"photo": "{"ab"[n % 2]}/{n}.png", "y": {n}.5}}\n' for n in range(4)))
    steps = {"decode": {"field": "photo", "root": "photos"}}, {"resize": 4}
    project.spec({"type": "jsonl", "path": "t.jsonl"}, *steps, train={"target": "y", "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    project.pipe("predict", "run", "t.jsonl", "--output", "table.csv")
    project.pipe("predict", "run", "photos/a", "--output", "folder.csv")
    by_table, by_folder = ([float(row["prediction"]) for row in read_csv(it)] for it in ("table.csv", "folder.csv"))
    assert by_folder == pytest.approx(by_table[::2])


def test_an_output_that_is_no_number_is_named(project):
    project.write("root.py", "import keras\ndef model(inputs):\n    return keras.ops.sqrt(inputs['x'])[:, None]\n")
    project.write("t.csv", "x,y\n1.5,1.5\n4.5,2.5\n")
    train = {"target": "y", "epochs": 1, "unprepared": ["x"], "model": {"type": "python", "function": "root:model"}}
    project.spec({"type": "csv", "path": "t.csv"}, train=train)
    project.pipe("run", "--output", "run")
    project.write("new.csv", "x\n2\n-1\n-2\n")
    assert "new.csv:3: the model gives NaN for 2 records" in project.pipe("predict", "run", "new.csv").stderr


def test_the_predictor_itself_imports_no_framework():
    program = "import sys, pipeline_cli.tools.run; assert not {'tensorflow', 'keras'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
