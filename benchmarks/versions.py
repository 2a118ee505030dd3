"""The lock, near-duplicates and suspect labels.

python benchmarks/versions.py lock
python benchmarks/versions.py copies FOLDER...   # images, at any depth
python benchmarks/versions.py labels FOLDER      # class folders of images
"""

import csv
import functools
import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import empty_store, in_turns, scratch_folder, seconds, spread

from pipeline_cli.compiler.spec.loading import to_yaml
from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import Look, closest_copies, look_of
from pipeline_cli.modalities.image.suffixes import has_image_suffix

FILES, FLIPPED_SHARE = 200_000, 0.05
random = np.random.default_rng(0)


def pipe(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pipeline_cli", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def images_in(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).absolute().rglob("*") if has_image_suffix(str(path)))


def lock(folder: Path) -> None:
    for number in range(FILES):
        (file := folder / f"photos/{number % 100}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(random.bytes(4096))
    split = {"train": 0.9, "test": 0.1, "key": "path"}
    (spec := folder / "pipe.yaml").write_text(
        to_yaml({"source": {"type": "image_folder", "path": "photos"}, "split": split})
    )

    def first_lock() -> float:
        empty_store()
        (folder / "pipe.lock").unlink(missing_ok=True)
        return pipe("lock", spec)

    timers = {
        "first lock": first_lock,
        "validate --locked": functools.partial(pipe, "validate", "--locked", spec),
        "validate": functools.partial(pipe, "validate", spec),
    }
    for name, times in in_turns(timers).items():
        print(f"{FILES:,} files, {name}: {spread(times, '.1f')} s")
    print(f"The lock has {(folder / 'pipe.lock').stat().st_size:,} bytes")


def copies(folders: list[str]) -> None:
    def degraded(image: Image.Image) -> Image.Image:
        image.resize((image.width // 2, image.height // 2)).save(file := io.BytesIO(), "JPEG", quality=60)
        return Image.open(file)

    def looks(images: list[Image.Image]) -> list[Look]:
        return [look for image in images if (look := look_of(np.asarray(image)))]

    for folder in folders:
        images = [Image.open(path).convert("RGB") for path in images_in(folder)]
        known = looks([images[index] for index in random.permutation(len(images))])
        held, found = len(known) // 5, len(closest_copies(looks(list(map(degraded, images))), known))
        alarms = len(closest_copies(known[:held], known[held:]))
        print(f"{folder}: {found:,} of {len(images):,} copies found; {alarms} alarms for {held} held-out images")
    # Variations of one picture, whose hashes are all close, are the hard case.
    base = random.normal(128, 30, (8, 8))
    for count in (FILES // 4, FILES):
        fields = (Image.fromarray(np.uint8(np.clip(base + random.normal(0, 15, (8, 8)), 0, 255))) for _ in range(count))
        alike = looks([field.resize((32, 32)) for field in fields])
        search = functools.partial(seconds, closest_copies, alike[: count // 5], alike[count // 5 :])
        print(f"{count:,} alike images are searched in {spread(in_turns({'search': search})['search'], '.1f')} s")


def labels(folder: Path, photos: str) -> None:
    files = images_in(photos)
    classes = sorted({file.parent.name for file in files})
    given = {str(file): file.parent.name for file in files}
    flipped = set(random.choice(list(given), round(FLIPPED_SHARE * len(files)), replace=False).tolist())
    given |= {path: random.choice([it for it in classes if it != given[path]]) for path in sorted(flipped)}
    with open(folder / "labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *given.items()])
    spec = {
        "source": {"type": "manifest", "path": "labels.csv"},
        "split": {"train": 0.8, "validation": 0.2, "stratify": "label"},
        "transforms": ["decode", {"resize": 48}, "shuffle", {"batch": 32}],
        "train": {"target": "label", "task": "classification", "epochs": 8},
    }
    (folder / "pipe.yaml").write_text(to_yaml(spec))
    pipe("run", folder / "pipe.yaml", "--folds", 5, "--output", folder / "run")
    with open(folder / "run/suspect_labels.csv", newline="") as file:
        hits = [str(Path(row["path"]).absolute()) in flipped for row in csv.DictReader(file)]
    print(f"Of {len(flipped)} flipped labels, {sum(hits)} are among the {len(hits)} suspects,", end=" ")
    print(f"and {sum(hits[: len(flipped)])} among the first {len(flipped)}")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        match sys.argv[1:]:
            case ["lock"]:
                lock(scratch)
            case ["copies", *folders]:
                copies(folders)
            case ["labels", photos]:
                labels(scratch, photos)
            case _:
                sys.exit(__doc__)
