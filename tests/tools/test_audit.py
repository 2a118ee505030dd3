import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import CSV, MASK, MASKED, PHOTOS, check, encoded, noise

from pipeline_cli.learning import audits


def problems(project, status):
    return [
        (it["code"], it["severity"], it["file"], it["row"]) for it in project.json("audit", status=status)["problems"]
    ]


def test_files(project):
    for name, seed in {"train/a/1.png": 1, "train/b/2.png": 1, "train/b/3.png": 3, "test/b/4.bmp": 3}.items():
        project.image(name, noise(4, 6, seed=seed))
    project.write("train/a/5.png", "junk")
    project.spec({**PHOTOS, "path": {"train": "train", "test": "test"}}, "decode")
    assert problems(project, 1) == [
        ("unreadable-file", "error", "train/a/5.png", None),
        ("split-leak", "error", "test/b/4.bmp", None),
        ("conflicting-labels", "warning", "train/b/2.png", None),
        ("class-absent", "warning", "pipe.yaml", None),
    ]
    report = project.json("audit", status=1)
    assert report["classes"] == {"a": {"train": 2, "test": 0}, "b": {"train": 2, "test": 1}}
    assert "4 images in 1 size, from 4 x 6" in project.refusal("audit")


def test_it_decodes_on_no_more_threads_than_it_is_allowed(project, monkeypatch):
    monkeypatch.setenv("PIPE_THREADS", "1")
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    threads, read = set(), audits.bytes_of
    monkeypatch.setattr(audits, "bytes_of", lambda source: threads.add(threading.get_ident()) or read(source))
    project.pipe("audit", project.spec(project.photos(40), "decode"))
    assert len(threads) == 1


def test_a_missing_manifest_entry_has_its_row(project):
    project.image("a.png")
    project.write("list.csv", "path\na.png\nb.png\n")
    project.spec({"type": "manifest", "path": "list.csv"})
    assert problems(project, 1) == [("missing-file", "error", "list.csv", 3)]


def test_table_rows(project):
    project.write("train.csv", "x,label\n1,a\n2,b\n,b\n2,a\n")
    project.write("test.csv", "x,label\n7,b\n1,a\n")
    project.spec({**CSV, "path": {"train": "train.csv", "test": "test.csv"}})
    assert problems(project, 0) == [
        ("split-leak", "warning", "test.csv", 3),
        ("conflicting-labels", "warning", "train.csv", 3),
    ]
    assert project.json("audit")["missing"] == {"x": 1}
    project.write("test.csv", "x,label\n7,b\n8,a,extra\n9,a\n")
    assert ("bad-row", "error", "test.csv", 3) in problems(project, 1)


def test_an_audit_makes_a_skipping_count_exact_until_a_file_changes(project):
    plan = (project.photos(), "decode", {"resize": 4}, "shuffle", {"batch": 3})
    project.write("photos/a/bad.png", "junk")

    def loaded():
        return project.load(*plan, on_error="skip", max_errors=1)

    before = check(loaded())
    assert (loaded().count().records, loaded().count().exact) == (7, False)
    project.pipe("audit", status=1)
    assert (loaded().count().records, loaded().count().exact) == (6, True)
    assert repr(check(loaded())) == repr(before)
    project.image("photos/a/bad.png")
    assert not loaded().count().exact


def test_files_that_the_source_leaves_out_are_listed(project):
    names = [f"photos/a/note{number}.txt" for number in range(12)]
    for name in names:
        project.write(name, "text")
    project.spec(project.photos())
    assert project.json("audit")["left_out"] == names
    output = project.pipe("audit").stdout
    assert names[9] in output and names[10] not in output and "2 more" in output


def test_drawings_that_vanish_on_their_background_are_named_once(project):
    for number, ink in enumerate((0, 255, 255)):
        shape = np.eye(4, 4 + number, dtype=np.uint8) * 255
        project.image(f"photos/a/{number}.png", np.dstack([np.full_like(shape, ink), shape]))
    project.image("photos/a/opaque.png", np.dstack([noise(4, 4), np.full((4, 4), 255, np.uint8)]))
    project.spec(PHOTOS, "decode")
    assert problems(project, 0) == [("transparent-image", "warning", "photos/a/1.png", None)]
    said = project.pipe("audit").stdout
    assert "and 1 more" in said and "3 images with transparent pixels" in said
    assert "and 2 more" in project.pipe("audit", "--set", "transforms.decode.background=none").stdout
    for setting in ("transforms.decode.background=gray", "transforms.decode.channels=4", "ignore=[transparent-image]"):
        assert project.json("audit", "--set", setting)["problems"] == []


CUT_IMAGE = encoded(noise(16, 16))[:200]
READER = {"function": "mine:read", "numpy": True, "inputs": ["file"], "outputs": {"size": "int64"}}
UNRUN = ("not-checked", "note", "pipe.yaml", None)


@pytest.mark.parametrize("name", ["bad.png", "bad.npy"])
def test_listed_files_are_decoded_with_no_decode(project, name):
    project.image("d/good.png")
    project.image("d/deep.png", noise(4, 4, 1)[..., 0].astype(np.uint16) * 200)
    project.write("d/good.txt", "text")
    project.spec({"type": "files", "path": "d"})
    assert "No problems." in project.pipe("audit").stdout
    project.write(f"d/{name}", "junk")
    assert problems(project, 1) == [("unreadable-file", "error", f"d/{name}", None)]


