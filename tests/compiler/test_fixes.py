"""Edits as data: in the text of a spec, in what `pipe validate` reports, and as `--fix` writes them."""

import json
import os
import subprocess
from dataclasses import asdict

import pytest
from harness import PIPE

from pipeline_cli.compiler.spec.editing import edited
from pipeline_cli.compiler.spec.fixes import with_placed_fixes, write_fixes
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.edits import Edit, respelling

SOURCE = "source: {type: inline, fields: {size: [1.5, 2, 3, 4], label: [a, b, a, b]}}\n"
BLOCK = "a:  # A\n  - x  # X\n  # about y\n  - y:\n      k: 'v'\n\n  - z\n# end\nb: 1\n"
FLOW = "a: [x,  y: {k: v}, z]  # A\nb:\n"
EDITS = [
    (BLOCK, Edit("set", ("a", 1, "y", "k"), "w"), BLOCK.replace("'v'", "'w'")),
    (BLOCK, Edit("set", ("a", 1, "y", "n"), [1, "2"]), BLOCK.replace("'v'\n", "'v'\n      n: [1, '2']\n")),
    (BLOCK, Edit("set", ("c",), True), BLOCK + "c: true\n"),
    (BLOCK, Edit("move", ("a", 1, "y"), "q"), BLOCK.replace("- y:", "- q:")),
    (
        BLOCK,
        Edit("move", ("a", 1), 0),
        "a:  # A\n  # about y\n  - y:\n      k: 'v'\n  - x  # X\n\n  - z\n# end\nb: 1\n",
    ),
    (BLOCK, Edit("insert", ("a", 1), {"n": 1}), BLOCK.replace("  # about", "  - {n: 1}\n  # about")),
    (BLOCK, Edit("insert", ("a", 3), "n"), BLOCK.replace("z\n", "z\n  - n\n")),
    (BLOCK, Edit("remove", ("a", 2)), BLOCK.replace("  - z\n", "")),
    (BLOCK, Edit("remove", ("b",)), BLOCK.replace("b: 1\n", "")),
    (FLOW, Edit("set", ("a", 1, "y", "n"), "a, b"), FLOW.replace("v}", "v, n: 'a, b'}")),
    (FLOW, Edit("set", ("a", 1, "n"), 1), FLOW.replace("y: {k: v}", "{y: {k: v}, n: 1}")),
    (FLOW, Edit("set", ("b",), 2), FLOW.replace("b:", "b: 2")),
    (FLOW, Edit("move", ("a", 0), 2), "a: [y: {k: v},  z, x]  # A\nb:\n"),
    (FLOW, Edit("insert", ("a", 0), "n"), FLOW.replace("[", "[n, ")),
    (FLOW, Edit("remove", ("a", 0)), FLOW.replace("x,  ", "")),
    (FLOW, Edit("remove", ("a", 2)), FLOW.replace(", z", "")),
    (FLOW, Edit("remove", ("a", 1, "y", "k")), FLOW.replace("k: v", "")),
    ("a: [\n  x,  # X\n  y,  # Y\n]\n", Edit("move", ("a", 1), 0), "a: [\n  y,  # Y\n  x,  # X\n]\n"),
    ("é: 😀\na:\n- x\n- y\n", Edit("move", ("a", 0), 1), "é: 😀\na:\n- y\n- x\n"),
    ("a: []\n", Edit("insert", ("a", 0), "x"), "a: [x]\n"),
]
SAVED_AS = {
    "unix": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last line end": lambda text: text.removesuffix("\n"),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(("before", "edit", "after"), EDITS, ids=[str(edit) for _, edit, _ in EDITS])
def test_an_edit_changes_nothing_else(before, edit, after, saved):
    assert edited(saved(before), edit) == saved(after)


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        ("a: &both {k: 1}\nb: *both\n", Edit("set", ("b", "k"), 2)),
        ("a:\n  - x  # a comment that would be lost\n  - y\n", Edit("set", ("a",), 2)),
        ("a: [x]\n", Edit("remove", ("b", 0))),
    ],
)
def test_an_edit_that_would_do_harm_is_not_made(text, edit):
    assert edited(text, edit) is None


@pytest.mark.parametrize(
    ("wrong", "names", "right"),
    [
        ("lable", ["label", "path"], "label"),
        ("ID", ["id", "ids"], "id"),
        ("lable", ["label", "table"], None),
        ("x_3", ["x_2"], None),
        ("sepal_width", ["petal_width"], None),
        ("x", ["y"], None),
    ],
)
def test_only_a_slip_with_one_match_is_respelt(wrong, names, right):
    edit = respelling(wrong, names, ("at",))
    assert (edit and edit.value) == right


