"""The steps for sounds and spectrograms, as the registry finds them."""

from pipeline_cli.modalities.audio.steps.augment import RandomGain, RandomMask, RandomNoise, RandomShift
from pipeline_cli.modalities.audio.steps.spectrogram import Spectrogram

STEPS = (Spectrogram, RandomShift, RandomGain, RandomNoise, RandomMask)
