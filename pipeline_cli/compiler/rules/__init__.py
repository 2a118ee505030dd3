"""Rules that read a plan and say what will go wrong. None of them imports TensorFlow or the user's code."""

from __future__ import annotations

from pipeline_cli.compiler.rules import data, ordering, resources
from pipeline_cli.compiler.rules.rule import Rule
from pipeline_cli.learning.rules import training, values
from pipeline_cli.modalities.time import rules as time

RULES: tuple[Rule, ...] = (
    ordering.shuffle_after_batch,
    ordering.take_after_shuffle,
    ordering.random_before_cache,
    ordering.endless_cache,
    ordering.random_in_eval,
    ordering.prefetch_not_last,
    ordering.double_rescale,
    ordering.mask_after_geometry,
    data.small_shuffle_buffer,
    data.batch_of_mixed_shapes,
    data.mask_of_another_shape,
    data.mixed_rates,
    data.empty_dataset,
    data.missing_file,
    resources.too_large_for_memory,
    resources.missing_module,
    resources.missing_heic_library,
    resources.missing_backbone,
    resources.missing_sound_library,
    training.repeat_with_train,
    training.target_in_features,
    training.target_leak,
    training.missing_target,
    training.unknown_class,
    training.features_of_other_shapes,
    training.model_mismatch,
    training.loss_mismatch,
    training.rescaled_for_model,
    training.no_validation,
    time.window_split,
    *time.ON_SERIES,
    values.infinite_value,
    values.lossy_cast,
    values.unseen_values,
    values.unseen_tags,
)
