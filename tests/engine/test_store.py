import copy
import errno
import gc
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf
from harness import CSV, HOLD_OUT, PHOTOS, column, noise, numbers, rows
from PIL import Image

from pipeline_cli.engine.spilling import Spill
from pipeline_cli.io.store import entries, fingerprints, mapping, records
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.sources import base
from pipeline_cli.steps.formats import base as formats

STEPS = ["decode", {"resize": 8}, "shuffle", {"batch": 4}]
MEAN = {"function": "steps:mean", "numpy": True, "inputs": "image", "outputs": {"mean": "float32"}}


def matches_the_unoptimized_plan(pipeline):
    fast, plain = pipeline.dataset(), pipeline.dataset(optimize=False)
    for _ in range(2):
        np.testing.assert_equal(rows(fast), rows(plain))
    return True


def entry_folders(project):
    return sorted(project.store.iterdir())


def test_a_derived_dataset_outlives_the_pipeline_and_the_dataset_that_it_came_from(project):
    expected = rows(project.load(project.photos(), *STEPS).dataset(epoch=0))
    derived = project.load(PHOTOS, *STEPS).dataset(epoch=0).prefetch(1)
    gc.collect()
    np.testing.assert_equal(rows(derived), expected)


def test_a_later_run_decodes_nothing_and_says_nothing(project, monkeypatch):
    project.spec(project.photos(), *STEPS)
    assert project.pipe("run").stderr.count(str(project.store)) == 1
    expected = rows(project.load(PHOTOS, *STEPS).dataset(optimize=False))
    monkeypatch.setattr(formats, "bytes_of", None)
    assert project.pipe("run").stderr == ""
    np.testing.assert_equal(rows(project.load(PHOTOS, *STEPS).dataset()), expected)


