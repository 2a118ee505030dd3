"""A scratch project that writes specs and calls the CLI, and the check that every source and step goes through."""

import csv
import io
import itertools
import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from typer.testing import CliRunner

import pipeline_cli
from pipeline_cli.cli import app
from pipeline_cli.compiler.spec.loading import to_yaml

ROOT = Path(__file__).parents[1]
FIXTURES = Path(__file__).parent / "fixtures"
# The folders for sound and video may be deleted whole, and their examples and their pages then cannot work.
ABSENT = tuple(name for name in ("audio", "video") if not (ROOT / "pipeline_cli/modalities" / name).exists())
CONFIGS = sorted(path for path in ROOT.glob("configs/*.yaml") if path.stem not in ABSENT)
PIPE = [sys.executable, "-m", "pipeline_cli"]
PENGUINS = {"type": "csv", "path": str(ROOT / "sample_data/penguins/penguins.csv")}
SHAPES = {"type": "image_folder", "path": str(ROOT / "sample_data/shapes")}
WHISTLES = {"type": "audio_folder", "path": str(ROOT / "sample_data/whistles")}
FEW_WHISTLES = {"type": "files", "path": str(ROOT / "sample_data/whistles/*/?.wav")}
REVIEWS = {"type": "csv", "path": str(ROOT / "sample_data/reviews/reviews.csv")}
SALES = {"type": "csv", "path": str(ROOT / "sample_data/shops/sales.csv"), "columns": {"day": "date"}}
BOARDS = ROOT / "sample_data/boards"
CSV = {"type": "csv", "path": "*.csv"}
PHOTOS = {"type": "image_folder", "path": "photos"}
MASKED = {"type": "files", "path": "images", "beside": {"mask": "../masks/{stem}.png"}}
MASK = {"decode": {"format": "mask", "field": "mask"}}
GEOMETRY = [
    {"resize": [50, 90]},
    {"resize": {"size": 40, "fit": "pad"}},
    {"resize": {"size": 40, "fit": "crop"}},
    {"center_crop": 30},
    {"random_crop": 30},
    {"random_resized_crop": 40},
    {"random_flip": "both"},
    {"random_rotate": {"degrees": 90, "fill": "constant"}},
    {"rand_augment": {"magnitude": 20, "count": 3, "operations": ["rotate", "shear_x", "shear_y", "translate_x"]}},
]
HOLD_OUT = {"train": 0.75, "validation": 0.25}
_ENDLESS_SAMPLE = 30


def inline(**fields):
    return {"type": "inline", "fields": fields}


def numbers(count):
    return inline(x=list(range(count)))


def rows(dataset):
    return list(dataset.as_numpy_iterator())


def column(dataset, field):
    """The field's values in order, through any batches."""
    values = [value for row in rows(dataset) for value in np.ravel(np.array(row[field], object)).tolist()]
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(run):
    import keras

    return keras.models.load_model(f"{run}/model.keras").get_weights()


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def encoded(image, format="PNG"):
    Image.fromarray(image).save(file := io.BytesIO(), format)
    return file.getvalue()


def tarred(members, compression=""):
    """Each member is bytes, or a TarInfo of its own."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in members.items():
            info, content = (content, b"") if isinstance(content, tarfile.TarInfo) else (tarfile.TarInfo(), content)
            info.name, info.size = name, len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def check(pipeline, split="train", epochs=2):
    """Holds the inferred schema and count to real iteration, and the optimised plan to the written one."""
    fast, plain = pipeline.dataset(split), pipeline.dataset(split, optimize=False)
    flow, count = pipeline._engine.plan(split).result, pipeline.count(split)
    inferred = {name: (info.dtype, flow.shape_of(name)) for name, info in flow.schema.fields.items()}
    for dataset in (fast, plain):
        assert {name: (spec.dtype.name, tuple(spec.shape)) for name, spec in dataset.element_spec.items()} == inferred
    first = None
    for _ in range(epochs):
        got, expected = (
            list(itertools.islice(dataset.as_numpy_iterator(), _ENDLESS_SAMPLE if count.infinite else None))
            for dataset in (fast, plain)
        )
        np.testing.assert_equal(got, expected)
        if not count.infinite:
            assert len(got) == count.elements if count.exact else len(got) <= count.elements
        if count.exact:
            assert int(fast.cardinality()) == (-1 if count.infinite else count.elements)
        for element, (name, (_, shape)) in itertools.product(got, inferred.items()):
            assert all(size in (None, real) for size, real in zip(shape, np.shape(element[name]), strict=True))
        first = got if first is None else first
    return first


class Project:
    def __init__(self, root):
        self.root = root
        self.store = root.parent / "cache/store"

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def fixture(self, name):
        shutil.copytree(FIXTURES / name, self.root, dirs_exist_ok=True)

    def image(self, name, image=None, **options):
        image = noise(8, 12) if image is None else image
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(self.write(name, b""), **options)
        return self.root / name

    def sound(self, name, samples, rate=8000, **options):
        soundfile.write(self.write(name, b""), samples, rate, **options)
        return self.root / name

    def photos(self, count=6, size=None):
        for number in range(count):
            self.image(f"photos/{'ab'[number % 2]}/{number}.png", noise(*(size or (10 + number, 14)), seed=number))
        return PHOTOS

    def spec(self, source, *transforms, file="pipe.yaml", **rest):
        return self.write(file, to_yaml({"source": source, "transforms": list(transforms), **rest}))

    def load(self, *args, **rest):
        return pipeline_cli.load(self.spec(*args, **rest))

    def records(self, *args, **rest):
        return check(self.load(*args, **rest))

    def columns(self, *args, **rest):
        """Each field's values, as Python objects."""
        dataset = self.load(*args, **rest).dataset()
        return {name: column(dataset, name) for name in dataset.element_spec}

    def fault(self, *args, **rest):
        """The first diagnostic that loading the spec raises."""
        with pytest.raises(pipeline_cli.PipeError) as raised:
            self.load(*args, **rest)
        return raised.value.diagnostics[0]

    def pipe(self, *args, status=0):
        result = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *args, status=0):
        return json.loads(self.pipe(*args, "--format", "json", status=status).stdout, parse_constant=pytest.fail)

    def refusal(self, *args):
        return self.pipe(*args, status=1).output

    def codes(self, *args):
        result = CliRunner().invoke(app, ["validate", *args, "--format", "json"], catch_exceptions=False)
        return [found["code"] for found in json.loads(result.stdout)["diagnostics"]]


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "my data [1]"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("PIPE_CONFIG", "PIPE_CACHE_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return Project(root)
