"""A published tokenizer, with what the files beside it say of its padding and of its network's limit."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.hub import model_file, model_settings, optional_model_file
from pipeline_cli.io.locations.lookup_cache import lookup_cache
from pipeline_cli.io.store.entries import FORMAT_VERSION
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.modalities.text.encoders.definitions import PLAIN_MATCHING, Json
from pipeline_cli.modalities.text.encoders.encoding import Encoder

# What reading a damaged file of a tokenizer raises.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError)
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


class TokenizerIds(NamedTuple):
    """What only a loaded tokenizer can tell."""

    # How many ids there are, and how many tokens it adds to every text.
    size: int
    special_token_count: int
    # The ids that pad and end a text, if its files name any.
    padding: int | None
    end: int | None


@dataclass(frozen=True)
class PublishedTokenizer:
    """The files of a tokenizer from the hub or from a folder."""

    name: str
    # The text of a tokenizer.json.
    definition: str
    # The content of its config.json, tokenizer_config.json and special_tokens_map.json. Each may be empty.
    network: Json
    own_settings: Json
    token_map: Json

    @classmethod
    def read(cls, name: str) -> PublishedTokenizer:
        """`name` is hf://NAME, a folder, or a tokenizer.json. Raises SpecError."""
        folder = folder_of(name)
        # Each of these is a request to the hub, even once it is in the cache.
        with ThreadPoolExecutor(len(_SETTINGS_FILES)) as pool:
            answers = pool.map(functools.partial(model_settings, folder), _SETTINGS_FILES)
            path = _tokenizer_file(name) if folder == name else name
        try:
            found = cls(name, Path(path).read_text(encoding="utf-8-sig"), *answers)
            if path.endswith("vocab.txt"):
                return replace(found, definition=_word_piece(found.definition, found.settings, found.network))
        except DAMAGE as error:
            raise cannot_load(name, error) from None
        return found

    @property
    def settings(self) -> Json:
        return self.token_map | {key: value for key, value in self.own_settings.items() if value is not None}

    @property
    def limit(self) -> int | None:
        """The most tokens that its network reads, if its files say."""
        keras_options = self.network.get("config")
        limits = (
            self.settings.get("model_max_length"),
            self.network.get("max_position_embeddings"),
            self.network.get("n_positions"),
            keras_options.get("max_sequence_length") if isinstance(keras_options, dict) else None,
        )
        return min((it for it in limits if isinstance(it, int) and 0 < it < _LARGEST_REAL_LIMIT), default=None)

    def ids(self) -> TokenizerIds:
        """Raises SpecError if it cannot be loaded."""
        files = self.definition, self.settings, self.network
        return TokenizerIds(*remembered(f"the ids of '{shown_path(self.name)}'", files, self._ids_by_loading))

    def _ids_by_loading(self) -> TokenizerIds:
        try:
            encoder = Encoder(self.definition)
        except ValueError as error:
            raise cannot_load(self.name, error) from None
        # A definition is slow to parse, and few of them pad.
        own_padding = json.loads(self.definition).get("padding") if '"pad_id"' in self.definition else None
        named_ends = encoder.first_id([named_token(self.settings, "eos_token")]), self.network.get("eos_token_id")
        # The tokenizer's own files come before the network's, which may be left over from another vocabulary.
        paddings = (
            encoder.first_id([named_token(self.settings, "pad_token")]),
            (own_padding or {}).get("pad_id"),
            self.network.get("pad_token_id"),
            encoder.first_id(["[PAD]", "<pad>"]),
            # A language model that has no padding token is padded with its end token.
            *named_ends,
        )
        padding, end = (
            _first_valid(it, encoder.size) for it in (paddings, [*named_ends, encoder.first_id(_END_MARKS)])
        )
        return TokenizerIds(encoder.size, encoder.special_token_count, padding, end)


def folder_of(tokenizer: str) -> str:
    """Where the files beside a tokenizer are."""
    return os.path.dirname(tokenizer) if tokenizer.endswith(".json") and "://" not in tokenizer else tokenizer


def cannot_load(name: str, error: Exception) -> SpecError:
    return SpecError("bad-model", f"the tokenizer '{name}' cannot be loaded: {error_text(error)}")


def remembered(label: str, files: object, load: Callable[[], Any]) -> Any:
    """What `load` makes of a tokenizer's files, kept in the store, since loading is slower than counting."""
    key = digest(FORMAT_VERSION, library_versions("pipeline-cli", "tokenizers", "jinja2"), files)
    return lookup_cache().store.remember(key, label, lambda _: {"found": load()}).facts["found"]


def _first_valid(ids: Iterable[object], size: int) -> int | None:
    return next((it for it in ids if isinstance(it, int) and 0 <= it < size), None)


def _tokenizer_file(name: str) -> str:
    """Many BERT models were published with a vocab.txt alone."""
    found = optional_model_file(name, "tokenizer.json") or optional_model_file(name, "vocab.txt")
    return found or model_file(name, "tokenizer.json")


def named_token(settings: Json, key: str) -> str:
    """A special token is written as its text, or as an object that holds it. Empty if it is not named."""
    token = settings.get(key)
    return str((token.get("content") if isinstance(token, dict) else token) or "")


def _word_piece(word_list: str, settings: Json, network: Json) -> str:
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
