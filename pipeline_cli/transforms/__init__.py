"""Every step that a spec can name."""

from __future__ import annotations

from pipeline_cli.transforms.audio.augment import RandomGain, RandomMask, RandomNoise, RandomShift
from pipeline_cli.transforms.audio.spectrogram import Spectrogram
from pipeline_cli.transforms.augment import RandomColor, RandomErase, RandomFlip, RandomRotate
from pipeline_cli.transforms.balance import Balance
from pipeline_cli.transforms.base import Step
from pipeline_cli.transforms.batching import Batch, Unbatch
from pipeline_cli.transforms.buffering import Cache, Prefetch
from pipeline_cli.transforms.columns import Cast, Drop, Rename, Select
from pipeline_cli.transforms.crops import CenterCrop, RandomCrop, RandomResizedCrop, Resize
from pipeline_cli.transforms.decode import Decode
from pipeline_cli.transforms.filter import Filter
from pipeline_cli.transforms.fitted import Categorize, Fill, Normalize
from pipeline_cli.transforms.map import Map
from pipeline_cli.transforms.mixing import Cutmix, Mixup
from pipeline_cli.transforms.multi_hot import MultiHot
from pipeline_cli.transforms.rand_augment import RandAugment
from pipeline_cli.transforms.repeat import Repeat
from pipeline_cli.transforms.rescale import Rescale
from pipeline_cli.transforms.shuffle import Shuffle
from pipeline_cli.transforms.slicing import Shard, Skip, Take
from pipeline_cli.transforms.time.window import Window
from pipeline_cli.transforms.tokenize import Tokenize

STEPS: tuple[type[Step], ...] = (
    Decode, Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomFlip, RandomRotate, RandomColor,
    RandAugment, RandomErase, Rescale, Mixup, Cutmix,
    Tokenize, Spectrogram, RandomShift, RandomGain, RandomNoise, RandomMask,
    Map, Filter, Select, Drop, Rename, Cast, Fill, Normalize, Categorize, MultiHot, Window,
    Shuffle, Balance, Batch, Unbatch, Repeat, Take, Skip, Shard, Cache, Prefetch,
)  # fmt: skip
