"""How busy each loader keeps a GPU that trains ResNet-50 under mixed precision. It needs PyTorch, but no TensorFlow.

Each gives shuffled random crops as uint8, which the device scales. With no GPU it runs small, in float32.
"""

import argparse
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from data import cropped, jpegs_in, write_photos
from timing import ROUNDS, empty_store, in_turns, print_table, scratch_folder, seconds, write_spec
from torch import nn
from torch.utils.data import DataLoader, Dataset

import pipeline_cli

Batch = tuple[torch.Tensor, torch.Tensor]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
READY = "A batch that is always ready"


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        narrow = [convolution(inputs, width, 1), nn.ReLU(True), convolution(width, width, 3, stride), nn.ReLU(True)]
        self.path = nn.Sequential(*narrow, convolution(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (self.path(images) + self.shortcut(images)).relu_()


def resnet50() -> nn.Module:
    layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers += [Bottleneck(inputs, width, stride), *(Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))]
        inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class Training:
    def __init__(self) -> None:
        torch.backends.cudnn.benchmark = True
        self.model = resnet50().to(DEVICE, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, momentum=0.9)

    def one_pass(self, batches: Callable[[], Iterable[Batch]]) -> None:
        for images, labels in batches():
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
                loss = nn.functional.cross_entropy(self.model(images.permute(0, 3, 1, 2) / 255), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        # Reading the loss waits for the device.
        loss.item()


class Photos(Dataset):
    def __init__(self, files: list[Path], side: int) -> None:
        self.files, self.side, self.classes = files, side, sorted({file.parent for file in files})

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        file = self.files[index]
        return cropped(file, np.random.default_rng(), self.side).copy(), self.classes.index(file.parent)


def from_torch(loader: DataLoader) -> Iterator[Batch]:
    for images, labels in loader:
        yield images.to(DEVICE, non_blocking=True), labels.to(DEVICE, non_blocking=True)


def from_pipe(spec: Path, *, is_first: bool) -> Iterator[Batch]:
    if is_first:
        empty_store()
    for features, labels in pipeline_cli.load(spec).loader(supervised=True, framework="torch", device=DEVICE):
        yield features["image"], labels


def compare(scratch: Path, photos: Path, options: argparse.Namespace) -> None:
    files = jpegs_in(photos)
    side, size, steps = options.side, options.batch, len(files) // options.batch
    crops = ({"random_resized_crop": side}, "random_flip", "shuffle", {"batch": {"size": size, "drop_remainder": True}})
    write = functools.partial(write_spec, train={"target": "label"})
    plain = write(scratch / "plain.yaml", "image_folder", photos, "decode", *crops)
    small = write(scratch / "small.yaml", "image_folder", photos, "decode", {"resize": side * 8 // 7}, *crops)
    loader = DataLoader(Photos(files, side), size, True, num_workers=options.workers, pin_memory=ON_GPU, drop_last=True)
    ready, training = next(from_torch(loader)), Training()
    entrants = {
        READY: lambda: [ready] * steps,
        f"DataLoader on Pillow, {options.workers} workers": functools.partial(from_torch, loader),
        "pipe, first pass": functools.partial(from_pipe, plain, is_first=True),
        "pipe with a resize, first pass": functools.partial(from_pipe, small, is_first=True),
        "pipe with a resize, from the store": functools.partial(from_pipe, small, is_first=False),
    }
    # The first steps choose cuDNN's kernels.
    training.one_pass(lambda: [ready] * 3)
    timers = {name: functools.partial(seconds, training.one_pass, batches) for name, batches in entrants.items()}
    title = f"{torch.cuda.get_device_name() if ON_GPU else 'CPU'}: {steps} batches of {size}, at {side} x {side}"
    print_table(title, steps * size, in_turns(timers, options.rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=25_600 if ON_GPU else 32, help="JPEGs to generate")
    parser.add_argument("--folder", type=Path, help="class folders of your own JPEGs, in place of generated ones")
    parser.add_argument("--batch", type=int, default=256 if ON_GPU else 8)
    parser.add_argument("--side", type=int, default=224 if ON_GPU else 64, help="of the crop, in pixels")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)), help="of the DataLoader")
    parser.add_argument("--rounds", type=int, default=ROUNDS if ON_GPU else 1)
    arguments = parser.parse_args()
    with scratch_folder() as folder:
        if not arguments.folder:
            write_photos(folder / "photos", arguments.photos)
        compare(folder, (arguments.folder or folder / "photos").absolute(), arguments)
