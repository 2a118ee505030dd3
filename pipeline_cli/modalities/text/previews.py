"""Shows texts to people beside their tokens."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.reports.previews import Preview, Sample, shortened
from pipeline_cli.learning.tasks.sections import Listing
from pipeline_cli.modalities.text.passages import PassagesPreview, is_for_language_model
from pipeline_cli.modalities.text.tokenizing import tokenizers_of

_LONGEST_PASSAGE = 300  # characters; a few lines of a table


class TokensPreview(Preview):
    """Prints a table for each tokenizer. The tokens of one that `train` adds are not in the records yet."""

    def tables(self, sample: Sample, engine: Engine, split: str) -> Iterator[Listing]:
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