def test_an_edit_survives_json():
    found = Diagnostic("code", "message", fix=Edit("set", ("source", "names"), ["a", "b"], is_sure=False))
    assert {Diagnostic(**json.loads(json.dumps(asdict(found))))} == {found}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_fix_mends_slips_that_hide_each_other(project, saved):
    steps = "transforms:\n  - btach: {sise: 2}  # pairs\n  # anew in each epoch\n  - shufle\n"
    rest = "on_eror: skpi\ntrain: {target: 'lable', model: liner, epocs: 2}\n"
    spec = project.write("pipe.yaml", saved(SOURCE.replace("inline", "inlin") + steps + rest))
    spec.chmod(0o640)
    output = project.pipe("validate", "--fix", "--strict").stdout
    steps = "transforms:\n  # anew in each epoch\n  - shuffle\n  - batch: {size: 2}  # pairs\n"
    rest = "on_error: skip\ntrain: {target: 'label', model: linear, epochs: 2}\n"
    assert spec.read_bytes().decode() == saved(SOURCE + steps + rest)
    assert "Fixed unknown-key at pipe.yaml:7:" in output and output.endswith("No problems in 1 spec.\n")
    assert spec.stat().st_mode & 0o777 == 0o640 and os.listdir(project.root) == ["pipe.yaml"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("transforms: [drop: lable]", "transforms: [drop: label]"),
        ("transforms: [select: [size, lable]]", "transforms: [select: [size, label]]"),
        ("transforms: [rename: {fields: {lable: y}}]", "transforms: [rename: {fields: {label: y}}]"),
        ("transforms: [prefetch, batch: 2]", "transforms: [batch: 2, prefetch]"),
        ("transforms: [shuffle, repeat, cache]", "transforms: [cache, shuffle, repeat]"),
        ("train: {target: label, features: [label, size]}", "train: {target: label, features: [size]}"),
    ],
)
def test_fix_mends(project, before, after):
    spec = project.write("pipe.yaml", SOURCE + before)
    found = project.json("validate", "--fix", "--strict")
    assert spec.read_text() == SOURCE + after and found["fixed"] and not found["diagnostics"]


@pytest.mark.parametrize(
    "rest",
    [
        "transforms: [batch: 2, cache, shuffle]",
        "transforms: [shuffle, take: 2]",
        "transforms: [filter: sise > 1]",
        "transforms: [drop: '${PIPE_TEST_UNSET:-lable}']",
        "train: {target: label, epochs: 1, epocs: 2}",
        "ignore: [shufle-after-batch]",
    ],
)
def test_fix_leaves_what_is_in_doubt(project, rest):
    spec = project.write("pipe.yaml", SOURCE + rest)
    found = project.json("validate", "--fix", "--strict", status=1)
    assert spec.read_text() == SOURCE + rest and not found["fixed"]
    assert [it["fix"] for it in found["diagnostics"]] == [None]


def test_fix_writes_to_the_file_that_holds_the_key(project):
    base = project.write("specs/base.yaml", SOURCE + "train: {target: label, epocs: 2}\n")
    specs = [project.write(f"specs/{name}.yaml", "extends: base.yaml\ntrain:\n  modle: linear\n") for name in "ab"]
    assert len(project.json("validate", "specs", "--fix")["fixed"]) == 3
    assert base.read_text() == SOURCE + "train: {target: label, epochs: 2}\n"
    assert {spec.read_text() for spec in specs} == {"extends: base.yaml\ntrain:\n  model: linear\n"}


@pytest.mark.parametrize(
    ("edit", "after"),
    [
        (Edit("set", ("transforms", 1, "batch", "pad_shapes"), True), "[shuffle, batch: {size: 2, pad_shapes: true}]"),
        (Edit("set", ("transforms", 0, "shuffle", "buffer"), 9), "[{shuffle: {buffer: 9}}, batch: 2]"),
        (Edit("set", ("runtime", "store"), False), "[shuffle, batch: 2]\nruntime: {store: false}"),
        (Edit("remove", ("transforms", 0), is_sure=False), "[shuffle, batch: 2]"),
    ],
)
def test_a_short_form_is_written_out_and_a_guess_is_left(project, edit, after):
    spec = project.write("pipe.yaml", f"{SOURCE}transforms: [shuffle, batch: 2]\n")
    write_fixes(with_placed_fixes([Diagnostic("code", "message", fix=edit)], "pipe.yaml"), set())
    assert spec.read_text() == f"{SOURCE}transforms: {after}\n"


def test_json_and_sarif_report_a_fix_without_making_it(project):
    text = f"{SOURCE}transforms:\n  - batch: 2\n  - shuffle  # all\nseed: 1\n"
    spec = project.write("pipe.yaml", text)
    [found] = project.json("validate")["diagnostics"]
    assert found["fix"] == {"file": "pipe.yaml", "action": "move", "path": ["transforms", 1], "value": 0, "sure": True}
    [result] = json.loads(project.pipe("validate", "--format", "sarif").stdout)["runs"][0]["results"]
    [change] = result["fixes"][0]["artifactChanges"]
    assert change["artifactLocation"] == {"uri": "pipe.yaml"}
    assert change["replacements"] == [
        {
            "deletedRegion": {"startLine": 3, "endLine": 4},
            "insertedContent": {"text": "  - shuffle  # all\n  - batch: 2"},
        }
    ]
    assert project.json("validate", "--set", "seed=2")["diagnostics"][0]["fix"] is None
    project.pipe("validate", "--fix", "--set", "seed=2", status=2)
    assert spec.read_text() == text


def test_a_guess_about_the_data_is_reported_also_from_the_store_and_is_not_made(project):
    project.write("t.csv", "name,x\na,1\nb,2\nc,3\nd,4\nTotal,10\n")
    spec = project.write("pipe.yaml", text := "source:\n  type: csv\n  path: t.csv\n")
    for _ in range(2):
        [found] = project.json("validate", "--fix")["diagnostics"]
        assert (found["file"], found["fix"]["file"]) == ("t.csv", "pipe.yaml")
        assert (found["fix"]["path"], found["fix"]["sure"]) == (["source", "skip_footer"], False)
    assert spec.read_text() == text


def test_a_piped_spec_is_still_checked(project):
    command = [*PIPE, "validate", "/dev/stdin", "--fix", "--format", "json"]
    done = subprocess.run(command, input=f"{SOURCE}transforms: [shufle]", capture_output=True, text=True)
    assert [(it["code"], it["fix"]) for it in json.loads(done.stdout)["diagnostics"]] == [("unknown-step", None)]
