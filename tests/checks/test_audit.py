import threading

import numpy as np
from harness import CSV, PHOTOS, check, noise

from pipeline_cli.audit import decoding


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
    threads, read = set(), decoding.bytes_of
    monkeypatch.setattr(decoding, "bytes_of", lambda source: threads.add(threading.get_ident()) or read(source))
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