@pytest.mark.parametrize("steps", [STEPS, ["decode"], [*STEPS, {"cache": "disk"}], [{"shuffle": 3}, "decode", "cache"]])
def test_an_edit_is_noticed_even_if_size_and_time_are_kept(project, steps):
    path = project.image("photos/a/0.bmp", noise(8, 8, seed=1))
    assert matches_the_unoptimized_plan(project.load(PHOTOS, *steps))
    before, status = column(project.load(PHOTOS, *steps).dataset(), "image"), path.stat()
    project.image("photos/a/0.bmp", noise(8, 8, seed=2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert column(project.load(PHOTOS, *steps).dataset(), "image") != before


@pytest.mark.parametrize("later", [[{"map": MEAN}], ["random_flip", {"batch": 2}]], ids=["function", "batch"])
@pytest.mark.parametrize("kind", ["tile", "mix"])
def test_a_disk_cache_notices_changes_before_a_tile_or_in_a_part(project, kind, later):
    def pixels(value, scale):
        project.image("photos/a/0.bmp", np.full((8, 8, 3), value, np.uint8))
        source, first = {**PHOTOS, "path": {"test": "photos"}}, ["decode", {"resize": 8}, {"rescale": {"scale": scale}}]
        if kind == "mix":
            source, first = {"type": "mix", "parts": {"a": {"source": source, "transforms": first}}}, []
        steps = [*first, *([{"tile": 4}] if first else []), *later, {"cache": "disk"}]
        elements = project.load(source, *steps).loader("test")
        return {float(it) for element in elements for it in np.ravel(element.get("mean", element["image"]))}

    project.write("steps.py", "def mean(image):\n    return image.mean()\n")
    assert [pixels(10, 1), pixels(20, 1), pixels(20, 2)] == [{10}, {20}, {40}]


def test_a_disk_cache_names_the_bad_images_of_its_tiles_in_a_later_run(project):
    project.photos(2, (20, 20))
    cut = project.image("photos/b/1.png", noise(20, 20))
    cut.write_bytes(cut.read_bytes()[:200])
    for _ in range(2):
        steps = ["decode", {"tile": 10}, {"batch": 2}, {"cache": "disk"}]
        pipeline = project.load(PHOTOS, *steps, on_error="skip", max_errors=1)
        assert len(list(pipeline.loader())) == 2
        assert [found.file for _, found in pipeline._engine.log.skipped.values()] == [str(cut)]


def test_a_failed_read_is_not_taken_for_a_full_disk_by_a_cache(project, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "the source's disk has failed")

    loader = project.load(numbers(4), {"batch": 2}, {"cache": "disk"}).loader()
    monkeypatch.setattr(Dense, "take", fail)
    with pytest.raises(OSError, match="source's disk"):
        list(loader)


def test_an_entry_that_fails_leaves_nothing_while_its_error_is_held(project):
    def fill(draft):
        draft.append("values", np.arange(9))
        raise KeyError

    with pytest.raises(KeyError) as held:
        Store.from_environment().remember("0" * 32, "a table", fill)
    assert held.traceback and not entry_folders(project)


def test_forked_processes_do_not_spill_over_each_other(monkeypatch):
    parent = Spill()
    parent.put(np.zeros(4))
    child, own = copy.copy(parent), parent.put(np.ones(4))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert (child.put(np.full(4, 2.0)).tolist(), own.tolist()) == ([2] * 4, [1] * 4)


def test_a_cache_that_is_left_unfinished_stores_nothing(project):
    steps = ["decode", "random_flip", {"batch": 2}, {"cache": "disk"}]
    dataset = project.load(project.photos(60, (4, 4)), *steps).dataset(optimize=False)
    next(iter(dataset))
    assert project.json("cache")["entries"] == []
    assert len(rows(dataset)) == len(rows(dataset)) == 30
    assert len(project.json("cache")["entries"]) == 1


def test_each_file_is_decoded_once_whatever_the_slices_and_splits(project, opened):
    project.photos(40)
    steps = ["decode", {"resize": 8}, {"filter": "mean(image) > 127"}]
    for options in ([{"take": 9}], ["shuffle", {"shard": 2}], []):
        pipeline = project.load(PHOTOS, *options, *steps, split=HOLD_OUT)
        found = [list(pipeline.loader(split)) for split in pipeline.splits]
    assert len(opened) == len(set(opened)) == 40
    assert 0 < sum(map(len, found)) < 40
    assert matches_the_unoptimized_plan(project.load(PHOTOS, *steps))


def test_only_an_edited_file_is_decoded_again(project, opened):
    source = {"type": "manifest", "path": str(project.write("list.csv", "path\n0.png\n1.png\n2.png\n"))}
    for number in range(3):
        project.image(f"{number}.png", noise(8, 8, seed=number))
    list(project.load(source, "decode", {"batch": 3}).loader())
    project.image("1.png", noise(8, 8, seed=7))
    [batch] = project.load(source, "decode", {"batch": 3}).loader()
    np.testing.assert_equal(batch["image"], [noise(8, 8, seed=seed) for seed in (0, 7, 2)])
    assert [os.path.basename(path) for path in opened[3:]] == ["1.png"]


def test_a_costly_write_is_spread_over_passes(project, monkeypatch, opened):
    # Among several threads, a record's turn can slip to the next pass.
    monkeypatch.setenv("PIPE_THREADS", "1")
    monkeypatch.setattr(sys.modules["pipeline_cli.compiler.passes.store_prefix"], "_FEW_BYTES", 0)
    for number in range(24):
        project.image(f"photos/a/{number}.jpg", Image.new("RGB", (200, 150), (10 * number, 0, 0)))
    pipeline = project.load(PHOTOS, "decode", {"random_crop": 8}, "shuffle", {"batch": 5})
    assert "over 4 passes" in " ".join(project.json("explain")["rewrites"])
    loader, decoded, found = pipeline.loader(), [], []
    for _ in range(5):
        opened.clear()
        found.append(list(loader))
        decoded.append(len(opened))
    assert decoded == [24, 18, 12, 6, 0]
    np.testing.assert_equal(found, [rows(pipeline.dataset(epoch=epoch, optimize=False)) for epoch in range(5)])


@pytest.mark.parametrize(
    ("steps", "is_stored"), [([{"random_resized_crop": 64}], False), ([{"resize": 64}], True), (["cache"], True)]
)
def test_large_photos_are_stored_only_when_shrunk_or_asked_for(project, steps, is_stored):
    first = project.image("photos/a/0.jpg", Image.new("RGB", (3000, 2000)))
    for number in range(1, 8):
        os.link(first, first.with_stem(str(number)))
    project.spec(PHOTOS, "decode", *steps)
    assert (project.json("explain")["store_bytes"] > 0) == is_stored


def test_a_store_that_is_cleared_during_a_run_is_filled_again(project):
    loader = project.load(project.photos(40), *STEPS).loader(epoch=0)
    expected, batches = list(loader), iter(loader)
    head = next(batches)
    project.pipe("cache", "clear")
    assert matches_the_unoptimized_plan(project.load(PHOTOS, *STEPS, seed=5))
    np.testing.assert_equal([[head, *batches], list(loader)], [expected] * 2)


@pytest.mark.parametrize("damaged", range(3))
@pytest.mark.parametrize("share", [0.37, 0.5])
def test_a_cut_file_is_rebuilt(project, opened, damaged, share):
    assert matches_the_unoptimized_plan(project.load(project.photos(), *STEPS))
    [folder] = entry_folders(project)
    path = sorted(folder.iterdir())[damaged]
    os.truncate(path, int(path.stat().st_size * share))
    for _ in range(2):
        assert matches_the_unoptimized_plan(project.load(PHOTOS, *STEPS))
    opened.clear()
    assert list(project.load(PHOTOS, *STEPS).loader()) and not opened


def spoil(path):
    """Changes one byte in the middle, and keeps the size and the time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("kind", ["table", "images", "cache"])
def test_a_changed_byte_in_any_file_is_never_served(project, kind):
    project.write("a.csv", "x,word\n" + "".join(f"{n},w{n}\n" for n in range(50)))
    project.photos()
    plan = {"table": [CSV], "images": [PHOTOS, *STEPS], "cache": [PHOTOS, *STEPS, {"cache": "disk"}]}[kind]
    expected = rows(project.load(*plan).dataset())
    files = [path for path in project.store.rglob("*") if path.is_file() and path.stat().st_size]
    assert files
    for path in files:
        if path.exists():
            spoil(path)
        np.testing.assert_equal(rows(project.load(*plan).dataset()), expected)


def test_a_large_column_is_checked_where_it_is_read(project, monkeypatch):
    monkeypatch.setattr(entries, "LARGEST_CHECKED_AT_ONCE", 2**20)
    project.write("a.csv", "x\n" + "".join(f"{n}\n" for n in range(400_000)))
    project.load(CSV)
    spoil(entry_folders(project)[0] / "1.bin")
    assert project.columns(CSV, {"take": 3}) == {"x": [0, 1, 2]}
    project.spec(CSV, {"skip": 199_999}, {"take": 2})
    assert "damaged-store" in project.refusal("run")
    assert project.columns(CSV, {"skip": 199_999}, {"take": 2}) == {"x": [199_999, 200_000]}


def test_a_table_that_is_replaced_while_it_is_read_is_named_and_not_stored(project, monkeypatch):
    path, assemble = project.write("a.csv", "x\n1\n"), base.assemble
    monkeypatch.setattr(base, "assemble", lambda *given: path.write_text("x\n22\n") and assemble(*given))
    fault = project.fault(CSV)
    assert (fault.code, fault.file, project.json("cache")["entries"]) == ("changed-file", str(path), [])


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(("width", "length"), [(1000, 300), (1000, 1), (20, 9000), (20, 1)])
def test_an_array_that_is_written_again_stops_the_run_with_its_name(project, monkeypatch, is_mapped, width, length):
    monkeypatch.setattr(mapping, "_MOST_BYTES_HELD", 0 if is_mapped else 2**30)
    array = np.arange(300_000 if width == 1000 else 180_000, dtype=np.int32).reshape(-1, width)
    np.save(project.root / "x.npy", array)
    dataset = project.load({"type": "numpy", "path": "x.npy"}, {"batch": 100}).dataset()
    np.testing.assert_equal(np.concatenate([batch["x"] for batch in rows(dataset)]), array)
    np.save(project.root / "x.npy", -array[:length])
    with pytest.raises(tf.errors.OpError, match=r"x\.npy: this file changed"):
        rows(dataset)


def test_arrays_with_any_names_and_any_number_of_fields(project):
    for names in (["größe", "温度"], [f"sensor_reading_{n}" for n in range(4000)]):
        array = np.arange(2 * len(names), dtype="<i4").view([(name, "<i4") for name in names])
        with warnings.catch_warnings(action="ignore"):
            np.save(project.root / "x.npy", array)
        found = project.columns({"type": "numpy", "path": "x.npy"}, {"select": names[-1]})
        assert found == {names[-1]: array[names[-1]].tolist()}


def test_another_version_is_rebuilt(project, monkeypatch):
    store = Store.from_environment()
    store.remember("0" * 32, "test", lambda draft: {"made": 1})
    monkeypatch.setattr(entries, "FORMAT_VERSION", entries.FORMAT_VERSION + 1)
    assert store.remember("0" * 32, "test", lambda draft: {"made": 2}).facts == {"made": 2}


@pytest.mark.parametrize("library", ["pillow", "pillow-heif", "simplejpeg", "opencv-python-headless"])
def test_another_version_of_a_decoder_decodes_again(project, monkeypatch, library):
    project.spec(project.photos(), *STEPS)
    assert ["Storing" in project.pipe("run").stderr for _ in range(2)] == [True, False]
    version = fingerprints._version
    monkeypatch.setattr(fingerprints, "_version", lambda name: "99" if name == library else version(name))
    assert "Storing" in project.pipe("run").stderr


def test_a_function_that_comes_to_give_another_type_is_run_again(project, monkeypatch):
    code = "import os\nimport tensorflow as tf\n\ndef half(record):\n"
    project.write("steps.py", code + "    return {'image': tf.cast(record['image'] / 2, os.environ['KIND'])}\n")
    project.image("photos/a/1.png", np.full((1, 1, 3), 5, np.uint8))
    for kind, expected in {"uint8": 2, "float32": 2.5}.items():
        monkeypatch.setenv("KIND", kind)
        found = project.columns(PHOTOS, "decode", {"map": {"function": "steps:half", "pure": True}})
        assert found["image"] == [expected] * 3


def test_two_runs_at_once_agree(project):
    first, second = project.load(project.photos(), *STEPS), project.load(PHOTOS, *STEPS)
    pairs = list(zip(first.dataset().as_numpy_iterator(), second.dataset().as_numpy_iterator(), strict=True))
    np.testing.assert_equal(*zip(*pairs, strict=True))
    assert matches_the_unoptimized_plan(project.load(PHOTOS, *STEPS))


def test_a_killed_writers_draft_is_swept_and_a_live_one_is_not(project):
    code = "import os; from pipeline_cli.io.store.store import Store\n"
    code += "draft = Store.from_environment().draft('a' * 32, ''); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
    [dead] = entry_folders(project)
    live = Store.from_environment().draft("b" * 32, "live")
    assert not dead.exists()
    project.pipe("cache", "clear")
    assert live.commit({"whole": True}).facts == {"whole": True}


@pytest.mark.parametrize("trouble", ["full", "unwritable", "small", "off"])
def test_a_store_that_cannot_be_written_changes_nothing(project, monkeypatch, trouble):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "full":
        monkeypatch.setattr(entries.DiskDraft, "append", full)
        monkeypatch.setattr(records, "_appended", full)
    elif trouble == "unwritable":
        monkeypatch.setenv("PIPE_CACHE_DIR", str(project.write("file", "") / "cache"))
    else:
        monkeypatch.setenv("PIPE_CACHE_SIZE", "10B" if trouble == "small" else "0")
    project.write("a.csv", "x\n1\n2\n")
    assert project.columns(CSV) == {"x": [1, 2]}
    assert matches_the_unoptimized_plan(project.load(project.photos(), *STEPS, {"cache": "disk"}))
    assert matches_the_unoptimized_plan(project.load(PHOTOS, *STEPS))
    assert not [path for path in project.store.rglob("*.bin") if path.stat().st_size]


def test_the_least_recently_used_entry_is_evicted(project, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_SIZE", "2500B")
    store = Store.from_environment()
    for age, name in enumerate("abac"):
        store.remember(name * 32, name, lambda draft: draft.append("x", np.zeros(1000, np.uint8)) or {})
        os.utime(store.root / (name * 32), (age, age))
    assert sorted(holding.label for holding in store.entries()) == ["a", "c"]


def test_clearing_touches_only_what_the_store_wrote(project):
    project.write("a.csv", "x\n1\n")
    project.load(CSV)
    [folder] = entry_folders(project)
    kept = [folder / "notes.txt", project.store / "0.bin", project.store.parent / "entry.json"]
    for path in kept:
        path.write_text("mine")
    assert "a.csv" in project.pipe("cache").stdout
    project.pipe("cache", "clear")
    assert sorted(path for path in project.store.parent.rglob("*") if path.is_file()) == sorted(kept)
