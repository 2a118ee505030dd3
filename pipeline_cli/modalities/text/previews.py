"""Shows texts to people beside their tokens."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.reports.looks import Text
from pipeline_cli.learning.reports.previews import Preview, Sample, shortened
from pipeline_cli.learning.tasks.sections import Listing
from pipeline_cli.modalities.text.kinds import AttentionMask, Labels, LossMask, Positions, Segments, Tokens
from pipeline_cli.modalities.text.passages import PassagesPreview, is_for_language_model, marks_of, vocabulary_of
from pipeline_cli.modalities.text.tokenizing import tokenizers_of
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow

_LONGEST_PASSAGE = 300  # characters; a few lines of a table
_MOST_TOKENS = 400  # on a page; a longer text keeps both its ends, which is where a mask goes wrong


class TokensPreview(Preview):
    """Shows tokens as the text that they stand for, with the trained ones marked and packed pieces numbered."""

    has_pictures = False

    def shows(self, name: str, field: Field) -> bool:
        return isinstance(field.kind, Tokens) and field.is_integer and len(field.shape or ()) == 1

    def covers(self, name: str, flow: Flow) -> list[str]:
        kinds = LossMask, Labels, Positions, Segments, AttentionMask
        return [other for other, field in flow.schema.fields.items() if isinstance(field.kind, kinds)]

    def looks(self, name: str, record: Record, sample: Sample) -> Iterator[Text]:
        ids, vocabulary = record[name], vocabulary_of(sample.plan, name)
        is_trained, pieces = marks_of(name, record, sample.flow)
        real, half = np.flatnonzero(pieces), _MOST_TOKENS // 2
        places = real if len(real) <= _MOST_TOKENS else np.append(real[:half], real[-half:])
        spellings = vocabulary.readable(ids[places]) if vocabulary else [b" %d" % it for it in ids[places]]
        # A token may hold only a part of a character, which then shows with the token that ends it.
        decoder, is_packed = codecs.getincrementaldecoder("utf-8")("replace"), pieces.max(initial=0) > 1
        shown: list[Any] = []
        for number, (place, spelling) in enumerate(zip(places.tolist(), spellings, strict=True)):
            if number == half and len(real) > _MOST_TOKENS:
                shown.append((f"{len(real) - _MOST_TOKENS:,} more tokens", "label"))
            if is_packed and (not number or pieces[place] != pieces[places[number - 1]]):
                shown.append((f"piece {pieces[place]}", "label"))
            style = "plain" if is_trained is None else "marked" if is_trained[place] else "faint"
            shown.append((decoder.decode(spelling), style))
        if len(real) < len(ids):
            shown.append((f"{len(ids) - len(real):,} of padding", "label"))
        trained = "" if is_trained is None else f", of which the {is_trained.sum():,} marked are trained"
        yield Text(shown, note=f"{len(real):,} tokens{trained}")

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
        """A table for each tokenizer. The tokens of one that `train` adds are not in the records yet."""
        if is_for_language_model(sample.flow):
            return
        fields = sample.flow.schema.fields
        for fitted in tokenizers_of(engine, split):
            name, into, rows = str(fitted.step.field), fitted.step.into, []
            has_text, has_ids = name in fields and fields[name].is_text, into in fields and fields[into].is_integer
            for record in sample.records:
                text = record[name].decode(errors="replace") if has_text else ""
                pieces = fitted.pieces(record[into] if has_ids else fitted.encoder.encode([text], fitted.length)[0])
                shown = [" ".join(text.split()), " ".join(piece.replace(" ", "\N{OPEN BOX}") for piece in pieces)]
                rows.append([*(shortened(passage, _LONGEST_PASSAGE) for passage in shown), f"{len(pieces):,}"])
            if rows and (has_text or has_ids):
                yield Listing([name, "tokens that `train` makes" if fitted.is_added else into, "count"], rows)


PREVIEWS = (TokensPreview(), PassagesPreview())
