import numpy as np
import pytest
import tensorflow as tf
from harness import read_csv

from pipeline_cli.adapters.tensorflow.forms.served_values import ServedValue
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.exports import registered_exporters

OPTIONS = {"path": "t.csv", "missing": ["?", "-999"], "columns": {"z": {"default": -9}, "kind": {"default": "q"}}}


def served_and_predicted(project, records):
    project.pipe("predict", "run", "new.csv", "--output", "said.csv")
    project.pipe("export", "run")
    exported = tf.saved_model.load("run/saved_model")
    specs = exported.serve_records.input_signature[0]
    inputs = {name: tf.constant(records[name], spec.dtype) for name, spec in specs.items()}
    [by_signature] = exported.signatures["serve_records"](**{specs[n].name: v for n, v in inputs.items()}).values()
    np.testing.assert_array_equal(by_signature, exported.serve_records(inputs))
    return by_signature.numpy()[:, 0], [float(row["prediction"]) for row in read_csv("said.csv")]


@pytest.mark.parametrize(
    "source",
    [
        {"type": "concat", "sources": [{"type": "csv", **OPTIONS}]},
        {"type": "zip", "sources": [{"type": "csv", **OPTIONS}, {"type": "inline", "fields": {"other": [1] * 30}}]},
    ],
    ids=lambda source: source["type"],
)
def test_served_records_are_read_as_predict_reads_them(project, source):
    rows = "".join(f"{'pq'[n % 2]},{'ab?'[n % 3]},{n / 7},{n},{n % 4}.5,{n}.5\n" for n in range(30))
    project.write("t.csv", "kind,town,z,n,w,y\n" + rows)
    project.spec(source, train={"target": "y", "features": ["kind", "town", "z", "n", "w"], "epochs": 1})
    project.pipe("run", "--output", "run")
    project.write("new.csv", "kind,town,z,n,w\n p ,\u00a0a,,-999,1\n?,?,-999,3,-999.0\n, ,1,4,\n")
    records = {"kind": [" p ", "?", ""], "town": ["\u00a0a", "?", " "], "z": [np.nan, -999, 1], "n": [-999, 3, 4]}
    served, predicted = served_and_predicted(project, records | {"w": [1, -999, np.nan]})
    assert served == pytest.approx(predicted, abs=1e-4)


def test_a_served_boolean_with_gaps_takes_the_spelling_of_training():
    value = ServedValue(Field("string", spelling="True"), is_delimited=True)
    read = value.read(tf.constant(["TRUE", " false", "NA", ""]), "string")
    assert read.numpy().tolist() == [b"True", b"False", b"", b""]


def test_any_field_names_are_served(project):
    names = ["a", "A", "größe", "grüße", "身長", "体重", "a b", "a-b", "2nd"]
    rows = np.random.default_rng(0).normal(size=(8, len(names) + 1)).round(2)
    text = "\n".join(",".join(map(str, row)) for row in [[*names, "y"], *rows.tolist()])
    project.write("new.csv", text)
    project.spec({"type": "csv", "path": "new.csv"}, train={"target": "y", "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    served, predicted = served_and_predicted(project, dict(zip(names, rows.T.tolist(), strict=False)))
    assert served == pytest.approx(predicted, abs=1e-4)


def test_a_format_that_the_learner_has_no_exporter_for_is_refused(project, monkeypatch):
    project.fixture("v2")
    monkeypatch.delitem(registered_exporters.by_name, "keras to saved_model")
    assert "cannot be exported as saved_model" in project.pipe("export", "run", status=1).output
