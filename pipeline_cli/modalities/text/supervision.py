"""Texts as a model's features: which columns are free text, and how `train` tokenises them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.io.tables.columns import Column, Text
from pipeline_cli.learning.supervision.parts import SupervisionPart
from pipeline_cli.modalities.text.encoders.scripts import rough_word_count
from pipeline_cli.modalities.text.steps.tokenize import Tokenize
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.decode import Decode

# A sample tells free text from categories: these rows are compared, and the start of some has its words counted.
_ROWS_SAMPLED = 5000
_TEXTS_READ = 200
_BYTES_READ = 400
# The least share of the records whose text no other has. Categories repeat.
_SHARE_OF_THEIR_OWN = 0.2
# The least mean number of words. Names and codes have one.
_FEWEST_WORDS = 1.8
# What tokenizers, and programs that tokenise by hand, call their arrays, as in `input_ids` and `attention_mask`.
_TOKENISED_NAME = re.compile(r"(.*[\W_])?(ids|tokens|masks?)([\W_].*|\d*)", re.IGNORECASE)


class TextFeatures(SupervisionPart):
    """Free text is tokenised, with the pretrained network's tokenizer if it is there for the text."""

    def is_content(self, column: Column, rows: np.ndarray) -> bool:
        return is_free_text(column, rows)

    def content_fields(self, plan: Plan, train: Train, fields: Mapping[str, Field]) -> list[str]:
        flow = plan.result
        strings = [name for name, it in fields.items() if it.is_text and not it.shape and it.kind == VALUE]
        has_documents = any(isinstance(node.step, Decode) and node.step.format == "text" for node in plan.nodes)

        def is_free(name: str) -> bool:
            if name in flow.index:
                return is_free_text(flow.index[name](), flow.fit_rows)
            # A function hides the values, but the source's own may still tell.
            column, rows = plan.table.columns.get(name), flow.source_positions(flow.fit_rows)
            return has_documents if column is None else is_free_text(column, rows)

        free = list(filter(is_free, strings))
        # A pretrained network must be given something.
        has_input = free or any(it.is_raster or it.kind.holds_ids for it in fields.values())
        return strings if train.model and train.model.backbone and not has_input else free

    def ready_fields(self, plan: Plan, fields: Mapping[str, Field]) -> list[str]:
        """The ids and masks that a program has made, and any whole numbers that go with them token by token."""
        # Runs on files have been fitted with these as numbers, and must resume so.
        if not plan.table.is_in_memory:
            return []
        arrays = {name: it for name, it in fields.items() if it.shape and not it.is_text and not it.over_rows}
        named = [name for name in arrays if _TOKENISED_NAME.fullmatch(name)]
        lengths = {(arrays[name].shape or ())[:1] for name in named}
        return [
            name for name, it in arrays.items() if name in named or (it.is_integer and (it.shape or ())[:1] in lengths)
        ]

    def encodings(self, document: Document, fields: Mapping[str, Field], content: Sequence[str]) -> dict[str, Step]:
        model = document.train.model if document.train else None
        backbone = model.backbone if model and not any(it.is_raster for it in fields.values()) else None
        # Words that occur once teach the model what an unknown one means.
        options: dict[str, Any] = {"tokenizer": backbone} if backbone else {"min_count": 2}
        by_length = [step.grouped_by_length for step in document.transforms]
        texts = [name for name in fields if name in content]
        return {name: Tokenize(field=name, into=name, pad=name not in by_length, **options) for name in texts}


def is_free_text(column: Column, rows: np.ndarray, words: float = _FEWEST_WORDS) -> bool:
    """Whether it has several words, and differs too much to be a category."""
    if not isinstance(column, Text):
        return False
    texts = [text for text in column.take(rows[:: len(rows) // _ROWS_SAMPLED + 1]).tolist() if text]
    counts = Counter(texts)
    if not texts or sum(count == 1 for count in counts.values()) < _SHARE_OF_THEIR_OWN * len(texts):
        return False
    sample = texts[:: len(texts) // _TEXTS_READ + 1]
    lengths = [rough_word_count(text[:_BYTES_READ].decode(errors="replace")) for text in sample]
    return bool(np.mean(lengths) >= words)


SUPERVISION = [TextFeatures()]
