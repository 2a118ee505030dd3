import json

import jsonschema
import pytest
import yaml
from harness import CONFIGS, numbers

import pipeline_cli
from pipeline_cli.compiler.spec.json_schema import spec_schema
from pipeline_cli.compiler.spec.loading import load_spec

HEAD = "source: {type: inline, fields: {x: [1.5, 2.5]}}\n"


def faults(project, text):
    project.write("pipe.yaml", text)
    return [(it["code"], it["line"], it["column"]) for it in project.json("validate", status=1)["diagnostics"]]


def test_scalars_follow_yaml_1_2(project):
    project.write(
        "pipe.yaml", "\ufeffsource: {type: inline, fields: {2024: [NO, on], y: [1e-3, 0x10], z: ['1', 1_0]}}\r\n"
    )
    assert load_spec("pipe.yaml").document.source.fields == {"2024": ["NO", "on"], "y": [0.001, 16], "z": ["1", "1_0"]}


def test_mistakes_of_every_stage_come_together(project):
    text = (
        HEAD
        + "transforms:\n  - filter: y > 1\n  - select: [x, z]\n  - shufle\n  - take: -1\nseed: 1\nseed: 2\nsplt: {}\n"
    )
    assert faults(project, text) == [
        ("unknown-field", 3, 13),
        ("unknown-field", 4, 17),
        ("unknown-step", 5, 5),
        ("invalid-value", 6, 11),
        ("duplicate-key", 8, 1),
        ("unknown-key", 9, 1),
    ]


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("", "invalid-value", 1),
        ("- a\n", "invalid-value", 1),
        ("seed: 1\n", "missing-key", 1),
        (HEAD + "transforms:\n\t- shuffle\n", "invalid-yaml", 3),
        (HEAD + "transforms: [shuffle\n", "invalid-yaml", 2),
        (HEAD + "transforms:\n  - batch:\n    size: 2\n", "invalid-value", 3),
        (HEAD + "transforms:\n  - batch: true\n", "invalid-value", 3),
        (HEAD + "transforms:\n  - rename: {x: y}\n", "missing-key", 3),
        (HEAD + "version: 2\n", "invalid-value", 2),
        (HEAD + "split: {train: 0.5, val: 0.5}\n", "unknown-key", 2),
        (HEAD + "split: {train: 0.5, test: 0.4}\n", "invalid-value", 2),
        (HEAD + "train: {target: x, optimizer: adamm}\n", "invalid-value", 2),
        (HEAD + "seed: !!python/object/apply:os.getpid []\n", "invalid-yaml", 2),
        (HEAD + "seed: ${PIPE_TEST_UNSET}\n", "unset-variable", 2),
        (HEAD + "---\nseed: 1\n", "invalid-yaml", 3),
        (HEAD + "ignore: [shufle-after-batch]\n", "invalid-value", 2),
        (HEAD.encode() + b"# caf\xe9\n", "bad-encoding", 2),
        (HEAD + "a: " + "[" * 5000 + "]" * 5000, "limit-exceeded", 2),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "limit-exceeded",
            18,
        ),
        ("#" * 5_000_000, "limit-exceeded", 1),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_spec_gets_a_located_message(project, text, code, line):
    assert faults(project, text)[0][:2] == (code, line)


def test_extends_merges_mappings_and_replaces_the_rest(project):
    project.write("base/rows.csv", "x\n1\n2\n")
    train = {"target": "x", "task": "regression", "epochs": 3, "model": {"type": "mlp", "units": [4]}}
    project.spec({"type": "csv", "path": "rows.csv"}, "shuffle", file="base/base.yaml", seed=4, train=train)
    project.write(
        "pipe.yaml", "extends: base/base.yaml\nseed: null\ntransforms: [batch: 2]\ntrain: {model: {type: linear}}\n"
    )
    document = load_spec("pipe.yaml").document
    assert document.source.path == str(project.root / "base/rows.csv")
    assert (document.seed, [step.name for step in document.transforms]) == (0, ["batch"])
    assert (document.train.epochs, document.train.model.type) == (3, "linear")


