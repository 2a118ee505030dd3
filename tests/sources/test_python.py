import datetime
import itertools
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import HOLD_OUT, check, column, noise, numbers
from PIL import Image
from source_kit import read

import pipeline_cli
from pipeline_cli.sources.objects import streams

UPTO = "def upto(n):\n    return ({'x': i, 'y': 'ab'[i % 2]} for i in range(int(n)))\n"


def python(function, **options):
    return {"type": "python", "function": function, **options}


def load(function, *steps, **rest):
    return pipeline_cli.load({"source": python(function), "transforms": list(steps), **rest})


def fault(function, **rest):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        load(function, **rest)
    return raised.value.diagnostics[0]


class Squares:
    def __init__(self, length):
        self.length, self.asked = length, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.asked.append(index)
        return {"x": index**2}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_RECORDS", 2)


def test_a_generator_is_read_once_and_typed_as_a_list_is(project, small_blocks):
    def given():
        for n in range(7):
            yield {
                "x": n if n < 6 else 0.5,
                "code": n if n < 4 else "none",
                "raw": bytes([n, 0]),
                "vector": np.full(2 if n < 5 else 3, n, np.float16),
                "image": Image.fromarray(noise(4, 3 + n, seed=n)).convert("L" if n < 3 else "RGB"),
                "day": datetime.date(2024, 1, n + 1),
                "inner": {"flag": n > 2},
                **({"late": 1} if n == 6 else {}),
            }

    once = given()
    streamed, listed = load(lambda: once), pipeline_cli.load({}, data=list(given()))
    assert streamed._planner.table.fields == listed._planner.table.fields
    got = check(streamed)
    np.testing.assert_equal(got, list(listed.loader()))
    assert got[6]["x"] == 0.5 and got[1]["code"] == b"1"
    np.testing.assert_equal(got[4]["image"], noise(4, 7, seed=4))


def test_a_generator_may_reuse_its_arrays_and_close_its_files(project):
    def given():
        buffer = np.zeros(2)
        for n in range(3):
            buffer[:] = n
            with Image.open(project.image(f"{n}.png", noise(4, 4, seed=n))) as image:
                yield {"x": buffer, "image": image, "path": Path(f"{n}.png"), "__key__": "a"}

    expected = [{"x": [n, n], "image": noise(4, 4, seed=n), "path": bytes(project.root / f"{n}.png")} for n in range(3)]
    np.testing.assert_equal(list(load(given).loader()), expected)


def test_a_sequence_is_read_by_position(project):
    squares = Squares(10**6)
    pipeline = load(lambda: squares, {"skip": 500_000}, {"take": 2})
    assert [it["x"] for it in pipeline.loader()] == [500_000**2, 500_001**2] and len(squares.asked) < 50


def test_a_sequence_may_be_a_part_of_another_source(project):
    source = {"type": "concat", "sources": [python(lambda: Squares(3)), numbers(2), python(lambda: [{"x": 7}])]}
    assert column(pipeline_cli.load({"source": source}).dataset(), "x") == [0, 1, 4, 0, 1, 7]


def test_a_mapping_gives_splits(project):
    splits = {"test": Squares(3), "train": ({"x": -n} for n in range(4)), "val": iter([{"x": 9}]), "spare": iter([])}
    pipeline = load(lambda: splits)
    got = {split: column(pipeline.dataset(split), "x") for split in ("train", "validation", "test")}
    assert got == {"train": [0, -1, -2, -3], "validation": [9], "test": [0, 1, 4]}


def test_each_load_calls_it_again_and_equal_records_share_an_entry(project):
    values = [1, 2, 3]

    def given():
        return ({"x": x} for x in values)

    with ThreadPoolExecutor(4) as pool:
        pipelines = list(pool.map(lambda _: load(given), range(4)))
    assert len(list(project.store.iterdir())) == 1
    state = pipelines[0].loader().state_dict()
    pipelines[1].loader().load_state_dict(state)
    values.reverse()
    changed = load(given).loader()
    assert [it["x"] for it in changed] == [3, 2, 1] and [it["x"] for it in pipelines[3].loader()] == [1, 2, 3]
    with pytest.raises(ValueError, match="other values"):
        changed.load_state_dict(state)


@pytest.mark.parametrize("store", [True, False])
def test_memory_stays_flat(project, monkeypatch, store):
    monkeypatch.setattr(streams, "_BLOCK_BYTES", 2**18)
    monkeypatch.setattr("pipeline_cli.io.store.transient._LARGEST_IN_MEMORY", 2**18)
    load(lambda: iter([{"x": 1}]))
    tracemalloc.start()
    try:
        pipeline = load(lambda: ({"x": np.full(2**13, n)} for n in range(400)), runtime={"store": store})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400 * 2**16 / 5 and [it["x"][-1] for it in pipeline.loader()] == list(range(400))
    assert project.store.exists() and len(list(project.store.iterdir())) == 1 + store


