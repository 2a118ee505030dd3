"""A map whose failures can be caught.

A graph has no `try`, but a dataset can ignore its errors. The records that then go missing are run again
eagerly, where an error is a Python exception. Making a dataset takes as long as decoding a small image,
so one serves a group of records.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.transforms.base import Dataset, Record
from pipeline_cli.transforms.packing import blank

_PLACE = "__place__"


def map_with_second_try(dataset: Dataset, run: Callable[[Record], Record], group: int, calls: int | None) -> Dataset:
    """`group` must be 1 unless all records, and all results, have one shape."""

    def through(records: Record) -> Dataset:
        numbered = tf.data.Dataset.from_tensor_slices(records).enumerate()
        tried = numbered.map(lambda place, record: run(record) | {_PLACE: place}).ignore_errors().batch(group)
        specs = tried.element_spec
        nothing = blank(specs)
        result_names = [name for name in specs if name != _PLACE]

        def mend(places: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
            given, done = arrays[: len(records)], dict(zip(places.tolist(), range(len(places)), strict=True))
            results = [
                [array[done[place]] for array in arrays[len(records) :]] if place in done else eagerly(given, place)
                for place in range(len(given[0]))
            ]
            dtypes = [specs[name].dtype.as_numpy_dtype for name in result_names]
            return [np.array(values, dtype) for values, dtype in zip(zip(*results, strict=True), dtypes, strict=True)]

        def eagerly(given: tuple[np.ndarray, ...], place: int) -> list[Any]:
            pairs = zip(records.items(), given, strict=True)
            result = run({name: tf.constant(array[place], tensor.dtype) for (name, tensor), array in pairs})
            return [result[name].numpy() for name in result_names]

        def whole(results: Record) -> Record:
            places, found = results[_PLACE], [results[name] for name in result_names]
            mended = tf.cond(
                tf.size(places) == tf.shape(next(iter(records.values())))[0],
                lambda: found,
                lambda: tf.numpy_function(mend, [places, *records.values(), *found], [it.dtype for it in found]),
            )
            for name, tensor in zip(result_names, mended, strict=True):
                tensor.set_shape(specs[name].shape)
            return dict(zip(result_names, mended, strict=True))

        return tried.concatenate(tf.data.Dataset.from_tensors(nothing)).take(1).map(whole)

    groups = dataset.batch(group)
    if not calls:
        return groups.flat_map(through).unbatch()
    return groups.interleave(through, cycle_length=calls, num_parallel_calls=calls, deterministic=True).unbatch()