@pytest.mark.parametrize("folder", [".", "data", "data/images"])
@pytest.mark.parametrize("steps", [[], [{"map": READER}]])
def test_the_files_that_a_column_names_are_opened(project, folder, steps):
    project.image(f"{folder}/a.png")
    project.write(f"{folder}/b.png", CUT_IMAGE)
    project.write("data/t.csv", "file,n\na.png,1\nb.png,2\n,3\nc.png,4\n")
    project.spec({**CSV, "path": "data/t.csv"}, *steps)
    assert problems(project, 1) == [
        ("unreadable-file", "error", f"{folder}/b.png".removeprefix("./"), None),
        ("missing-file", "error", "data/t.csv", 5),
        *[UNRUN] * len(steps),
    ]


def test_images_inside_a_table_are_decoded_with_no_decode(project):
    pq.write_table(pa.table({"photo": [encoded(noise(4, 4)), CUT_IMAGE]}), project.root / "t.parquet")
    project.spec({"type": "parquet", "path": "t.parquet"})
    assert problems(project, 1) == [("unreadable-file", "error", "t.parquet", 2)]


def test_files_are_opened_past_a_function_that_declares_nothing(project):
    project.image("images/a.png")
    project.image("masks/a.png", noise(8, 12))
    project.spec(MASKED, {"map": {"function": "mine:f"}}, "decode", MASK)
    assert problems(project, 1) == [("unreadable-file", "error", "masks/a.png", None), UNRUN]


def test_masks_with_no_decode_are_held_to_their_images(project):
    project.image("images/a.png")
    project.image("masks/a.png", np.zeros((3, 3), np.uint8))
    project.spec(MASKED)
    assert problems(project, 1) == [("mask-size", "error", "images/a.png", None)]


@pytest.mark.parametrize(
    ("cell", "steps", "reason"),
    [
        ('"elsewhere.png"', [], "not beside the spec or the table"),
        ('["a.png"]', [], "a list of them"),
        ('"scan.dcm"', [], "1 file of 'file' could be read but not decoded"),
        ('"a"', [{"map": READER | {"outputs": {"path": "string"}}}, "decode"], "files of 'path' were not opened"),
        ('"a"', [{"map": READER}], "does not run mine:read"),
    ],
)
def test_it_says_what_it_did_not_check(project, cell, steps, reason):
    project.write("scan.dcm", b"\0DICM")
    project.write("t.jsonl", f'{{"file": {cell}}}\n')
    project.spec({"type": "jsonl", "path": "t.jsonl"}, *steps)
    said = " ".join(project.pipe("audit").stdout.split())
    assert reason in said and "No problems" not in said and "which is not everything" in said


def test_a_renamed_column_is_opened_once_and_a_dropped_one_never(project):
    project.image("far/away/a.png")
    project.write("t.csv", "file,unused\na.png,b.png\n")
    project.spec(
        CSV,
        {"rename": {"fields": {"file": "name"}}},
        {"decode": {"field": "name", "root": "far/away"}},
        {"drop": "unused"},
    )
    report = project.json("audit")
    assert (report["problems"], report["images"]["count"]) == ([], 1)


def test_links_that_the_spec_does_not_open_are_not_followed(project, web):
    project.write("t.csv", f"avatar\n{web.put('a.png', CUT_IMAGE)}\n")
    project.spec(CSV)
    assert problems(project, 0) == [("not-checked", "warning", "pipe.yaml", None)]


class Lengths(audits.FileCheck):
    formats = ("text",)

    def inspect(self, file):
        return audits.Inspection(audits.content_hash(content := file.read()), len(content))

    def summary(self, audit):
        return {"letters": sum(file.facts for file in audit.opened[int])}

    def problems(self, audit):
        return [
            audit.planner.table.fault(file.position, "empty", "empty") for file in audit.opened[int] if not file.facts
        ]

    def lines(self, summary):
        return [f"{summary['letters']} letters"]


def test_a_registered_check_opens_its_files_and_joins_the_report(project, monkeypatch):
    monkeypatch.setitem(audits.registered_audit_checks.by_name, "lengths", Lengths())
    for name, text in {"a": "four", "b": "", "c": "two"}.items():
        project.write(f"d/{name}.txt", text)
    project.spec({"type": "files", "path": "d"}, {"decode": "text"})
    assert problems(project, 1) == [("empty", "error", "d/b.txt", None)]
    assert project.json("audit", status=1)["letters"] == 7
    assert "7 letters" in project.refusal("audit")


def test_the_tables_add_up_after_a_filter_and_break_no_word_at_80_columns(project, monkeypatch):
    project.write("data.csv", "text,y\n" + "".join(f"some words of note {n},{'abc'[n % 3]}\n" for n in range(30)))
    split = {"train": 0.8, "validation": 0.2, "stratify": "y"}
    source = {"type": "csv", "path": "data.csv"}
    project.spec(source, {"filter": "y != 'c'"}, {"tokenize": "text"}, split=split, train={"target": "y"})
    monkeypatch.setenv("COLUMNS", "80")
    lines = [" ".join(line.split()) for line in project.pipe("audit").output.splitlines()]
    assert lines[2:6] == ["a 8 2", "b 8 2", "all records 16 4", "before the steps 24 6"]
    assert any("longest" in line for line in lines) and any(line.startswith("text validation 4 ") for line in lines)
