"""`pipe write` when it is stopped, run again, or given a folder that is not its own."""

import os

import pytest
from filelock import FileLock
from harness import HOLD_OUT, noise, numbers

import pipeline_cli
from pipeline_cli.tools.write import shard, storage, workers

WRITE = ("write", "--to", "webdataset", "--shard-size", "5kB", "--output")


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def labels(spec):
    return sorted(str(record["label"]) for record in pipeline_cli.load(spec).loader("train"))


def fail_at(patch, owner, name, call):
    """Lets so many calls of a function pass, and then stops the write as Ctrl-C would."""
    real, left = getattr(owner, name), iter(range(call))

    def limited(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    patch.setattr(owner, name, limited)


def test_a_stopped_write_shows_no_shard_and_is_finished_later(project):
    project.spec(project.photos(12), "decode", "shuffle", split=HOLD_OUT)
    project.pipe(*WRITE, "whole")
    with pytest.MonkeyPatch.context() as patch:
        fail_at(patch, workers, "write_shard", 3)
        project.pipe(*WRITE, "out", status=130)
    assert not [*project.root.glob("out/**/*.tar"), *project.root.glob("out/*.yaml")]
    assert project.json(*WRITE, "out")["kept_shards"] == 3
    assert contents(project.root / "out") == contents(project.root / "whole")


@pytest.mark.parametrize(("method", "call"), [("move", 0), ("move", 1), ("move", 3), ("write", 0), ("write", 1)])
def test_a_stop_while_shards_are_named_loses_none(project, method, call):
    project.spec(project.photos(6), "decode")
    project.pipe(*WRITE, "out")
    project.image("photos/b/99.png")
    total = project.json(*WRITE, "whole")["splits"]["train"]["shards"]
    with pytest.MonkeyPatch.context() as patch:
        fail_at(patch, storage._Disk, method, call)
        project.pipe(*WRITE, "out", status=130)
    assert not (project.root / "out/pipe.yaml").exists()
    assert project.json(*WRITE, "out")["kept_shards"] == total
    assert contents(project.root / "out") == contents(project.root / "whole")


def test_changed_data_and_a_changed_spec_are_noticed(project):
    project.spec(project.photos(8), "decode")
    total = project.json(*WRITE, "out")["splits"]["train"]["shards"]
    assert project.json(*WRITE, "out")["kept_shards"] == total
    photo = project.image("photos/a/0.png", noise(10, 14, seed=99))
    assert project.json(*WRITE, "out")["kept_shards"] == total - 1
    assert photo.read_bytes() in min(project.root.glob("out/*.tar")).read_bytes()
    project.spec({"type": "image_folder", "path": "photos"}, {"filter": "label == 'b'"}, "decode")
    assert project.json(*WRITE, "out")["splits"]["train"]["shards"] == len(list(project.root.glob("out/*.tar"))) < total
    assert labels("out/pipe.yaml") == labels("pipe.yaml")
    for values in ([1, 2], [1, 3]):
        project.spec({"type": "inline", "fields": {"label": values}})
        assert project.json(*WRITE, "out")["kept_shards"] == 0


def test_nothing_else_is_overwritten(project):
    project.spec(numbers(4))
    project.write("mine/notes.txt", "keep")
    assert "holds other things: notes.txt" in project.refusal(*WRITE, "mine")
    assert os.listdir("mine") == ["notes.txt"]
    assert "this is a file" in project.refusal(*WRITE, "mine/notes.txt")
    project.pipe(*WRITE, "out")
    before = contents(project.root / "out")
    assert "another spec, 'pipe'" in project.refusal(*WRITE, "out", project.spec(numbers(9), file="other.yaml"))
    assert "reads its data from here" in project.refusal(*WRITE, "out", "out/pipe.yaml")
    with FileLock("out/.lock"):
        assert "is writing here" in project.refusal(*WRITE, "out")
    edited = project.write("out/pipe.yaml", before["pipe.yaml"] + b"on_error: skip\n")
    assert "has been edited" in project.refusal(*WRITE, "out")
    assert contents(project.root / "out") == before | {"pipe.yaml": edited.read_bytes()}


def test_shards_are_as_private_as_their_data(project):
    project.spec(project.photos(2), "decode")
    os.chmod("photos/a/0.png", 0o600)
    project.pipe(*WRITE, "out")
    assert os.stat("out").st_mode & 0o077 == 0


def test_a_bad_file_is_named_or_skipped(project, monkeypatch):
    project.photos(6)
    project.write("list.csv", "path,label\n" + "".join(f"photos/a/{n}.png,{n}\n" for n in (0, 1, 2, 4)))
    source = {"type": "csv", "path": "list.csv"}
    project.spec(source, "decode")
    assert "photos/a/1.png" in project.refusal(*WRITE, "out")
    real = shard.read_bytes

    def failing(address):
        if address.endswith("2.png"):
            raise PermissionError(13, "Permission denied")
        return real(address)

    monkeypatch.setattr(shard, "read_bytes", failing)
    project.spec(source, "decode", on_error="skip", max_errors=2)
    assert "It can be read here" in project.refusal(*WRITE, "out")
    monkeypatch.setattr("pipeline_cli.tools.write.writing.read_bytes", failing)
    assert project.json(*WRITE, "out")["skipped"] == 2
    assert labels("out/pipe.yaml") == ["0", "4"]
    assert "max_errors" in project.refusal(*WRITE, "out", "--set", "max_errors=1")


def test_a_bucket_gets_the_same_shards(project, bucket):
    project.spec(project.photos(4), "decode")
    project.pipe(*WRITE, "whole")
    output = f"{bucket.root}/shards"
    with pytest.MonkeyPatch.context() as patch:
        fail_at(patch, workers, "write_shard", 1)
        project.pipe(*WRITE, output, status=130)
    assert project.json(*WRITE, output)["kept_shards"] == 1
    local = {file.name: file.read_bytes() for file in project.root.glob("whole/*.tar")}
    assert {name: bucket.get(f"shards/{name}") for name in local} == local
    assert storage.storage_at(output).sizes().keys() == {*local, "pipe.yaml", "shards.json"}
    assert labels(project.write("copy.yaml", bucket.get("shards/pipe.yaml"))) == labels("pipe.yaml")
    bucket.put("mine/notes.txt", b"keep")
    assert "holds other things" in project.refusal(*WRITE, f"{bucket.root}/mine")


def test_of_two_writers_to_a_bucket_the_slower_gives_way(project, bucket, monkeypatch):
    from pipeline_cli.api import open_planner
    from pipeline_cli.tools.write.folder import OutputFolder
    from pipeline_cli.tools.write.writing import write_shards

    output, finish = f"{bucket.root}/shards", OutputFolder.finish
    slow, quick = (open_planner(project.spec({"type": "inline", "fields": {"label": [n]}}), ()) for n in (1, 2))

    def overtaken(*arguments):
        monkeypatch.setattr(OutputFolder, "finish", finish)
        write_shards(quick, "tfrecord", output, 1000)
        finish(*arguments)

    monkeypatch.setattr(OutputFolder, "finish", overtaken)
    with pytest.raises(pipeline_cli.PipeError, match="another `pipe write`"):
        write_shards(slow, "tfrecord", output, 1000)
    assert labels(project.write("copy.yaml", bucket.get("shards/pipe.yaml"))) == ["2"]
