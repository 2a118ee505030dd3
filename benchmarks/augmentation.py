"""Sets SimCLR's recipe beside the same work in Pillow on threads, which is what torchvision's transforms call."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from data import jpegs_in, write_photos
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from timing import count, in_turns, print_table, scratch_folder, seconds, write_spec

import pipeline_cli

PHOTOS = 192
SIDE = 224
BATCH = 32
PASSES_TO_FILL = 4  # the most over which pipe spreads its writing to the store
VIEW = [
    {"random_resized_crop": SIDE},
    "random_flip",
    {"random_color": {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2, "chance": 0.8}},
    {"random_grayscale": 0.2},
    {"random_blur": {"kernel_size": 23, "chance": 0.5}},
]


def view_by_hand(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    width, height = np.sqrt(random.uniform(0.08, 1)) * np.array(image.size)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    if random.random() < 0.5:
        image = ImageOps.mirror(image)
    if random.random() < 0.8:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(random.uniform(0.2, 1.8))
        hue, *others = image.convert("HSV").split()
        turned = Image.fromarray(np.asarray(hue) + np.uint8(random.integers(-51, 52) % 256))
        image = Image.merge("HSV", [turned, *others]).convert("RGB")
    if random.random() < 0.2:
        image = image.convert("L").convert("RGB")
    if random.random() < 0.5:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return np.asarray(image)


def by_hand(files: list[Path]) -> None:
    def batch(start: int) -> np.ndarray:
        random = np.random.default_rng(start)
        images = (Image.open(file).convert("RGB") for file in files[start : start + BATCH])
        return np.array([[view_by_hand(image, random) for _ in range(2)] for image in images])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        count(threads.map(batch, range(0, len(files), BATCH)))


def main() -> None:
    with scratch_folder() as folder:
        write_photos(folder / "photos", PHOTOS)
        steps = "decode", {"views": {"transforms": VIEW}}, "shuffle", {"batch": BATCH}
        loaders = {}
        for name, store in (("pipe, with no store", False), ("pipe, later passes", True)):
            spec = write_spec(folder / "pipe.yaml", "image_folder", folder / "photos", *steps, runtime={"store": store})
            loaders[name] = pipeline_cli.load(spec).loader("train")
        for _ in range(PASSES_TO_FILL):
            count(loaders["pipe, later passes"])
        timers = {"Pillow on threads": lambda: seconds(by_hand, jpegs_in(folder / "photos"))}
        timers |= {name: lambda loader=loader: seconds(count, loader) for name, loader in loaders.items()}
        print_table("Two SimCLR views of 224 x 224", PHOTOS, in_turns(timers))


if __name__ == "__main__":
    main()
