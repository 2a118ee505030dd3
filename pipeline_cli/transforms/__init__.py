"""Every step that a spec can name."""

from __future__ import annotations

from pipeline_cli.transforms.audio.augment import RandomGain, RandomMask, RandomNoise, RandomShift
from pipeline_cli.transforms.audio.spectrogram import Spectrogram
from pipeline_cli.transforms.base import Step
from pipeline_cli.transforms.computed.filter import Filter
from pipeline_cli.transforms.computed.map import Map
from pipeline_cli.transforms.decode import Decode
from pipeline_cli.transforms.fields.categorize import Categorize
from pipeline_cli.transforms.fields.columns import Cast, Drop, Rename, Select
from pipeline_cli.transforms.fields.fill import Fill
from pipeline_cli.transforms.fields.multi_hot import MultiHot
from pipeline_cli.transforms.fields.normalize import Normalize
from pipeline_cli.transforms.image.augment import RandomColor, RandomErase, RandomFlip, RandomRotate
from pipeline_cli.transforms.image.crops import CenterCrop, RandomCrop, RandomResizedCrop, Resize
from pipeline_cli.transforms.image.mixing import Cutmix, Mixup
from pipeline_cli.transforms.image.rand_augment import RandAugment
from pipeline_cli.transforms.image.rescale import Rescale
from pipeline_cli.transforms.stream.balance import Balance
from pipeline_cli.transforms.stream.batching import Batch, Unbatch
from pipeline_cli.transforms.stream.buffering import Cache, Prefetch
from pipeline_cli.transforms.stream.repeat import Repeat
from pipeline_cli.transforms.stream.shuffle import Shuffle
from pipeline_cli.transforms.stream.slicing import Shard, Skip, Take
from pipeline_cli.transforms.text.tokenize import Tokenize
from pipeline_cli.transforms.time.window import Window

STEPS: tuple[type[Step], ...] = (
    Decode, Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomFlip, RandomRotate, RandomColor,
    RandAugment, RandomErase, Rescale, Mixup, Cutmix,
    Tokenize, Spectrogram, RandomShift, RandomGain, RandomNoise, RandomMask,
    Map, Filter, Select, Drop, Rename, Cast, Fill, Normalize, Categorize, MultiHot, Window,
    Shuffle, Balance, Batch, Unbatch, Repeat, Take, Skip, Shard, Cache, Prefetch,
)  # fmt: skip
