"""What a program's data says of its own classes: which fields hold them, and what their numbers stand for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.core.fields import UNLABELLED, Field
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.objects import hugging_face
from pipeline_cli.sources.objects.sequences import Part
from pipeline_cli.sources.parquet.hub import class_labels


def with_named_classes(fields: Mapping[str, Field], parts: Iterable[Part], names: Sequence[str]) -> dict[str, Field]:
    """`names` are those of a tuple's items. Raises PipeError if two splits number their classes differently."""
    result, owners = dict(fields), dict[str, str]()
    for part in parts:
        for name, classes in _class_names(part.records, names).items():
            field = result.get(name)
            # A missing label makes floats of the others. Any other floats are a transform's, and no indices.
            if not field or not (field.is_integer or (field.is_float and hugging_face.is_plain_dataset(part.records))):
                continue
            owner = owners.setdefault(name, part.name)
            if field.class_names not in (None, classes):
                message = (
                    f"'{name}' numbers the classes {listing(classes)} here, but {listing(field.class_names)} in {owner}"
                )
                raise refusal("column-mismatch", message, part.name, hint="Give every split the same classes.")
            dtype = field.dtype if field.is_integer else "int64"
            result[name] = replace(field, dtype=dtype, is_category=True, class_names=classes)
    return result


def _class_names(records: Any, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    # PyTorch's `random_split` gives views of a data set.
    while hasattr(records, "indices") and hasattr(records, "dataset"):
        records = records.dataset
    if hugging_face.is_dataset(records):
        return {name: tuple(classes) for name, classes in class_labels(records.features.to_dict(), "")}
    # torchvision's records are (image, label).
    numbers = getattr(records, "class_to_idx", None)
    if len(names) < 2 or not isinstance(numbers, Mapping) or getattr(records, "target_transform", None):
        return {}
    by_number = {number: str(name) for name, number in numbers.items()}
    if not numbers or by_number.keys() != set(range(len(numbers))):
        return {}
    return {names[1]: tuple(by_number[number] for number in range(len(numbers)))}


def unlabelled_warnings(fields: Mapping[str, Field], parts: Mapping[str, Part]) -> Iterator[Diagnostic]:
    """A test split with no labels at all is usual, but a loss would fail on a few such records, or miscount them."""
    for split, part in parts.items():
        for name, field in fields.items():
            if not field.class_names or field.shape:
                continue
            count = hugging_face.count_unlabelled(part.records, name)
            if count and (split == "train" or count < len(part.records)):
                message = f"'{name}' is {UNLABELLED}, which is no class, in {counted(count, 'record')}"
                hint = f'Leave them out with the step {{"filter": "{name} >= 0"}}.'
                yield Diagnostic("unlabelled", message, part.name, hint=hint, severity="warning")


def with_single_labels(table: Table, labels: Sequence[str]) -> Table:
    """A column of the shape [n, 1] holds one class for each record, as one of the shape [n] does."""
    for name in labels:
        if name in table.fields and table.fields[name].shape == (1,):
            values = table.all_values(name)[:, 0]
            field = replace(table.fields[name], shape=())
            table = table.plus(name, field, Text.of(values) if field.is_text else Dense(values))
    return table
