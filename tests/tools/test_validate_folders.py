"""Which of many YAML files `pipe validate` checks, in a folder and as the pre-commit hook."""

import pytest
import yaml
from harness import ROOT, numbers

HOOK = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]["entry"].split()[1:]


@pytest.mark.parametrize(
    "text",
    [
        "sources: {type: csv, path: t.csv}\n",
        "Source: {type: cvs, path: t.csv}\n",
        "sources:\n  - {type: csv, path: t.csv}\n",
        "data: {type: csv, path: t.csv}\ntrain: {target: y}\n",
        "type: csv\npath: t.csv\ntrain: {target: y}\n",
        "train: {target: y, epochs: 3}\n",
        "transforms: [shuffle, batch: 8]\n",
        "extend: good.yaml\nseed: 2\n",
        "source: {type: csv, path: [t.csv}\n",
        "sorce:\n\ttype: csv\n",
        "source\n  type: csv\n  path: t.csv\n",
        "source: {type: csv, path: t.csv}\n".encode("utf-16"),
    ],
)
def test_a_broken_spec_is_not_passed_over(project, text):
    project.spec(numbers(4), file="configs/good.yaml")
    project.write("configs/bad.yaml", text)
    assert "bad.yaml" in project.refusal("validate", "configs", "--no-data")
    assert "bad.yaml" in project.refusal(*HOOK, "configs/bad.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "services:\n  db:\n    volumes: [{type: bind, source: ./x, target: /x}]\n",
        "name: ci\non: push\njobs: {test: {runs-on: ubuntu-latest}}\n",
        "path: ../coco\ntrain: images/train\nval: images/val\nnames: [cat]\n",
        "defaults: [base]\nseed: 1\ntrain: {target: y, epochs: 3}\n",
        "seed: 1\ntrain: {epochs: 3, lr: 0.1}\n",
        "transforms:\n  - _target_: torchvision.transforms.Resize\n",
        "version: 2\nsources:\n  - name: shop\n    tables: [{name: orders}]\n",
        "version: 2\nsources:\n  - database: {{ env_var('DB') }}\n",
        "kind: Service\n---\nkind: Pod\n",
        "Resources: {Bucket: !Ref Name}\n",
        "title: Blog\ntheme: minima\nsource: docs\n",
        "- hosts: all\n",
        "",
    ],
)
def test_other_tools_yaml_is_passed_over_unless_it_is_named(project, text):
    project.spec(numbers(4), file="configs/good.yaml")
    project.write("configs/other.yaml", text)
    assert "No problems in 1 spec" in project.pipe("validate", "configs").stdout
    project.pipe(*HOOK, "configs/other.yaml")
    project.refusal("validate", "configs/other.yaml")


@pytest.mark.parametrize(
    ("base", "code"),
    [
        ("transforms: [shuffle, batch: 2]\n", None),
        ("source: {type: inline}\nsplit: {stratify: y}\ntrain: {epochs: 2}\n", None),
        ("train: {epochs: 2}\n", None),
        ("transforms: [shufle]\n", "unknown-step"),
        ("train: {epochs: -2}\n", "invalid-value"),
        ("train: {epocs: 2}\n", "unknown-key"),
        ("transforms: [batch: 2, shuffle]\n", "shuffle-after-batch"),
    ],
)
def test_a_base_is_checked_for_what_it_has(project, base, code):
    project.write("configs/base.yaml", base)
    project.write("configs/middle.yaml", "extends: base.yaml\nseed: 1\n")
    project.write(
        "pipe.yaml",
        "extends: configs/middle.yaml\nsource: {type: inline, fields: {x: [1.5, 2, 3, 4], y: [a, a, b, b]}}\n"
        "split: {train: 0.5, test: 0.5}\ntrain: {target: y}\n",
    )
    for call in (["validate", ".", "--strict"], ["validate", "configs", "--strict"], [*HOOK, "configs/base.yaml"]):
        found = project.json(*call, status=1 if code else 0)["diagnostics"]
        assert [(it["code"], it["file"]) for it in found if it["severity"] != "note"] == (
            [(code, "configs/base.yaml")] if code else []
        )
    project.refusal("validate", "configs/base.yaml")
