"""The rules that hold for any spec. Learning and each kind of data add their own."""

from pipeline_cli.compiler.rules import data, mixing, ordering, resources, views

RULES = (
    ordering.shuffle_after_batch,
    ordering.take_after_shuffle,
    ordering.random_before_cache,
    ordering.endless_cache,
    ordering.random_in_eval,
    ordering.prefetch_not_last,
    data.small_shuffle_buffer,
    data.unmixed_shards,
    data.batch_of_mixed_shapes,
    data.empty_dataset,
    data.missing_file,
    mixing.repeated_part,
    views.identical_views,
    resources.too_large_for_memory,
    resources.missing_module,
)
