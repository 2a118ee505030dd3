"""The loader: its elements, its place, its ranks, and how it ends."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from harness import PENGUINS, PHOTOS, inline, noise, numbers, rows

from pipeline_cli import PipeError
from pipeline_cli.core import buffers

SMALL = ["decode", {"resize": 6}]
SKIP = {"on_error": "skip", "max_errors": 3, "runtime": {"store": False}}


def resumed(make, count):
    """The elements before a stop, and another loader that goes on from there."""
    first, second = make(), make()
    done = list(itertools.islice(first, count))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    return done, second


@pytest.mark.parametrize("threads", ["1", "7"])
def test_each_iteration_is_the_datasets_next_epoch_on_any_number_of_threads(project, monkeypatch, threads):
    monkeypatch.setenv("PIPE_THREADS", threads)
    steps = ["decode", {"random_resized_crop": 24}, "random_flip", "random_color", "shuffle", {"batch": 13}, "rescale"]
    pipeline = project.load(project.photos(30), *steps)
    loader = pipeline.loader()
    assert len(loader) == 3
    for epoch in range(3):
        np.testing.assert_equal(list(loader), rows(pipeline.dataset(epoch=epoch, optimize=False)))


@pytest.mark.parametrize(
    ("target", "steps"),
    [("species", []), ("year", []), ("island", [{"categorize": {"fields": "island", "one_hot": True}}])],
)
def test_supervised_pairs_are_the_datasets(project, target, steps):
    pipeline = project.load(
        PENGUINS, *steps, train={"target": target, "task": "regression" if target == "year" else "classification"}
    )
    found, expected = list(pipeline.loader(supervised=True)), rows(pipeline.dataset(supervised=True))
    np.testing.assert_equal(found, expected)
    assert found[0][1].dtype == expected[0][1].dtype == (np.float32 if target == "year" else np.int64)


def test_a_length_that_is_not_known_is_not_guessed(project):
    for steps, cause in [(["repeat"], "without end"), (["decode", {"filter": "mean(image) > 0"}], "only running")]:
        with pytest.raises(TypeError, match=cause):
            len(project.load(project.photos(), *steps).loader())


@pytest.mark.parametrize("steps", [[], ["cache"], ["random_flip", "cache"], [{"resize": 8}, {"batch": 2}]])
def test_changing_an_element_changes_no_other(project, steps):
    copy = {"map": {"fields": {"copy": "image"}}}
    loader = project.load(project.photos(), "decode", *steps, copy).loader(epoch=0)
    expected = [element["image"].copy() for element in loader]
    for _ in range(2):
        held = list(loader)
        for element in held:
            element["copy"][...] = 0
        np.testing.assert_equal([element["image"] for element in held], expected)


def test_memory_that_is_reused_is_never_a_kept_batchs(project):
    np.save(project.root / "x.npy", array := noise(200, 300, 100))
    kept = [batch["x"][1:, 0] for batch in project.load({"type": "numpy", "path": "x.npy"}, {"batch": 100}).loader()]
    for _ in range(3):
        list(project.load({"type": "numpy", "path": "x.npy"}, "shuffle", {"batch": 100}).loader())
    np.testing.assert_equal(kept, [array[1:100, 0], array[101:, 0]])


@pytest.mark.parametrize(
    ("steps", "rest"),
    [
        ([{"shuffle": 5}, {"batch": 4}], {"runtime": {"store": False}}),
        (["shuffle", {"batch": 4}, "shuffle"], {"runtime": {"store": False}}),
        (["shuffle", {"batch": 4}], SKIP),
        (["shuffle", {"filter": "mean(image) > 125"}], SKIP),
    ],
)
def test_resuming_reads_nothing_before_its_place(project, opened, steps, rest):
    project.photos(30)
    if "on_error" in rest:
        project.write("photos/a/bad.png", "junk")
    pipeline = project.load(PHOTOS, *SMALL, "random_flip", *steps, **rest)
    expected = [list(pipeline.loader(epoch=epoch)) for epoch in range(2)]
    done, loader = resumed(pipeline.loader, 3)
    opened.clear()
    np.testing.assert_equal([*done, *loader], expected[0])
    assert opened and not {path.decode() for element in done for path in np.ravel(element["path"])} & set(opened)
    np.testing.assert_equal(list(loader), expected[1])


@pytest.mark.parametrize("steps", [["shuffle", "repeat", {"batch": 4}], [{"batch": 3}, "unbatch", "shuffle", "repeat"]])
def test_an_endless_loader_resumes_in_a_later_pass(project, steps):
    pipeline = project.load(numbers(10), *steps)
    done, loader = resumed(pipeline.loader, 23)
    np.testing.assert_equal([*done, *itertools.islice(loader, 7)], list(itertools.islice(pipeline.loader(), 30)))


def test_a_state_after_an_epoch_starts_the_next_and_fits_no_other_loader(project):
    pipeline = project.load(numbers(10), "shuffle")
    first, second = pipeline.loader(), pipeline.loader()
    list(first)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(pipeline.loader(epoch=1))
    with pytest.raises(ValueError, match="another split, seed"):
        project.load(numbers(10), "shuffle", seed=3).loader().load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("steps", "reads_only_its_part"),
    [([{"resize": 6}, {"batch": 5}], True), ([{"batch": {"size": 5, "pad_shapes": True}}], False)],
)
def test_ranks_share_every_batch_even_one_too_small_for_all(project, opened, steps, reads_only_its_part):
    pipeline = project.load(project.photos(17), "decode", "shuffle", *steps, runtime={"store": False})
    whole = list(pipeline.loader())
    opened.clear()
    parts = [list(pipeline.loader(rank=rank, world_size=3)) for rank in range(3)]
    assert [[len(batch["image"]) for batch in part] for part in parts] == [[2, 2, 3], [2, 2, 2], [1, 1, 2]]
    assert len(opened) == (17 if reads_only_its_part else 51)
    # The last two batches are joined, and so padded alike.
    height = max(batch["image"].shape[1] for batch in whole[2:])
    for batch in whole[2:]:
        batch["image"] = np.pad(batch["image"], [(0, 0), (0, height - batch["image"].shape[1]), (0, 0), (0, 0)])
    whole[2:] = [{name: np.concatenate([batch[name] for batch in whole[2:]]) for name in whole[2]}]
    for batch, *shares in zip(whole, *parts, strict=True):
        np.testing.assert_equal({name: np.concatenate([share[name] for share in shares]) for name in batch}, batch)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"rank": 2, "world_size": 2}, "rank should"), ({"world_size": 2}, "`batch`"), ({"framework": "tf"}, "framework")],
)
def test_wrong_arguments_are_named(project, options, cause):
    with pytest.raises(ValueError, match=cause):
        project.load(numbers(3)).loader(**options)


def test_the_batches_before_a_bad_file_are_given_and_then_it_is_named(project):
    for number in range(40):
        project.image(f"{number}.png") if number != 21 else project.write("21.png", "junk")
    found = []
    with pytest.raises(PipeError, match=r"21\.png: this is not an image"):
        found.extend(project.load({"type": "files", "path": "*.png"}, *SMALL, {"batch": 10}).loader())
    assert len(found) == 2


def test_repeating_what_is_dropped_whole_ends(project):
    assert list(project.load(project.photos(), "repeat", "decode", {"filter": "mean(image) < 0"}).loader()) == []


@pytest.mark.parametrize("place", [0, 2])
def test_a_pass_that_is_empty_by_chance_does_not_end_a_repeat(project, place):
    project.write("steps.py", "def draw(seed):\n    return seed[0] % 40\n")
    steps = [
        {"map": {"function": "steps:draw", "numpy": True, "random": True, "inputs": [], "outputs": {"n": "int64"}}},
        {"filter": "n == 0"},
    ]
    steps.insert(place, "repeat")
    pipeline = project.load(numbers(2), *steps, {"take": 5})
    assert len(list(pipeline.loader())) == len(rows(pipeline.dataset(optimize=False))) == 5


def test_a_thread_holds_one_large_photo_at_a_time(project, monkeypatch):
    monkeypatch.setenv("PIPE_THREADS", "1")
    monkeypatch.setattr(buffers, "_SMALLEST_POOLED", 2**40)
    for number in range(8):
        project.image(f"photos/a/{number}.jpg", np.zeros((900, 1200, 3), np.uint8))

    def peak(*first):
        loader = project.load(
            PHOTOS, *first, "decode", "rescale", {"resize": 8}, {"batch": 4}, runtime={"store": False}
        ).loader()
        tracemalloc.start()
        try:
            assert list(loader)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak() < 1.3 * peak({"take": 1})


def test_reading_on_past_a_bad_record_says_that_the_rest_is_lost(project, caplog):
    project.photos()
    project.write("photos/a/2.png", "junk")
    assert len(rows(project.load(PHOTOS, "decode", {"filter": "mean(image) > 0"}).dataset().ignore_errors())) == 1
    assert "rest of this epoch is lost" in caplog.text and "2.png" in caplog.text


def test_an_iterator_from_before_a_fork_fails_rather_than_waits(project, monkeypatch):
    project.write("steps.py", "import time\ndef slow(x):\n    time.sleep(0.15)\n    return x\n")
    slow = {"function": "steps:slow", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}
    iterator = iter(project.load(numbers(40), {"map": slow}).loader(epoch=np.int64(1)))
    next(iterator)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(RuntimeError, match="fork"):
        list(iterator)


@pytest.mark.parametrize("kind", ["loader", "dataset"])
def test_an_abandoned_iterator_leaves_no_thread(project, kind):
    before = set(threading.enumerate())
    iterator = iter(getattr(project.load(project.photos(), *SMALL, "repeat", {"batch": 2}), kind)())
    next(iterator)
    assert any(thread.name == "pipe" for thread in set(threading.enumerate()) - before)
    del iterator
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "pipe"]


@pytest.mark.parametrize("kind", ["loader", "dataset"])
def test_ctrl_c_ends_a_wait_for_a_step_that_never_returns(project, kind):
    project.write("steps.py", "import time\ndef stuck(x):\n    print(flush=True)\n    time.sleep(600)\n")
    project.spec(
        numbers(1), {"map": {"function": "steps:stuck", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}}
    )
    code = f"import pipeline_cli\nfor _ in pipeline_cli.load().{kind}(): pass"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_a_program_ends_while_tensorflow_reads_ahead(project):
    # The prefetching thread waits for the last record, and asks for the GIL once Python's shutdown has begun.
    project.write("steps.py", "import time\ndef slow(x):\n    time.sleep(600 * int(x))\n    return x\n")
    step = {"function": "steps:slow", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}
    project.spec(inline(x=[0, 0, 0, 0, 1]), {"map": step})
    code = """import sys, time, pipeline_cli
