"""Lets `pipe init` recognise texts, and write the steps that tokenize them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.core.kinds import VALUE
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media
from pipeline_cli.modalities.text import language_drafts
from pipeline_cli.modalities.text.formats import TextFormat
from pipeline_cli.modalities.text.supervision import is_free_text

# A cell with fewer may well be a name or an address.
_FEWEST_WORDS = 4
# Words, on average. Texts of this length are documents, which go to a network and not to trees.
_LONG_TEXT = 50


class TextLayout(Layout):
    """Documents in class folders, free text in a table's columns, and data for language models."""

    noun = "text"
    format = TextFormat

    def fills_folders(self, own: int, default: int, total: int, folders: int) -> bool:
        # Text files are often only the notes on other files.
        return own > 2 * default and own > total / 2 and folders > 1

    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        draft.add_step({"decode": "text"}, "UTF-8, or name an `encoding`")
        draft.add_step({"tokenize": {"min_count": 2}}, "as words")
        draft.train["epochs"] = 20

    def columns_in(self, table: Table, target: str) -> list[str]:
        singles = [name for name, field in table.fields.items() if field.kind == VALUE and not field.shape]
        rows = np.arange(table.length)
        return [
            name for name in singles if name != target and is_free_text(table.columns[name], rows, words=_FEWEST_WORDS)
        ]

    def add_column_steps(self, draft: SpecDraft, table: Table, columns: list[str]) -> None:
        for name in columns:
            options = {"field": name, "min_count": 2}
            if len(columns) > 1 or "tokens" in table.fields:
                options["into"] = f"{name}_tokens"
            draft.add_step({"tokenize": options}, "free text, as words")
        draft.train["epochs"] = 20
        draft.batch_size = 32 if table.length < 20_000 else 128

    def columns_suit_trees(self, table: Table, columns: list[str]) -> bool:
        return not any(is_free_text(table.columns[it], np.arange(table.length), words=_LONG_TEXT) for it in columns)

    def tokenized_source(self, address: str) -> dict[str, Any] | None:
        return language_drafts.corpus_source(address)

    def add_tokenized_steps(self, draft: SpecDraft, table: Table, tokenizer: str, written: str) -> bool:
        language_drafts.add_language_steps(draft, table, tokenizer, written)
        return True

    def hint_without_target(self, table: Table) -> str | None:
        return language_drafts.tokenizer_hint(table)


LAYOUTS = [TextLayout()]
