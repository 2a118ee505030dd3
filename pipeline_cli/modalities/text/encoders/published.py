"""A published tokenizer, with what the files beside it say of its padding and of its network's limit."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.hub import model_file, model_settings, optional_model_file
from pipeline_cli.modalities.text.encoders.definitions import PLAIN_MATCHING
from pipeline_cli.modalities.text.encoders.encoding import Encoder

# In tokens. Transformers writes 1e30 for a tokenizer that has no limit.
_LARGEST_REAL_LIMIT = 10**9
_SETTINGS_FILES = ("config.json", "tokenizer_config.json", "special_tokens_map.json")
# What ends a text, where the files beside a tokenizer do not say.
_END_MARKS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[SEP]")
_BERT_MARKS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}


@dataclass(frozen=True)
class PublishedTokenizer:
    """What `tokenize` needs to know of a tokenizer from the hub or from a folder."""

    # The text of a tokenizer.json.
    definition: str
    encoder: Encoder
    # None if its files name no id to pad with.
    padding: int | None
    # The most tokens that its network reads, if its files say.
    limit: int | None
    # The id of the mark that ends a text, if it has one.
    end: int | None


def folder_of(tokenizer: str) -> str:
    """Where the files beside a tokenizer are."""
    return os.path.dirname(tokenizer) if tokenizer.endswith(".json") and "://" not in tokenizer else tokenizer


def load_published(name: str) -> PublishedTokenizer:
    """`name` is hf://NAME, a folder, or a tokenizer.json. Raises SpecError."""
    folder = folder_of(name)
    # Each of these is a request to the hub, even once it is in the cache.
    with ThreadPoolExecutor(len(_SETTINGS_FILES)) as pool:
        answers = pool.map(functools.partial(model_settings, folder), _SETTINGS_FILES)
        path = _tokenizer_file(name) if folder == name else name
        network, own, marks = answers
    settings = marks | {key: value for key, value in own.items() if value is not None}
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        definition = _word_piece(text, settings, network) if path.endswith("vocab.txt") else text
        encoder = Encoder(definition)
        own_padding = (json.loads(definition).get("padding") or {}).get("pad_id")
    except (OSError, ValueError) as error:
        raise SpecError("bad-model", f"the tokenizer '{name}' cannot be loaded: {error_text(error)}") from None
    # The tokenizer's own files come before the network's, which may be left over from another vocabulary.
    paddings = (
        encoder.first_id([named_token(settings, "pad_token")]),
        own_padding,
        network.get("pad_token_id"),
        encoder.first_id(["[PAD]", "<pad>"]),
        # A language model that has no padding token is padded with its end token.
        encoder.first_id([named_token(settings, "eos_token")]),
        network.get("eos_token_id"),
    )
    ends = (
        encoder.first_id([named_token(settings, "eos_token")]),
        network.get("eos_token_id"),
        encoder.first_id(_END_MARKS),
    )
    padding, end = (_first_valid(ids, encoder.size) for ids in (paddings, ends))
    return PublishedTokenizer(definition, encoder, padding, _limit(settings, network), end)


def _first_valid(ids: Iterable[object], size: int) -> int | None:
    return next((it for it in ids if isinstance(it, int) and 0 <= it < size), None)


def _tokenizer_file(name: str) -> str:
    """Many BERT models were published with a vocab.txt alone."""
    found = optional_model_file(name, "tokenizer.json") or optional_model_file(name, "vocab.txt")
    return found or model_file(name, "tokenizer.json")


def named_token(settings: dict[str, Any], key: str) -> str:
    """A special token is written as its text, or as an object that holds it. Empty if it is not named."""
    token = settings.get(key)
    return str((token.get("content") if isinstance(token, dict) else token) or "")


def _limit(settings: dict[str, Any], network: dict[str, Any]) -> int | None:
    keras_options = network.get("config")
    limits = (
        settings.get("model_max_length"),
        network.get("max_position_embeddings"),
        network.get("n_positions"),
        keras_options.get("max_sequence_length") if isinstance(keras_options, dict) else None,
    )
    return min((it for it in limits if isinstance(it, int) and 0 < it < _LARGEST_REAL_LIMIT), default=None)


def _word_piece(word_list: str, settings: dict[str, Any], network: dict[str, Any]) -> str:
    """The tokenizer.json of BERT's tokenizer for a vocab.txt, which has one token to a line. Raises ValueError."""
    kind = str(settings.get("tokenizer_class") or network.get("model_type", "bert"))
    if kind.lower().removesuffix("fast").removesuffix("tokenizer") not in ("bert", "distilbert"):
        raise ValueError(f"it has no tokenizer.json, and a vocab.txt alone is read only for BERT, not for {kind}")
    ids = {token: number for number, token in enumerate(word_list.removesuffix("\n").split("\n"))}
    marks = {key: named_token(settings, key) or usual for key, usual in _BERT_MARKS.items()}
    start, end, unknown = marks["cls_token"], marks["sep_token"], marks["unk_token"]
    if absent := {start, end, unknown} - ids.keys():
        raise ValueError(f"its vocab.txt has no {min(absent)}")
    definition = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[mark], "content": mark, **PLAIN_MATCHING} for mark in marks.values() if mark in ids
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": [start, ids[start]], "sep": [end, ids[end]]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    return json.dumps(definition)
