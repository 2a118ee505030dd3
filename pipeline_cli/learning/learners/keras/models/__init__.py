"""Keras models: the options that a spec gives them, and how each is built from those."""

from pipeline_cli.learning.learners.keras.models.options import Cnn, Layers, Linear, Mlp, Pretrained, Python

MODELS = [Linear, Mlp, Cnn, Pretrained, Layers, Python]
