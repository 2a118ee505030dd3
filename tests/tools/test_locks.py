import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import CSV, FIXTURES, HOLD_OUT, PHOTOS, column, inline

from pipeline_cli.cli.rendering.markdown import markdown_text
from pipeline_cli.engine import file_hashes
from pipeline_cli.learning.snapshots import locks

KEYED = {"train": 0.8, "test": 0.2, "key": "id"}


def write_table(project, ids, x=lambda n: n % 7, y=lambda n: "ab"[n % 2], name="t.csv"):
    project.write(name, "id,x,town,y\n" + "".join(f"{n},{x(n)},secret-{n % 3},{y(n)}\n" for n in ids))


def changes(project, old="pipe.lock", new="pipe.yaml"):
    found = {}
    for change in project.json("diff", old, new)["changes"]:
        found.setdefault(change["kind"], []).append(change["message"])
    return found


def test_a_lock_is_the_same_wherever_and_whenever_it_is_made(project, monkeypatch):
    write_table(project, range(60), name="data/t.csv")
    project.pipe("lock", project.spec({"type": "csv", "path": "data/t.csv"}, split=KEYED, train={"target": "y"}))
    text = (project.root / "pipe.lock").read_text()
    monkeypatch.chdir(shutil.copytree(project.root, project.root.parent / "moved", copy_function=shutil.copyfile))
    assert project.codes("--locked") == project.codes()
    project.pipe("lock")
    assert (project.root.parent / "moved/pipe.lock").read_text() == text
    assert "secret" not in text and project.root.parent.name not in text


def test_an_inline_source_is_not_copied_into_the_lock(project):
    project.pipe("lock", project.spec(inline(name=["Ada Lovelace"], wage=[91234])))
    assert not any(value in (project.root / "pipe.lock").read_text() for value in ("Ada", "91234"))
    project.spec(inline(name=["Ada Lovelace"], wage=[1]))
    assert "changed-data" in project.codes("--locked")


def test_other_data_is_an_error_and_other_settings_a_warning(project):
    write_table(project, range(60))
    project.pipe("lock", project.spec(CSV, {"batch": 8}, split=HOLD_OUT))
    assert project.codes("--locked", "--set", "transforms.batch=9") == ["stale-lock"]
    assert "changed-data" in project.codes("--locked", "--set", "seed=1")
    write_table(project, range(60), x=lambda n: n % 7 if n else 1)
    assert "1 file changed: t.csv" in project.refusal("validate", "--locked")


def test_the_specs_of_a_folder_share_a_lock(project):
    write_table(project, range(30))
    project.pipe("lock", *(project.spec(CSV, file=name) for name in ("a.yaml", "b.yaml")))
    shutil.copy("pipe.lock", "old.lock")
    project.pipe("lock", project.spec(CSV, {"take": 5}, file="b.yaml"))
    assert project.codes("--locked", ".") == [] and changes(project, "old.lock", "a.yaml") == {}
    assert changes(project, "old.lock", "pipe.lock")["records"] == ["b.yaml: train lost 25 records"]
    assert project.codes("--locked", str(project.spec(CSV, file="c.yaml"))) == ["no-lock"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('      "files"', '<<<<<<< HEAD\n      "files"'), "merge conflict"),
        (lambda text: text.replace('"source_records": 30', '"source_records": "many"'), "source_records"),
        (lambda text: text.replace('"lock_version": 1', '"lock_version": 2'), "Upgrade"),
        (lambda text: text.replace('"type": "int64"', '"type": "int64", "missing": 31'), "more records"),
        (lambda text: "[]", "lock_version"),
    ],
)
def test_a_damaged_lock_is_named_and_kept(project, damage, cause):
    write_table(project, range(30))
    project.pipe("lock", project.spec(CSV))
    text = damage((project.root / "pipe.lock").read_text())
    lock = project.write("pipe.lock", text)
    for command in (["validate", "--locked"], ["diff", "pipe.lock", "pipe.yaml"], ["lock"]):
        assert all(word in project.refusal(*command) for word in ("pipe.lock", cause))
    assert lock.read_text() == text


def test_a_lock_of_version_1_still_holds(project):
    shutil.copytree(FIXTURES / "lock1", project.root, dirs_exist_ok=True)
    assert project.codes("--locked", ".") == []
    project.write("notes/a/1.txt", "changed")
    assert changes(project, new="notes.yaml")["files"] == ["1 file changed: a/1.txt"]


def test_diff_counts_the_records_that_moved(project):
    def members():
        pipeline = project.load(CSV, split=HOLD_OUT)
        return {split: set(column(pipeline.dataset(split), "id")) for split in pipeline.splits}

    write_table(project, range(1, 200))
    before = members()
    project.pipe("lock")
    write_table(project, range(200))
    after = members()
    assert changes(project)["splits"] == [
        f"{len(before[start] & after[end])} records moved from {start} to {end}"
        for start, end in (("train", "validation"), ("validation", "train"))
    ]


def test_a_sample_of_the_records_estimates_those_that_moved(project, monkeypatch):
    monkeypatch.setattr(locks, "_MOST_RECORDS_LISTED", 500)
    write_table(project, range(4000))
    project.pipe("lock", project.spec(CSV, split=KEYED))
    assert changes(project) == {}
    project.spec(CSV, split={**KEYED, "train": 0.5, "test": 0.5})
    [message] = changes(project)["splits"]
    assert message.startswith("about") and int(message.split()[1].replace(",", "")) == pytest.approx(1200, rel=0.2)
    write_table(project, range(40, 4000))
    project.spec(CSV, split=KEYED)
    assert "in train, some records differ" in changes(project)["records"]