def test_an_error_in_an_extended_file_points_into_it_and_a_cycle_is_one(project):
    project.write("base.yaml", HEAD + "transforms: [shufle]\n")
    project.write("pipe.yaml", "extends: base.yaml\n")
    [found] = project.json("validate", status=1)["diagnostics"]
    assert (found["file"], found["line"]) == ("base.yaml", 2)
    project.write("base.yaml", "extends: pipe.yaml\n")
    assert project.codes() == ["extends-cycle"]


def test_variables_and_overrides(project, monkeypatch):
    monkeypatch.setenv("SIZE", "4")
    project.write(
        "pipe.yaml", HEAD + "name: $${kept}\ntransforms:\n- shuffle\n- batch: ${SIZE}\nseed: ${UNSET_SEED:-7}\n"
    )
    overrides = [
        "transforms.batch.drop_remainder=true",
        "transforms.0=null",
        "train.target=x",
        "train.model=mlp",
        "train.model.units=[3]",
    ]
    document = load_spec("pipe.yaml", overrides).document
    assert (document.name, document.seed, document.train.model.units) == ("${kept}", 7, [3])
    assert list(map(str, document.transforms)) == ["batch 4 drop_remainder=true"]
    assert "--set" in project.refusal("count", "--set", "train.epoch=3")
    project.pipe("count", "--set", "seed", status=2)


def test_the_default_spec_is_looked_for_in_order(project, monkeypatch):
    assert "no-spec" in project.refusal("count")
    for count, name in enumerate(("config.yaml", "pipe.yaml", "named.yaml"), 1):
        project.spec(numbers(count), file=name)
        monkeypatch.setenv("PIPE_CONFIG", name if name == "named.yaml" else "")
        assert pipeline_cli.load().count().records == count


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_a_resolved_spec_loads_again_to_the_same_document(project, config):
    project.write("again.yaml", project.pipe("explain", config, "--resolved").stdout)
    assert load_spec("again.yaml").document == load_spec(config).document


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(spec_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_the_json_schema_accepts_every_config(project, validator, config):
    assert validator.is_valid(yaml.safe_load(config.read_text()))
    assert validator.is_valid(project.json("explain", config, "--resolved"))


@pytest.mark.parametrize(
    "text",
    [
        "seed: 1",
        "source: {type: csvv, path: a}",
        "source: {type: csv}",
        "source: {type: csv, path: {val: a}}",
        "source: {type: zip, sources: [{type: csv, pth: a}]}",
        HEAD + "sed: 1",
        HEAD + "transforms: [shufle]",
        HEAD + "transforms: [batch]",
        HEAD + "transforms: [batch: -1]",
        HEAD + "transforms: [batch: {size: 1, drop: true}]",
        HEAD + "transforms: [resize: [1, 2, 3]]",
        HEAD + "transforms: [{batch: 1, take: 1}]",
        HEAD + "train: {target: x, model: forest}",
        HEAD + "train: {target: x, model: {type: mlp, unit: 3}}",
    ],
)
def test_the_json_schema_refuses_faulty_specs(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


def test_short_forms_merge_and_overrides_need_no_quotes(project):
    project.write("base.yaml", "source: {type: csv, path: a.csv}\ntrain: {target: x, optimizer: sgd}\n")
    project.write(
        "pipe.yaml", "extends: base.yaml\ntrain: {optimizer: {learning_rate: 0.5}}\nruntime: {device: null}\n"
    )
    document = load_spec("pipe.yaml", ["source.path=*.csv", "source.delimiter=|", "source.missing=?"]).document
    assert (document.train.optimizer.name, document.train.optimizer.learning_rate) == ("sgd", 0.5)
    assert (document.source.path[-5:], document.source.delimiter, document.source.missing) == ("*.csv", "|", ["?"])
