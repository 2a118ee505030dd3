"""Folders among the class folders that are no classes."""

import functools

import numpy as np
import pytest
from harness import ROOT

import pipeline_cli
from pipeline_cli.sources.base import registered_sources
from pipeline_cli.sources.class_folders import ClassFolders

KINDS = [name for name, source in registered_sources.by_name.items() if issubclass(source, ClassFolders)]


@functools.cache
def example_file(kind):
    """The suffix and the content of a file that the source reads: one of the sample data, or else some text."""
    files = sorted((ROOT / "sample_data").glob("*/*/*.*"))
    file = next((file for file in files if registered_sources.by_name[kind].file_format.has_suffix(str(file))), None)
    return (file.suffix, file.read_bytes()) if file else (".txt", "some words, and some more words")


def fill(project, *folders, kind="image_folder", path="data"):
    suffix, content = example_file(kind)
    for folder in folders:
        project.write(f"data/{folder}/1{suffix}", content)
    return {"type": kind, "path": path}


def labels(pipeline, split="train"):
    return sorted(
        {label.decode() for it in pipeline.loader(split) for label in np.ravel(np.array(it["label"], object))}
    )


def warnings(project):
    return [(it["code"], it["message"]) for it in project.json("validate")["diagnostics"]]


@pytest.mark.parametrize("kind", KINDS)
def test_unlabelled_data_is_no_class(project, kind):
    source = fill(project, "neg", "pos", "unsup", kind=kind)
    assert labels(project.load(source)) == ["neg", "pos"]
    assert warnings(project) == [
        ("doubtful-class", "the folder 'unsup' is left out, since its name says that its files have no labels")
    ]
    assert "'unsup' is left out" in project.pipe("init", "data", "--output", "first.yaml").stderr
    assert "doubtful-class" in project.codes("first.yaml")


@pytest.mark.parametrize("folder", ["Unlabeled", "unlabelled_images", "no_label", "test", "test1", "val/cat"])
def test_other_folders_that_are_no_class(project, folder):
    source = fill(project, "cat", "dog", folder)
    name = folder.partition("/")[0]
    assert labels(project.load(source)) == ["cat", "dog"]
    assert project.json("audit", project.spec(source | {"path": "data"}))["left_out"] == [f"data/{folder}/1.png"]
    for options in ({"classes": ["cat", "dog", name]}, {"pool_splits": True}):
        assert name in labels(project.load(source | options))
        assert warnings(project) == []


def test_a_copy_of_the_data_set_inside_itself_is_no_class(project):
    assert labels(project.load(fill(project, "cat", "dog", "pets/cat", "pets/dog"))) == ["cat", "dog"]
    assert "holds the class folders again" in warnings(project)[0][1]


@pytest.mark.parametrize(
    ("folders", "is_doubted"),
    [
        (["car", "plane", "train"], False),
        (["expired", "forged", "valid"], False),
        (["bullet_train", "other", "test_tube", "unknown"], False),
        (["1/1", "1/2", "1/3", "2/1", "2/3", "3/1", "3/2"], False),
        (["control", "test"], True),
        (["cat", "dog", "thumbnails"], True),
    ],
)
def test_classes_with_such_names_stay(project, folders, is_doubted):
    classes = sorted({folder.partition("/")[0] for folder in folders})
    assert labels(project.load(fill(project, *folders))) == classes
    assert project.codes() == ["doubtful-class"] * is_doubted
    project.pipe("init", "data", "--output", "first.yaml")
    assert labels(pipeline_cli.load("first.yaml")) == classes


def test_a_class_that_only_some_splits_have_is_named(project):
    folders = [f"{split}/{name}" for split in ("train", "test") for name in ("go", "test")]
    source = fill(project, *folders, "train/extra", "test/new", path={"train": "data/train", "test": "data/test"})
    assert labels(project.load(source)) == ["extra", "go", "test"]
    assert warnings(project) == [
        ("class-absent", "only train has the class folder 'extra'"),
        ("class-absent", "train lacks the class folder 'new'"),
    ]


@pytest.mark.parametrize("test", ["test", "test/unknown"])
def test_init_says_which_folders_it_leaves_out(project, test):
    fill(project, "train/cat", "train/dog", "train/extra", "val/cat", "val/dog", test, "unlabeled")
    said = project.pipe("init", "data").stderr
    assert "Left out data/test, data/unlabeled" in said and "only train has the class folder 'extra'" in said
    assert pipeline_cli.load().splits == ("train", "validation")


@pytest.mark.parametrize("kind", KINDS)
def test_splits_are_not_taken_for_classes(project, kind):
    source = fill(project, "train/cat", "train/dog", "val/cat", "val/dog", kind=kind)
    fault = project.fault(source)
    assert fault.code == "pooled-splits" and "path: {train: data/train, validation: data/val}" in fault.hint
    assert labels(project.load(source | {"pool_splits": True})) == ["train", "val"]
