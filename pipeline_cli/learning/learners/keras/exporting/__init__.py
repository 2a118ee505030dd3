"""Writes a run's Keras model in the formats that other programs load."""

from pipeline_cli.learning.learners.keras.trained_model import KerasModel
from pipeline_cli.learning.predicting.predictor import Predictor


def keras_model(predictor: Predictor) -> KerasModel:
    assert isinstance(predictor.model, KerasModel)
    return predictor.model
