"""The step that turns a record's tags into a vector."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Annotated, Any

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, comparable, label_text
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import DistinctNames, option
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import Column, natural_key, to_label
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.steps.base import Node, ReadPass, Scope
from pipeline_cli.steps.fields.categorize import named_class
from pipeline_cli.steps.fields.fitting import FittedStep
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import FieldAllocator, RecordError

# What may stand between tags where no `separator` is named. The last two may also be part of a tag.
_USUAL_MARKS = "|;, "
# As pandas writes a column of lists or arrays into a CSV file.
WRITTEN_LIST = re.compile(r"\[([^][]*)\]")
_WRITTEN_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")


class MultiHot(FittedStep):
    """Turns tags into a float32 vector with a one for each tag that the record has. Unseen tags are left out.

    Tags are a list, also as text, or text that is cut at `separator`. A vector of zeros and ones stays as it is.

    A list may also be written as pandas writes one into a CSV file. Without a `separator`, text is cut at bars,
    semicolons, commas and spaces, except where `train` shows that commas or spaces belong to the tags, as in `science
    fiction|drama`. An empty cell has no tag.
    """

    name = "multi_hot"
    purpose = "tags"
    separator: str | None = option(
        "What stands between tags. By default | ; , or a space, as the training data shows.", None, min_length=1
    )
    values: Annotated[DistinctNames | None, AsWritten()] = option(
        "The tags in the order of their places, in place of those seen.", None
    )

    def tags_of(self, value: Any, field: Field, marks: str | None = None) -> list[str]:
        """With no `separator`, text is cut at any of the `marks` that were fitted, or else at any usual one."""
        if not field.is_text or field.shape:
            parts = [label_text(to_label(item), field) for item in np.ravel(np.asarray(value, object)) if item == item]
        else:
            parts = self._parts_of_text(str(to_label(value)).strip(), marks or _USUAL_MARKS)
        return [str(comparable(part.strip())) for part in parts if part.strip()]

    def _parts_of_text(self, text: str, marks: str) -> list[str]:
        if written := WRITTEN_LIST.fullmatch(text):
            return ["".join(groups) for groups in _WRITTEN_ITEM.findall(written[1])]
        return text.split(self.separator) if self.separator else _cutter(marks).split(text)[::2]

    def learn(self, flow: Flow) -> Any:
        self.infer(flow, Scope())
        if not flow.fits_on_index or not all(name in flow.index for name in self.fields):
            return None
        return {
            name: self._fit(it, [_each_value(flow.index[name](), it, flow.fit_rows)])
            for name, it in self.named_fields(flow)
        }

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        def records(name: str) -> Iterator[Any]:
            elements = (element for block in blocks() for element in block[name])
            return (record for batch in elements for record in batch) if flow.batch else elements

        return {name: self._fit(field, [records(name)]) for name, field in self.named_fields(flow)}

    def _fit(self, field: Field, chunks: Iterable[Any]) -> dict[str, Any]:
        if names := field.class_names:
            numbers = [named_class(it, names) for it in self.values] if self.values else range(len(names))
            return {"tags": list(map(str, numbers)), "separator": " ", "is_vector": False}
        tags, separators, lengths, repeating = set[str](), Counter[str](), Counter[int](), 0
        marks = _USUAL_MARKS
        if field.shape == ():
            chunks = [set(chunk) for chunk in chunks]
            if field.is_text and not self.separator:
                texts = {str(to_label(value)).strip() for chunk in chunks for value in chunk}
                marks = _marks_between_tags([it for it in texts if not WRITTEN_LIST.fullmatch(it)], self.values or ())
        pattern = rf"{re.escape(self.separator)} ?" if self.separator else _cutter(marks)
        for chunk in chunks:
            for value in chunk:
                own = self.tags_of(value, field, marks)
                tags.update(own)
                if field.shape and not field.is_text and len(value):
                    lengths[len(value)] += 1
                    repeating += len(set(own)) < len(own)
                elif field.is_text and not field.shape:
                    text = str(to_label(value))
                    if not WRITTEN_LIST.fullmatch(text):
                        separators.update(re.findall(pattern, text.strip()))
        # A list of tags names none twice, while zeros and ones mostly do.
        is_binary = tags <= {"0", "1", "false", "true"} and len(lengths) == 1 and (field.is_static or min(lengths) > 1)
        is_vector = bool(lengths) and (
            is_binary or (field.is_static and field.is_float) or repeating > lengths.total() / 2
        )
        size = lengths.most_common(1)[0][0] if is_vector else 0
        if is_vector and self.values and len(self.values) != size:
            raise SpecError("invalid-value", f"{len(self.values):,} tags are named for vectors of {size:,}")
        found = list(map(str, range(size))) if is_vector else sorted(tags, key=natural_key)
        usual = self.separator or (";" if any(" " in tag for tag in found) else " ")
        separator = min(separators, key=lambda it: (-separators[it], it), default=usual)
        fit = {"tags": self.values or found, "separator": separator, "is_vector": is_vector}
        return fit if marks == _USUAL_MARKS else fit | {"marks": marks}

    def _field_after(self, name: str, field: Field, fit: Any, scope: Scope) -> Field:
        if len(field.shape or ()) > 1:
            raise SpecError("shape-mismatch", f"'{name}' is {field}, not text or a list of tags")
        tags, separator = (tuple(fit["tags"]), fit["separator"]) if fit else ((), None)
        tags = tuple(field.class_names[int(it)] for it in tags) if field.class_names else tags
        return Field("float32", (len(tags) if fit else None,), classes=tags, multi_hot=True, spelling=separator)

    def _apply_to_column(self, column: Column, fit: Any) -> Column:
        raise NotImplementedError("the index holds only single values")

    def _block_function(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, FieldAllocator], np.ndarray]:
        field, places = node.before.schema.fields[name], {comparable(tag): n for n, tag in enumerate(fit["tags"])}
        # Tags that came in lists may hold what usually separates them.
        is_unusual = not self.separator and fit["separator"] == ";" and " " in "".join(fit["tags"])
        marks = fit.get("marks", ";" if is_unusual else None)

        def encoded(values: np.ndarray, _: FieldAllocator) -> np.ndarray:
            vectors = np.zeros((len(values), len(places)), np.float32)
            for row, value in enumerate(values):
                if not fit["is_vector"] or not field.shape or field.is_text:
                    vectors[row, [places[tag] for tag in self.tags_of(value, field, marks) if tag in places]] = 1
                elif len(value) == len(places) and ((value >= 0) & (value <= 1)).all():
                    vectors[row] = value
                elif len(value):
                    message = f"'{name}' should be {len(places):,} zeros and ones, but is {quoted(value.tolist())}"
                    raise RecordError(message, "bad-value")
            return vectors

        return encoded


@functools.cache
def _cutter(marks: str) -> re.Pattern[str]:
    """Matches any of the marks, with the spaces around it."""
    return re.compile(rf"(\s*[{marks.strip()}]\s*" + (r"|\s+)" if " " in marks else ")"))


def _marks_between_tags(texts: Collection[str], named_tags: Collection[str]) -> str:
    """The usual marks, without a comma or a space that belongs to tags, as in `science fiction|drama`.

    Beside a stronger mark, it is taken to part tags only if what it parts mostly occurs alone as well.
    """
    marks = _USUAL_MARKS
    for mark in ", ":
        stronger = marks[: marks.index(mark)]
        pieces = {piece for text in texts for piece in _cutter(stronger).split(text)[::2]}
        holders = [piece for piece in pieces if mark in piece]
        parted = sum(all(part.strip() in pieces for part in piece.split(mark) if part.strip()) for piece in holders)
        has_stronger = any(other in text for text in texts for other in stronger)
        if any(mark in tag for tag in named_tags) or (has_stronger and 2 * parted < len(holders)):
            marks = marks.replace(mark, "")
    return marks


def _each_value(column: Column, field: Field, rows: np.ndarray) -> Iterable[Any]:
    """Lists are parsed one at a time, since there may be millions."""
    return column.take(rows) if field.is_static else map(parse, column.take(rows))
