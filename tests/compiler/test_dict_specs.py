import copy
import functools
from pathlib import Path

import numpy as np
import pytest
from harness import CSV, numbers

import pipeline_cli
from pipeline_cli.compiler.spec.loading import load_spec


def test_a_dict_means_what_its_yaml_means(project, monkeypatch):
    monkeypatch.setenv("SIZE", "4")
    project.write("specs/base.yaml", "seed: 1\nsource: {type: csv, path: old.csv}\non_error: skip\n")
    project.write(
        "spec.yaml",
        """
extends: specs/base.yaml
source: {path: data/new.csv}
split: {train: 0.8, test: 0.2}
on_error: null
transforms:
  - resize: [8, 6]
  - batch: ${SIZE}
  - cast: {x: float16}
train: {target: y, class_weight: {0: 2}}
""",
    )
    spec = {
        "extends": Path("specs/base.yaml"),
        "source": {"path": Path("data/new.csv")},
        "split": {"train": np.float32(0.8), "test": 0.2},
        "on_error": None,
        "transforms": ({"resize": (np.int64(8), 6)}, {"batch": "${SIZE}"}, {"cast": {"x": np.float16}}),
        "train": {"target": "y", "class_weight": {0: 2}},
    }
    before = copy.deepcopy(spec)
    assert load_spec(spec, ["seed=5"]).document == load_spec("spec.yaml", ["seed=5"]).document
    assert spec == before


@pytest.mark.parametrize(
    ("spec", "place", "words"),
    [
        ({"transforms": ["shuffle", {"batch": {"sise": 2}}]}, 'spec["transforms"][1]["batch"]["sise"]', "'size'?"),
        ({"transforms": [{"select": ["x", "z"]}]}, 'spec["transforms"][0]["select"][1]', "no field named 'z'"),
        ({"seed": "${NOT_SET}"}, 'spec["seed"]', "NOT_SET is not set"),
        ({"transforms": [print]}, 'spec["transforms"][0]', '{"map": {"function": f}}'),
        ({"source": CSV}, 'spec["source"]["path"]', "*.csv"),
    ],
)
def test_an_error_names_its_keys(project, spec, place, words):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        pipeline_cli.load({"source": numbers(3), **spec})
    assert any(it.file == place and it.line is None and words in str(it) for it in raised.value.diagnostics)


def test_a_function_itself_is_called_and_never_shares_anothers_stored_results(project):
    def times(x, factor):
        return x * factor

    def loader(factor):
        function = functools.partial(times, factor=factor)
        step = {"function": function, "numpy": True, "inputs": "x", "outputs": {"x": "int64"}, "pure": True}
        return pipeline_cli.load({"source": numbers(3), "transforms": [{"map": step}]}).loader()

    for factor in (2, 3):
        assert [record["x"] for record in loader(factor)] == [0, factor, 2 * factor]
    assert any(project.store.iterdir())
    loader(2).load_state_dict(loader(2).state_dict())
