"""The steps for images, masks and boxes, as the registry finds them."""

from pipeline_cli.modalities.image.steps.affine import RandomAffine
from pipeline_cli.modalities.image.steps.augment import (
    RandomBlur,
    RandomColor,
    RandomErase,
    RandomFlip,
    RandomGrayscale,
    RandomRotate,
)
from pipeline_cli.modalities.image.steps.channels_first import ChannelsFirst, ChannelsLast
from pipeline_cli.modalities.image.steps.crops import CenterCrop, RandomCrop, RandomResizedCrop, Resize
from pipeline_cli.modalities.image.steps.mixing import Cutmix, Mixup
from pipeline_cli.modalities.image.steps.mosaic import Mosaic
from pipeline_cli.modalities.image.steps.rand_augment import RandAugment
from pipeline_cli.modalities.image.steps.rescale import Rescale
from pipeline_cli.modalities.image.steps.tile import Tile

STEPS = (
    Resize,
    CenterCrop,
    RandomCrop,
    RandomResizedCrop,
    Tile,
    RandomFlip,
    RandomRotate,
    RandomAffine,
    RandomColor,
    RandomGrayscale,
    RandomBlur,
    RandAugment,
    RandomErase,
    Mosaic,
    Rescale,
    ChannelsFirst,
    ChannelsLast,
    Mixup,
    Cutmix,
)
