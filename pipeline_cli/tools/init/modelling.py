"""The model that a draft starts with, and how long it trains."""

from __future__ import annotations

import re

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.tables.columns import factorize
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.supervision.features import is_free_text
from pipeline_cli.tools.init.dates import add_calendar
from pipeline_cli.tools.init.draft import SpecDraft

BACKBONE = "hf://timm/resnet18.a1_in1k"
# As its config.json says: the middle 95% of the shorter side, at 224 pixels, through a bicubic filter.
BACKBONE_RESIZE = {"size": 235, "fit": "crop", "method": "bicubic", "antialias": True}
BACKBONE_SIDE = 224
# With more photos a network can learn from scratch, and smaller pictures are seldom photos.
_MOST_PHOTOS, _SMALLEST_PHOTO = 20_000, 96
_FEWEST_FOR_BINS, _MOST_CODES, _RECORDS_PER_CODE = 2000, 1000, 20
_MOST_BINS, _RECORDS_PER_BIN, _BINS_IN_ALL = 128, 250, 2048
# Fewer may well be a name or an address.
_FEWEST_WORDS = 4
_CODE_WORDS = re.compile(
    r"hour|hr|weekday|dayofweek|dow|wday|month|mnth|season|quarter|weekofyear|zip|zipcode|postcode|code|type|category|id"
)


def takes_pretrained(table: Table, side: int) -> bool:
    """Whether to start from a pretrained model. If only its library is missing, it says how to get that."""
    if table.length > _MOST_PHOTOS or side < _SMALLEST_PHOTO:
        return False
    if not has_pretrained():
        notices.info(
            "A pretrained model would do far better on so few photos. %s Then run init again.",
            install_hint("pretrained"),
        )
    return has_pretrained()


def choose_for_table(draft: SpecDraft, table: Table, target: str) -> int:
    """Returns the size of a batch."""
    dropped = draft.dropped
    codes = [name for name in table.fields if name not in (target, *dropped) and _is_code(table, name)]
    texts = [name for name in free_texts(table, target) if name not in dropped]
    for name in texts:
        options = {"field": name, "min_count": 2}
        if len(texts) > 1 or "tokens" in table.fields:
            options["into"] = f"{name}_tokens"
        draft.add_step({"tokenize": options}, "free text, as words")
    codes += add_calendar(draft, table)
    if codes:
        draft.add_step({"categorize": codes}, "these numbers are names, not amounts")
    if texts:
        draft.train["epochs"] = 20
        return 32 if table.length < 20_000 else 128
    if table.length < _FEWEST_FOR_BINS:
        draft.train["epochs"] = 100
        return 32
    numbers = sum(not field.is_text and not field.shape for field in table.fields.values())
    bins = max(4, min(_MOST_BINS, table.length // _RECORDS_PER_BIN, _BINS_IN_ALL // max(numbers, 1)))
    draft.train["model"] = {"type": "mlp", "units": [256, 128], "dropout": 0.1, "bins": bins}
    draft.train["optimizer"] = {"name": "adamw", "learning_rate": 0.002, "weight_decay": 0.1, "schedule": "cosine"}
    draft.train["epochs"] = 30 if table.length < 200_000 else 10
    return 256 if table.length > 10_000 else 64


def free_texts(table: Table, target: str) -> list[str]:
    singles = [name for name, field in table.fields.items() if field.kind == "value" and not field.shape]
    return [
        name
        for name in singles
        if name != target and is_free_text(table.columns[name], np.arange(table.length), words=_FEWEST_WORDS)
    ]


def _is_code(table: Table, name: str) -> bool:
    """By its name, since nothing in the values tells an hour of the day from a number of hours."""
    field = table.fields[name]
    if not field.is_integer or field.kind == "date" or field.shape:
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or "per" in words or not any(map(_CODE_WORDS.fullmatch, ["".join(words), words[-1], words[0]])):
        return False
    count = len(factorize(table.columns[name], np.arange(table.length))[1])
    return 2 < count <= min(_MOST_CODES, table.length // _RECORDS_PER_CODE)