def test_records_are_not_matched_once_text_has_become_numbers(project):
    project.write("t.csv", "id\n007\n008\n")
    project.pipe("lock", project.spec(CSV))
    project.write("t.csv", "id\n7\n8\n")
    assert set(changes(project)) == {"files", "schema"}


def test_diff_names_fields_classes_and_shifted_values_but_not_growth(project):
    write_table(project, range(400))
    project.pipe("lock", project.spec(CSV, split=KEYED, train={"target": "y"}))
    write_table(project, range(600))
    assert set(changes(project)) == {"files", "records"}
    write_table(project, range(400), x=lambda n: n % 7 * 1000.5 if n else "", y=lambda n: "aaac"[n % 4])
    found = changes(project)
    assert found["schema"] == ["'x' was int64, and is float32"]
    assert found["classes"] == [
        "'y' has new classes: 'c' (100)",
        "'y' no longer has 'b'",
        "the balance of 'y' moved: 'a' from 50.0% to 75.0%",
    ]
    assert found["values"] == [
        "'x' was missing in 0 of 400 records, and is in 1 of 400",
        "'x' was 3 ± 2, and is 3000 ± 2000",
    ]


def test_a_new_step_is_one_change_and_a_default_spelt_out_is_none(project):
    write_table(project, range(9))
    project.spec(CSV, {"batch": 8}, file="a.yaml", train={"target": "y"})
    train = {"target": "y", "epochs": 10, "early_stopping": 3}
    project.spec(CSV, "shuffle", {"batch": {"size": 8, "drop_remainder": False}}, file="b.yaml", train=train)
    assert changes(project, "a.yaml", "b.yaml") == {
        "spec": [
            "transforms was [batch], and is [shuffle, batch]",
            "train.early_stopping.patience was not set, and is 3",
        ]
    }


@pytest.mark.parametrize("most", [100, 3], ids=["listed", "summed"])
def test_changed_files_are_named(project, monkeypatch, most):
    monkeypatch.setattr(locks, "_MOST_FILES_LISTED", most)
    project.photos(8)
    project.image(os.fsdecode(b"photos/a/\xff.png"))
    project.pipe("lock", project.spec(PHOTOS))
    assert ("a/0.png" in (project.root / "pipe.lock").read_text()) == (most == 100) and changes(project) == {}
    project.write("photos/a/0.png", "other")
    project.write("photos/b/new.png", "new")
    assert changes(project)["files"][-2:] == ["1 file changed: a/0.png", "1 file added: b/new.png"]
    os.rename("photos/a/2.png", "photos/b/2.png")
    last = "1 file moved: a/2.png to b/2.png" if most == 100 else "at least 1 more of the files changed"
    assert changes(project)["files"][-1].startswith(last)


def test_only_files_that_changed_are_hashed_again(project, monkeypatch):
    project.pipe("lock", project.spec(project.photos(80)))
    read, hash_file = [], file_hashes._hash
    monkeypatch.setattr(file_hashes, "_hash", lambda path: read.append(path) or hash_file(path))
    file = project.root / "photos/a/0.png"
    status = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "a/0.png" in project.refusal("validate", "--locked") and read == [str(file)]


def test_a_run_with_no_lock_is_compared_by_what_it_has(project):
    shutil.copytree(FIXTURES / "v2", project.root, dirs_exist_ok=True)
    assert changes(project, "run", "spec.yaml") == {}
    lines = (project.root / "pets.csv").read_text().splitlines(keepends=True)
    project.write("pets.csv", "".join(lines[:-8]))
    assert {"files", "records"} <= set(changes(project, "run", "spec.yaml"))
    assert "not a run folder" in project.refusal("diff", "run", ".")


def test_users_text_stays_text_in_markdown(project):
    from markdown_it import MarkdownIt

    text = "1. <img src=x> [a](b) `c` *d* _e_ ~~f~~ | $g$ &amp; \\ @team #12 :smile: https://a.example www.a.example"
    tokens = MarkdownIt().enable("strikethrough").parse(f"- {markdown_text(text)}")
    [[plain]] = [token.children for token in tokens if token.type == "inline"]
    assert plain.content.replace("\u200b", "") == text
    assert not any(link in plain.content for link in ("@team", "#12", ":smile:", "://", "www."))
    write_table(project, range(30))
    project.pipe("lock", project.spec(CSV, train={"target": "y"}))
    write_table(project, range(30), y=lambda n: '"<b>\n# x"')
    output = project.pipe("diff", "pipe.lock", "pipe.yaml", "--format", "markdown").stdout
    assert "<b>" not in output and "\n# x" not in output and "### Classes" in output


def test_locks_diffs_and_comparisons_need_no_tensorflow(project):
    write_table(project, range(30))
    project.spec(CSV, train={"target": "y"})
    run = str(FIXTURES / "v2/run")
    commands = [["lock"], ["validate", "--locked"], ["diff", "pipe.lock", run], ["compare", run]]
    script = (
        "import sys; from pipeline_cli.cli import app\n"
        f"assert not any(app(command, standalone_mode=False) for command in {json.dumps(commands)})\n"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