iterator = iter(pipeline_cli.load().dataset().map(lambda record: record))
next(iterator)
time.sleep(0.2)
sys.exit(3)"""
    assert subprocess.run([sys.executable, "-c", code], timeout=90).returncode == 3


def test_built_in_steps_and_commands_that_only_read_import_no_tensorflow(project):
    project.spec(project.photos(), *SMALL, "random_rotate", {"normalize": "image"}, train={"target": "label"})
    code = """import sys, pipeline_cli
from pipeline_cli.cli import app
sys.modules["tensorflow"] = sys.modules["keras"] = None
assert len(list(pipeline_cli.load().loader(supervised=True))) == 1
app(["inspect"])"""
    assert "float32" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_jax_is_not_given_a_number_that_it_would_change(project):
    project.spec(inline(id=[1, 2**40], word=["a", "b"]))
    code = """import jax, pipeline_cli
elements = iter(pipeline_cli.load().loader(framework="jax", device=jax.devices()[0]))
first = next(elements)
print(type(first["id"]).__module__, first["word"])
next(elements)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.startswith("jax") and done.stdout.endswith("b'a'\n")
    assert "'id' has a value that JAX's int32 cannot hold" in done.stderr


def test_batches_that_are_copied_ahead_keep_their_order_and_the_place(project):
    pipeline = project.load(inline(x=list(range(9)), word=list("abcdefghi")), "shuffle", {"batch": 2})
    expected = [batch["x"].tolist() for batch in pipeline.loader()]
    first, second = (pipeline.loader(framework="torch", device="cpu") for _ in range(2))
    head = [batch["x"].tolist() for batch in itertools.islice(first, 2)]
    second.load_state_dict(first.state_dict())
    assert head + [batch["x"].tolist() for batch in second] == expected
    batch = next(iter(pipeline.loader(framework="torch", device="meta")))
    assert batch["x"].is_meta and batch["word"].dtype == object
    with pytest.raises(ValueError, match="needs the framework"):
        pipeline.loader(device="cpu")
    with pytest.raises(ValueError, match="cannot use the device 'gpu'"):
        pipeline.loader(framework="torch", device="gpu")


def test_a_bad_record_comes_after_the_batches_before_it_on_a_device(project):
    project.photos(4, (4, 4))
    project.write("photos/b/3.png", b"junk")
    batches = iter(project.load(PHOTOS, "decode", {"batch": 1}).loader(framework="torch", device="cpu"))
    assert len(list(itertools.islice(batches, 3))) == 3
    with pytest.raises(PipeError, match=r"3\.png"):
        next(batches)
