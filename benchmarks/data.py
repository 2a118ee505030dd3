"""Generated data for the benchmarks, and how a loader by hand reads it."""

import io
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from PIL import ExifTags, Image

FLOATS, INTEGERS, WORDS = 12, 4, 4
_ROWS_PER_FILE = 250_000


def write_table(folder: Path, rows: int) -> list[str]:
    """CSV shards of 20 columns."""
    random, words = np.random.default_rng(0), np.array([f"kind_{number}" for number in range(30)])
    folder.mkdir(parents=True)
    for start in range(0, rows, _ROWS_PER_FILE):
        size = min(_ROWS_PER_FILE, rows - start)
        columns = {f"f{n}": random.normal(size=size).round(5) for n in range(FLOATS)}
        columns |= {f"n{n}": random.integers(10_000, size=size) for n in range(INTEGERS)}
        columns |= {f"w{n}": random.choice(words, size) for n in range(WORDS)}
        pa.csv.write_csv(pa.table(columns), folder / f"{start}.csv")
    return sorted(map(str, folder.iterdir()))


def write_photos(folder: Path, count: int, size: tuple[int, int] = (500, 375)) -> None:
    """JPEGs in ten class folders. Blurred noise at two scales compresses about as photos do."""
    random, contents = np.random.default_rng(0), []
    for _ in range(min(count, 100, 1 + 2 * 10**7 // (size[0] * size[1]))):
        coarse, fine = (
            Image.fromarray(random.integers(256, size=(max(1, size[1] // n), max(1, size[0] // n), 3), dtype=np.uint8))
            for n in (40, 3)
        )
        Image.blend(coarse.resize(size), fine.resize(size), 0.3).save(content := io.BytesIO(), "JPEG", quality=90)
        contents.append(content.getvalue())
    for number in range(count):
        path = folder / str(number % 10) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[number % len(contents)])


def jpegs_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def write_rotated(folder: Path, photos: Path) -> None:
    """Copies of the JPEGs, marked as a phone marks those that it takes while held upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    segment = exif.tobytes()
    start = b"\xff\xd8\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment
    for file in jpegs_in(photos):
        path = folder / file.relative_to(photos)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(start + file.read_bytes()[2:])


def cropped(path: Path, random: np.random.Generator, side: int) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    area, ratio = random.uniform(0.08, 1) * image.width * image.height, (4 / 3) ** random.uniform(-1, 1)
    width, height = min(math.sqrt(area * ratio), image.width), min(math.sqrt(area / ratio), image.height)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, (left, top, left + width, top + height)))
    return pixels[:, ::-1] if random.random() < 0.5 else pixels
