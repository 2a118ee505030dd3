import hashlib
import shutil
import unicodedata

import pytest
import xxhash
import yaml
from harness import CSV, PHOTOS, column, inline, noise, zipped

import pipeline_cli

KEYED = {"train": 0.6, "validation": 0.2, "test": 0.2, "key": "id"}


def splits_of(pipeline, field="id"):
    return {value: split for split in pipeline.splits for value in column(pipeline.dataset(split), field)}


def by_hand(key, seed=0):
    """The released hash, in plain integers."""
    number = key if isinstance(key, int) else xxhash.xxh3_64_intdigest(key.encode())
    bits = (number * 0x9E3779B97F4A7C15 + int(hashlib.sha256(f'[{seed}, "key"]'.encode()).hexdigest()[:15], 16)) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> shift) * factor % 2**64
    if bits < 0.6 * 2**64:
        return "train"
    return "validation" if bits < 0.8 * 2**64 else "test"


@pytest.mark.parametrize("ids", [list(range(-20, 200)), [f"é{n}" for n in range(200)]], ids=["numbers", "text"])
def test_a_split_is_a_function_of_the_key_and_the_seed_alone(project, ids):
    source = inline(id=ids, y=[n % 3 for n in range(len(ids))])
    pipeline = project.load(source, split={**KEYED, "stratify": "y"}, seed=3)
    assert splits_of(pipeline) == {key: by_hand(key, 3) for key in ids}


@pytest.mark.parametrize("odd", ["A12", "0.5"])
def test_keys_keep_their_splits_when_the_column_changes_its_type(project, odd):
    project.write("t.csv", "id,n\n" + "".join(f"{n},{n}\n" for n in range(60)) + f"{odd},-1\n")
    found = splits_of(project.load(CSV, split=KEYED), "n")
    assert found == {n: by_hand(n) for n in range(60)} | {-1: by_hand(odd)}


def test_accents_in_either_form_are_one_key(project):
    ids = [unicodedata.normalize("NFD", f"é{n}") for n in range(30)]
    found = splits_of(project.load(inline(id=ids, n=list(range(30))), split=KEYED), "n")
    assert found == {n: by_hand(f"é{n}") for n in range(30)}


def test_a_group_goes_by_its_own_value(project):
    source = inline(id=list(range(90)), shop=[f"s{n % 30}" for n in range(90)])
    assert splits_of(project.load(source, split={**KEYED, "group": "shop"})) == {
        n: by_hand(f"s{n % 30}") for n in range(90)
    }


@pytest.mark.parametrize(
    "source",
    [
        PHOTOS,
        {"type": "image_folder", "path": "far/away"},
        {"type": "image_folder", "path": "photos.zip"},
        {"type": "files", "path": "photos/*/*.png"},
        {"type": "manifest", "path": "list.csv", "root": "far/away"},
    ],
)
def test_a_path_counts_from_its_source(project, source):
    names = [f"{'ab'[n % 2]}/{n}.png" for n in range(30)]
    project.photos(30)
    shutil.copytree(project.root / "photos", project.root / "far/away")
    project.write("photos.zip", zipped({name: (project.root / "photos" / name).read_bytes() for name in names}))
    project.write("list.csv", "\n".join(["path", *names]))
    found = splits_of(project.load(source, split={**KEYED, "key": "path"}), "path")
    assert {"/".join(path.split("/")[-2:]): it for path, it in found.items()} == {it: by_hand(it) for it in names}


def test_a_missing_key_is_named_and_order_by_excludes_one(project):
    project.write("t.csv", "id,x\na,1\n,2\n")
    fault = project.fault(CSV, split=KEYED)
    assert (fault.line, "split.key" in fault.message) == (3, True)
    assert "cannot go with" in project.fault(CSV, split={**KEYED, "order_by": "x"}).message


def test_the_key_is_no_feature(project):
    source = inline(id=[n // 2 for n in range(40)], x=[n % 3 for n in range(40)], y=["ab"[n % 2] for n in range(40)])
    features, _ = next(iter(project.load(source, split=KEYED, train={"target": "y"}).loader(supervised=True)))
    assert list(features) == ["x"]


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [("order_id", "o{n}", "order_id"), ("Id", "{n}", "Id"), ("index", "{n}", None), ("shop_id", "{third}", None)],
)
def test_init_keys_a_table_by_an_id_that_lasts(project, name, value, key):
    rows = (f"{value.format(n=n, third=n // 3)},{n % 7},{'ab'[n % 2]}\n" for n in range(6000))
    project.pipe("init", project.write("t.csv", f"{name},x,label\n" + "".join(rows)))
    assert yaml.safe_load((project.root / "pipe.yaml").read_text())["split"].get("key") == key


def test_init_keys_files_unless_train_would_lack_a_class(project):
    for label in "ab":
        names = [f"{label}/{n}.png" for n in range(99)]
        trained, held_out = ([name for name in names if by_hand(name) == split] for split in ("train", "test"))
        for seed, name in enumerate(trained[:48] + held_out[:12]):
            project.image(f"photos/{name}", noise(8, 8, seed=seed + ord(label) * 100))
    project.pipe("init", "photos", "--output", "a.yaml")
    unlucky = next(name for name in (f"rare/{n}.png" for n in range(99)) if by_hand(name) == "test")
    project.image(f"photos/{unlucky}")
    project.pipe("init", "photos", "--output", "b.yaml")
    keys = [yaml.safe_load((project.root / name).read_text())["split"].get("key") for name in ("a.yaml", "b.yaml")]
    assert keys == ["path", None] and "rare" in pipeline_cli.load("b.yaml").classes()
