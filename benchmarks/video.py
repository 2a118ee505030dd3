"""Sets pipe's loader beside PyTorch's DataLoader with PyAV, on clips out of minute-long H.264 videos.

Each takes 8 frames from a random place in each video, cuts one random resized crop of 112 x 112 out of them all, flips
half of the clips, and gives shuffled batches of 8 as uint8. It needs the `video` and `benchmarks` extras.
"""

import argparse
import functools
import math
import os
import random
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from timing import count, in_turns, print_table, scratch_folder, seconds, write_spec

import pipeline_cli

FRAMES = 8
SIDE = 112
BATCH = 8
RATE = 30  # frames a second
LENGTH = 60  # seconds
CORES = len(os.sched_getaffinity(0))


def write_video(path: Path, photo: np.ndarray, size: tuple[int, int], preset: str) -> None:
    """A camera that pans and turns over a photo, with x264's own keyframes and B-frames."""
    height, width = size
    ground = cv2.resize(photo, (2 * width, 2 * height), interpolation=cv2.INTER_CUBIC)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, {"preset": preset}, width=width, height=height)
        # Threads on slices, which are PyAV's default, would cut each frame up.
        stream.thread_type = "FRAME"
        for number in range(RATE * LENGTH):
            time = number / RATE
            view = cv2.getRotationMatrix2D((width, height), 8 * math.sin(time / 2), 1 + 0.1 * math.sin(time / 3))
            view[:, 2] -= [width * (0.5 + 0.3 * math.sin(time)), height * (0.5 + 0.3 * math.cos(time * 0.7))]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.warpAffine(ground, view, (width, height)), "rgb24")))
        file.mux(stream.encode())


def write_videos(folder: Path, arguments: argparse.Namespace) -> None:
    """Encoding is slow, so two videos have all the names."""
    photos = sorted(arguments.photos.rglob("*.jpg")) if arguments.photos else []
    for label in range(2):
        texture = np.random.default_rng(label).integers(0, 256, (60, 80, 3), np.uint8)
        first = folder / str(label) / "0.mp4"
        first.parent.mkdir(parents=True)
        write_video(first, cv2.imread(photos[-label]) if photos else texture, arguments.size, arguments.preset)
        for number in range(1, arguments.videos // 2):
            os.link(first, first.with_stem(str(number)))


class Clips:
    """A data set for PyTorch. It seeks to the keyframe before the clip, and converts only the frames that it keeps."""

    def __init__(self, files: list[Path], every: int) -> None:
        self.files, self.every = files, every

    def __len__(self) -> int:
        return len(self.files)

    @functools.cached_property
    def converter(self) -> VideoReformatter:
        """One for each worker."""
        cv2.setNumThreads(1)
        return VideoReformatter()

    def frames(self, path: Path) -> list[np.ndarray]:
        with av.open(path) as file:
            stream = file.streams.video[0]
            stream.thread_count = 1
            tick = round(1 / (stream.average_rate * stream.time_base))
            first = stream.start_time + tick * random.randrange(stream.frames - (FRAMES - 1) * self.every)
            file.seek(first, stream=stream)
            kept = []
            for frame in file.decode(stream):
                if frame.pts >= first + len(kept) * self.every * tick:
                    kept.append(self.converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(kept) == FRAMES:
                        break
        return kept

    def __getitem__(self, position: int) -> tuple[np.ndarray, int]:
        frames = self.frames(self.files[position])
        height, width = frames[0].shape[:2]
        area, aspect = random.uniform(0.08, 1) * height * width, (4 / 3) ** random.uniform(-1, 1)
        tall, wide = min(height, round(math.sqrt(area / aspect))), min(width, round(math.sqrt(area * aspect)))
        top, left, is_flipped = random.randint(0, height - tall), random.randint(0, width - wide), random.random() < 0.5
        clip = np.empty((FRAMES, SIDE, SIDE, 3), np.uint8)
        for frame, place in zip(frames, clip, strict=True):
            cv2.resize(frame[top : top + tall, left : left + wide], (SIDE, SIDE), place)
            if is_flipped:
                cv2.flip(place, 1, place)
        return clip, int(self.files[position].parent.name)


def compare(videos: Path, specs: Path, every: int, rounds: int) -> None:
    from torch.utils.data import DataLoader

    files = sorted(videos.rglob("*.mp4"))
    theirs = DataLoader(Clips(files, every), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True)
    decode = {"decode": {"format": "video", "frames": FRAMES, "every": every}}
    steps = [decode, {"random_resized_crop": SIDE}, "random_flip", "shuffle", {"batch": BATCH}]
    # The workers are forked here, before pipe has started any thread.
    count(theirs)
    ours = pipeline_cli.load(write_spec(specs / "clips.yaml", "video_folder", videos, *steps)).loader("train")
    count(ours)
    loaders = {f"DataLoader with PyAV, {CORES} workers": theirs, "pipe": ours}
    times = in_turns({name: functools.partial(seconds, count, it) for name, it in loaders.items()}, rounds)
    print_table(f"{FRAMES} frames, `every: {every}`", len(files), times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="Keeps the videos, and uses those that are there.")
    parser.add_argument("--photos", type=Path, help="A folder of JPEGs to film. By default, a random texture.")
    parser.add_argument("--size", type=int, nargs=2, default=(360, 640), help="The height and the width.")
    parser.add_argument("--preset", default="medium", help="x264's preset.")
    parser.add_argument("--videos", type=int, default=96)
    parser.add_argument("--every", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with scratch_folder() as scratch:
        videos = arguments.folder or scratch / "videos"
        if not videos.exists():
            write_videos(videos, arguments)
        compare(videos, scratch, arguments.every, arguments.rounds)


if __name__ == "__main__":
    main()
