"""The step that leaves out records which repeat others."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Count
from pipeline_cli.core.kinds import BYTES, CONSTANT, PATH
from pipeline_cli.core.options import Names, option
from pipeline_cli.core.wording import listing
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.steps.base import PREDICT, Scope, Step, Traits, refuse_after_batch
from pipeline_cli.steps.blocks import values_at
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.duplicates.likeness import Likeness, registered_likenesses
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import FileFormat, all_formats, format_of

# So many values tell what format a field's files have.
_VALUES_SAMPLED = 16


class Dedupe(Step):
    """Leaves out a record that repeats an earlier one of its split, and a train record that repeats a held-out one.

    "Earlier" means in the source, whatever a `shuffle` does. A record that is in both `validation` and `test` stays in
    both, since nothing trains on it, but `pipe audit` reports it. `pipe predict` never drops a record, and `pipe
    evaluate` drops those that repeat others of its input. With `--folds`, each fold's `train` is compared with its own
    `validation`.

    The count is exact, and orders, resuming, ranks and fitted values are those of the remaining records. A small table
    is compared while the spec is checked. Files, computed fields, `near` and large tables are compared by the first
    `count`, `audit`, `lock` or run, and the store keeps the answer until the data changes.

    ### What is compared

    - By default, all fields except constants, such as a mix's `part`. If records have files, their labels are ignored
      too, so a photo keeps its first label. Rows of a table that differ only in their label both stay.
    - With `near`, by default the first image, or else all the texts. Any named field that is not a text or an image
      must still be equal.
    - For a path, or a field that a `decode` opens, the file's bytes, under any name. To match the same pixels in
      another format, use `near`.
    - For a decoded or computed field, its values, at the cost of one pass. They must not come from a random step.

    NaN equals NaN. Values are compared by 64 bits of a SHA-256, so the chance of even one false match among ten million
    records is a few in a million.

    ### Near copies

    The likeness of two texts is the share of word triples that they have in common (the Jaccard similarity). Case,
    spacing and punctuation are ignored, and each character of Chinese, Japanese or Thai is a word. A text of fewer than
    three words matches only the same words. A conversation's turns count, and its system message does not. MinHash
    estimates the share to about ±0.03, so a pair close to `near` may go either way. An instruction that begins every
    text counts too, and makes short texts alike, so name only the fields that differ.

    Images are compared by a perceptual hash and a grey thumbnail. 0.8 matches what `pipe audit` calls a
    `near-duplicate`, and 0.9 allows half of that difference.

    ### In a mix

    In a part's `transforms`, `dedupe` compares that part's splits. In the spec's own, it compares across the parts: the
    first part keeps a shared record, and the weights hold for what is left. Parts that `pack` their texts can only be
    compared each by itself, before their `pack`.
    """

    name = "dedupe"
    effect = "filter"
    main = "fields"
    selects_records = True

    fields: Names | None = option(
        "The fields to compare; a path stands for its file's content. By default all, but for the labels of files. "
        "With `near`, by default the image, or else the texts.",
        None,
        min_length=1,
    )
    near: float | None = option(
        "The likeness from which a text or an image counts as a repeat, such as 0.8.", None, ge=0.5, le=1
    )

    # By field, the step of the spec that opens it.
    _decodes: Mapping[str, Decode] = PrivateAttr(default_factory=dict)
    _labels: Collection[str] = PrivateAttr(())
    # The positions that it leaves out, once they are known.
    _repeats: np.ndarray | None = PrivateAttr(None)

    def applies_to(self, split: str) -> bool:
        return split != PREDICT and super().applies_to(split)

    def in_spec(self, decodes: Mapping[str, Decode], labels: Collection[str]) -> Self:
        """A copy that knows which fields the spec decodes, and which are its labels."""
        step = self.model_copy()
        step._decodes, step._labels = decodes, labels
        return step

    def leaving_out(self, positions: np.ndarray) -> Self:
        step = self.model_copy()
        step._repeats = positions
        return step

    @property
    def is_answered(self) -> bool:
        return self._repeats is not None

    def fingerprint(self) -> object:
        # Another split's records, or a file's content, may change what it leaves out.
        return [super().fingerprint(), None if self._repeats is None else digest_array(self._repeats)]

    def settled(self, flow: Flow) -> Self:
        if self.fields or flow.schema.open:
            return self
        names = [name for name, field in flow.schema.fields.items() if field.kind != CONSTANT]
        unlabelled = [name for name in names if name not in self._labels] or names
        if self.near:
            names = self._likeness(flow, unlabelled)[1] or names
        elif any(self._holds_files(flow, name) for name in unlabelled):
            # A photo is the same one under another label, whereas rows of a table may well differ only in theirs.
            names = unlabelled
        return self.model_copy(update={"fields": names})

    def compared(self, flow: Flow) -> list[str]:
        return self.fields or list(flow.schema.fields)

    def path_fields(self, flow: Flow) -> dict[str, str | None]:
        """The compared fields that name files, each with the folder that they start from."""
        fields = flow.schema.fields
        names = [name for name in self.compared(flow) if self._holds_files(flow, name) and fields[name].kind != BYTES]
        return {name: self._decodes[name].root if name in self._decodes else None for name in names}

    def _holds_files(self, flow: Flow, name: str) -> bool:
        field = flow.schema.need(name)
        return field.is_text and (field.kind in (PATH, BYTES) or name in self._decodes)

    def likeness(self, flow: Flow) -> tuple[Likeness | None, list[str]]:
        """What `near` goes by, and the fields that it compares. The others must be equal."""
        return self._likeness(flow, self.compared(flow)) if self.near else (None, [])

    def _likeness(self, flow: Flow, names: list[str]) -> tuple[Likeness | None, list[str]]:
        formats = {name: self._format(flow, name) for name in names if self._holds_files(flow, name)}
        for likeness in sorted(registered_likenesses, key=lambda it: -it.rank):
            suited = [
                name
                for name in names
                if (likeness.suits_files(formats[name]) if name in formats else likeness.suits(flow.schema.need(name)))
                and not (name in formats and flow.schema.need(name).shape)
            ]
            if suited:
                return likeness, suited if likeness.joins_fields else suited[:1]
        return None, []

    def _format(self, flow: Flow, name: str) -> type[FileFormat]:
        """As the spec decodes the files, or else as some of them suggest. It is the same for every split."""
        if name in self._decodes:
            return type(self._decodes[name].file_format)
        field = flow.schema.need(name)
        if name in flow.index and not field.shape:
            rows = np.unique(np.linspace(0, (flow.length or 0) - 1, min(_VALUES_SAMPLED, flow.length or 0), dtype=int))
            for value in values_at(flow.index[name](), field, rows):
                found = format_of(content=value) if field.kind == BYTES else _format_named(os.fsdecode(value))
                if found:
                    return found
        return all_formats()[0]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        refuse_after_batch(self, flow)
        fields = [flow.schema.need(name, ("fields", number)) for number, name in enumerate(self.fields or ())]
        if self.near and fields and all(field.dtype for field in fields) and not self.likeness(flow)[0]:
            kinds = listing([likeness.name for likeness in registered_likenesses])
            hint = "Name such a field, put `dedupe` before the step that converts it, or remove `near`."
            raise SpecError(
                "invalid-value", f"`near` compares {kinds}, and none of these fields is one", hint, ("near",)
            )
        if self._repeats is None:
            # Until the repeats are known, later steps are checked against all records, and fitted on none.
            return replace(flow, count=Count(flow.count.size, exact=flow.count.size == 0), fits_on_index=False)
        keep = self.keep(flow)
        if keep is None or keep[flow.fit_rows].all():
            return flow
        return replace(flow.keeping(keep), fit_rows=flow.fit_rows[keep[flow.fit_rows]])

    def keep(self, flow: Flow) -> np.ndarray | None:
        if flow.length is None:
            return None
        keep = np.ones(flow.length, bool)
        if self._repeats is not None:
            keep[self._repeats] = False
        return keep

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        reads = () if self.is_answered else self.compared(flow)
        return Traits("filter", frozenset(reads), takes="batch", may_drop=True)


def _format_named(file: str) -> type[FileFormat] | None:
    return format_of(file) or next((format for format in all_formats() if format.holds(file)), None)
