"""The first spec for `--tokenizer`, whose batches are for a language model in the user's own loop."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.options import SPLITS
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import registered_layouts
from pipeline_cli.tools.init.locating import find_source
from pipeline_cli.tools.init.rendering import relative_path
from pipeline_cli.tools.init.splitting import choose_split

# In records. From here on, a hundredth of them is enough to measure a loss by.
_FEWEST_IN_LARGE_CORPUS = 100_000
_LARGE_CORPUS_SHARE = 0.01


def find_tokenized_source(address: str) -> dict[str, Any]:
    own = (layout.tokenized_source(address) for layout in registered_layouts)
    return next(filter(None, own), None) or find_source(address, wants_table=True)


def fill_tokenized(draft: SpecDraft, table: Table, tokenizer: str, folder: Path) -> None:
    """Gives a draft its steps and its split. The spec will be saved in `folder`."""
    written = tokenizer
    if "://" not in tokenizer:
        is_path = os.path.exists(tokenizer) or tokenizer.startswith((".", os.sep)) or tokenizer.endswith(".json")
        tokenizer = absolute(tokenizer) if is_path else f"hf://{tokenizer}"
        written = relative_path(tokenizer, folder)
    if not any(layout.add_tokenized_steps(draft, table, tokenizer, written) for layout in registered_layouts):
        raise refusal("invalid-value", "no installed kind of data takes a tokenizer")
    draft.split = choose_split(draft, table, None, None)
    if draft.split and table.length >= _FEWEST_IN_LARGE_CORPUS:
        held_out: dict[str, float] = {name: _LARGE_CORPUS_SHARE for name in draft.split if name in SPLITS[1:]}
        draft.split |= {"train": 1 - sum(held_out.values()), **held_out}


def hint_at_other_uses(table: Table) -> None:
    for layout in registered_layouts:
        if hint := layout.hint_without_target(table):
            # A first spec drops lists whose lengths vary. One with nothing left would only be in the next one's way.
            if not any(field.is_static for field in table.fields.values()):
                raise refusal(
                    "invalid-value", "no field can be batched as it is", next(iter(table.inputs), None), hint=hint
                )
            notices.info("%s", hint)
