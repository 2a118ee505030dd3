"""The rules about a spec's `train` and `tune` sections."""

from pipeline_cli.learning.rules import training, values

RULES = (
    training.repeat_with_train,
    training.target_in_features,
    training.target_leak,
    training.missing_target,
    training.unknown_class,
    training.features_of_other_shapes,
    training.model_mismatch,
    training.missing_backbone,
    training.loss_mismatch,
    training.no_validation,
    values.infinite_value,
    values.lossy_cast,
    values.unseen_values,
    values.unseen_tags,
)
