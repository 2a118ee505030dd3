"""Tells whether a text already begins with the mark that its tokenizer or chat template will put before it.

This is for `validate`, so it reads only files that are on this machine, and runs no template. A damaged file is
reported when the tokenizer is loaded.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline_cli.modalities.text.encoders.definitions import in_first_format
from pipeline_cli.modalities.text.encoders.published import DAMAGE, folder_of, named_token

# A special token is in brackets of some kind. Few texts begin so, and for all others no file is opened.
_LEADING_MARK = re.compile(r"\s*(<[^<>\s]{1,40}>|\[[A-Z]{1,10}\])")
# For a tokenizer that has not been fetched yet: the marks that those which have them put before every text.
_USUAL_MARKS = ("<s>", "<bos>", "<|begin_of_text|>", "[CLS]")


def doubled_by_tokenizer(texts: Iterable[str], tokenizer: str) -> str | None:
    """The mark that one of the texts begins with, if the tokenizer adds it too."""
    if not (marks := _leading_marks(texts)):
        return None
    file = tokenizer if folder_of(tokenizer) != tokenizer else _fetched(tokenizer, "tokenizer.json")
    if file is None:
        return next(filter(marks.__contains__, _USUAL_MARKS), None)
    with contextlib.suppress(*DAMAGE):
        parts = json.loads(in_first_format(Path(file).read_text(encoding="utf-8-sig")))
        first = _first_id(parts.get("post_processor") or {})
        return next(
            (it["content"] for it in parts["added_tokens"] if it["id"] == first and it["content"] in marks), None
        )
    return None


def doubled_by_template(texts: Iterable[str], tokenizer: str, template: str | None) -> str | None:
    """The start mark, if one of the texts begins with it, and the chat template writes it too."""
    if not (marks := _leading_marks(texts)):
        return None
    folder = folder_of(tokenizer)
    if (file := _fetched(folder, "tokenizer_config.json")) is None:
        return next(filter(marks.__contains__, _USUAL_MARKS), None)
    with contextlib.suppress(*DAMAGE):
        settings = json.loads(Path(file).read_bytes())
        start = named_token(settings, "bos_token")
        own = template if template and os.path.isfile(template) else _fetched(folder, "chat_template.jinja")
        source = Path(own).read_text(encoding="utf-8") if own else str(settings["chat_template"])
        if start in marks and ("bos_token" in source or start in source):
            return start
    return None


def _leading_marks(texts: Iterable[str]) -> set[str]:
    return {found[1] for found in map(_LEADING_MARK.match, texts) if found}


def _fetched(folder: str, file: str) -> str | None:
    """The path of a model's file, if it is in a folder or has been downloaded before."""
    path: object = os.path.join(folder, file)
    if folder.startswith("hf://"):
        with contextlib.suppress(ImportError, ValueError):
            from huggingface_hub import try_to_load_from_cache

            path = try_to_load_from_cache(folder.removeprefix("hf://"), file)
    return path if isinstance(path, str) and os.path.isfile(path) else None


def _first_id(processor: dict[str, Any]) -> Any:
    """The id that a tokenizer.json's post-processor puts before a text, if any."""
    if "processors" in processor:
        return next((found for found in map(_first_id, processor["processors"]) if found is not None), None)
    if "cls" in processor:
        return processor["cls"][1]
    mark = processor.get("single", [{}])[0].get("SpecialToken")
    return mark and processor["special_tokens"][mark["id"]]["ids"][0]