@pytest.mark.parametrize(("size", "store"), [("200kB", True), ("200kB", False), ("0", True)])
def test_an_endless_generator_is_refused(project, monkeypatch, size, store):
    monkeypatch.setenv("PIPE_CACHE_SIZE", size)
    monkeypatch.setattr(streams, "_MOST_BYTES_UNSTORED", 300_000)
    found = fault(lambda: ({"x": n} for n in itertools.count()), runtime={"store": store})
    assert found.code == "limit-exceeded" and "endless" in found.message
    assert ("300 kB" if size == "0" else "200 kB") in found.message
    assert not list(project.store.glob("*"))


@pytest.mark.parametrize(
    "body", ["    pass\n    return 1 / 0", "    yield {'x': 1}\n    yield 1 / 0", "    pass\n1 / 0"], ids=range(3)
)
def test_an_exception_has_its_own_file_and_line(project, body):
    project.write("mine.py", f"def read():\n{body}\n")
    found = project.fault(python("mine:read"), on_error="skip")
    assert "ZeroDivisionError: division by zero (mine.py, line 3)" in found.message


def test_bad_records_are_named_or_skipped(project, small_blocks):
    def given():
        yield from [{"x": 0}, {"x": 1}, 5, {"x": object()}, {"x": [1]}, {"x": 2}]

    with pytest.raises(pipeline_cli.PipeError) as raised:
        load(given)
    assert [(it.file, it.line) for it in raised.value.diagnostics] == [("given:given()", line) for line in (3, 4, 5)]
    assert column(load(given, on_error="skip", max_errors=3).dataset(), "x") == [0, 1, 2]
    assert "should be a dict" in fault(itertools.count).message
    assert "no records" in fault(lambda: iter([])).message
    assert "should return the records" in fault(lambda: None).hint


def test_validate_runs_no_code_unless_it_is_trusted(project):
    project.write("mine.py", "open('ran', 'w').close()\n")
    project.spec(python("mine:read"))
    assert project.codes("--no-data") == ["not-checked"] and project.codes() == ["not-checked"]
    assert "Add --trust-code" in project.refusal("validate", "--locked") and not Path("ran").exists()
    assert project.codes("--trust-code") == ["function-error"] and Path("ran").exists()
    project.spec({"type": "concat", "sources": [python("absent:read")]})
    found = next(it for it in project.json("validate", "--no-data")["diagnostics"] if it["severity"] == "warning")
    assert (
        found["code"] == "missing-module"
        and "absent:read" in Path("pipe.yaml").read_text().split("\n")[found["line"] - 1]
    )


def test_a_run_keeps_its_code_and_not_its_variables(project, monkeypatch):
    monkeypatch.setenv("COUNT", "0000040")
    project.write("mine.py", UPTO)
    source = {"type": "concat", "sources": [python("mine:upto", args={"n": "VARIABLE"})]}
    spec = project.spec(source, split=HOLD_OUT, train={"target": "y", "model": "linear", "epochs": 1})
    spec.write_text(spec.read_text().replace("VARIABLE", "'${COUNT}'"))
    project.pipe("lock")
    scores = project.json("run", "--output", "run")["validation"]
    assert not [it for it in project.root.rglob("*") if it.is_file() and b"0000040" in it.read_bytes()]
    project.write("mine.py", UPTO.replace("'ab'", "'ba'"))
    assert "code of mine:upto changed" in project.refusal("validate", "--locked", "--trust-code")
    assert project.json("evaluate", "run")["validation"]["loss"] == pytest.approx(scores["loss"], rel=1e-4)
    monkeypatch.delenv("COUNT")
    new = project.write("new.csv", "x\n3\n")
    project.pipe("predict", "run", new)
    shutil.copy("mine.py", "run/code/0/mine.py")
    assert "untrusted-code" in project.refusal("evaluate", "run")
    project.pipe("predict", "run", new, "--trust-code")


def test_a_stored_generator_is_typed_anew_for_a_step_that_needs_text(project):
    project.write("own.py", UPTO)
    source = python("own:upto", args={"n": 3}) | {"folder": str(project.root)}
    types = [read(source, texts=texts).fields["x"].dtype for texts in ((), ("x",))]
    assert types == ["int64", "string"]
