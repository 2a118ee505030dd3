"""A write that fails names its file and its cause, and loses nothing. What a kill leaves is cleared."""

import contextlib
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
from unittest import mock

import pytest
from harness import PENGUINS, Project

from pipeline_cli.io.atomic_writes import WriteError, replacing, temporary_folder, write_text

TRAIN = {"target": "species", "epochs": 1, "model": {"type": "mlp", "units": 4}}
WRITER = """import pathlib, sys
from pipeline_cli.io.atomic_writes import replacing, temporary_folder
with replacing(pathlib.Path(sys.argv[1])) as file, temporary_folder():
    file.write_text("theirs")
    print(flush=True)
    sys.stdin.read()"""


@contextlib.contextmanager
def file_size_limit(size):
    """Makes writes fail as on a full disk, even for root."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python would keep the cut-off bytecode of a module that is first imported meanwhile, and fail on it ever after.
    with mock.patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module")
def penguin_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    project.pipe("run", project.spec(PENGUINS, train=TRAIN, runtime={"store": False}), "--output", project.root / "run")
    return project.root / "run"


def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path):
    write_text(file := tmp_path / "new/a.txt", "old")
    with pytest.raises(WriteError, match="File too large") as raised, file_size_limit(10):
        write_text(file, "new" * 10)
    assert raised.value.filename == str(file)
    assert file.read_text() == "old" and os.listdir(file.parent) == ["a.txt"]
    with pytest.raises(WriteError, match=r"Not a directory.*a\.txt/b\.txt"):
        write_text(file / "b.txt", "")


def test_an_input_that_cannot_be_read_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match="input"), replacing(tmp_path / "output"):
        (tmp_path / "input").read_text()


def test_a_private_file_is_private_while_it_is_replaced(tmp_path):
    (file := tmp_path / "a.txt").touch(0o600)
    with replacing(file) as temporary:
        temporary.write_text("new")
        [folder] = tmp_path.glob(".partial*")
        assert not folder.stat().st_mode & 0o077
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_fifo_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(fifo, "text")
        assert reader.read() == "text" and fifo.is_fifo()


def test_what_a_kill_leaves_is_cleared_but_not_a_live_writers(tmp_path, monkeypatch):
    (system := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(system))
    monkeypatch.setattr(tempfile, "tempdir", str(system))

    def left_after_a_write():
        write_text(tmp_path / "ours", "")
        with temporary_folder():
            pass
        return len(list(tmp_path.glob(".partial*"))), len(os.listdir(system))

    def writer(name):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / name], **pipes)
        process.stdout.readline()
        return process

    with writer("killed") as killed, writer("live"):
        assert left_after_a_write() == (2, 2)
        killed.kill()
        killed.wait()
        assert left_after_a_write() == (1, 1)
    assert (tmp_path / "live").read_text() == "theirs" and not (tmp_path / "killed").exists()


def test_leftovers_with_no_lock_go_by_their_age(tmp_path):
    old, recent, users = (tmp_path / f".partial.{name}.csv" for name in ("0" * 16, "1" * 16, "notes"))
    for file in (old, recent, users):
        file.touch()
    for file in (old, users):
        os.utime(file, (0, 0))
    write_text(tmp_path / "a.txt", "")
    assert set(tmp_path.glob(".partial*")) == {recent, users}


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["init", PENGUINS["path"], "--output", "out.yaml"], "out.yaml"),
        (["lock"], "pipe.lock"),
        (["inspect", "photos.yaml", "--plot", "out.png"], "out.png"),
        (["run", "--output", "out"], "out/"),
        (["predict", "run", PENGUINS["path"], "--output", "out.csv"], "out.csv"),
        (["export", "run"], "run/saved_model"),
        (["export", "run", "--format", "tflite"], "run/model.tflite"),
    ],
    ids=lambda it: it if isinstance(it, str) else it[0],
)
def test_each_command_names_what_it_could_not_write(project, penguin_run, words, name):
    shutil.copytree(penguin_run, "run")
    project.spec(PENGUINS, train=TRAIN)
    project.spec(project.photos(), "decode", file="photos.yaml")
    project.write("out.png", b"an earlier picture")

    def files():
        return {file: file.read_bytes() for file in project.root.rglob("*") if file.is_file() and file.name != ".lock"}

    before = files()
    with file_size_limit(100):
        said = project.refusal(*words)
    assert "cannot be written: File too large" in said and f"--> {name}" in said
    assert files() == before
