"""A tokenizer's definition, the text of a tokenizer.json, in a format that the installed `tokenizers` reads.

All releases of the library read format 1.0, so pipe writes that. Those from 1.0 save format 2.0, which earlier ones
cannot read, and which is converted for them.
"""

from __future__ import annotations

import json
from typing import Any

Json = dict[str, Any]
# How an added token is found in a text, where the files beside a tokenizer only name it.
PLAIN_MATCHING = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def with_cut(definition: str, most: int | None) -> str:
    """The same tokenizer, which pads nothing and cuts a text at `most` tokens, if anywhere."""
    cut = {"max_length": most, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    return json.dumps(json.loads(definition) | {"padding": None, "truncation": cut if most else None})


def in_first_format(definition: str) -> str:
    """A definition of format 2.0 as one of 1.0 that gives the same ids. Any other stays. Raises ValueError."""
    parts = json.loads(definition) if '"2.0"' in definition else None
    if not isinstance(parts, dict) or parts.get("version") != "2.0":
        return definition
    try:
        model = dict(parts["model"])
        splitting = [*_before_splitting(parts.get("piece_normalizer")), _plain(parts.get("pre_tokenizer"))]
        if model.pop("byte_level", False):
            splitting.append({"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False})
        converted = {
            "version": "1.0",
            "added_tokens": parts.get("added_tokens", []),
            "normalizer": _plain(parts.get("normalizer")),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(filter(None, splitting))},
            "post_processor": _template(parts["post_processor"]) if parts.get("post_processor") else None,
            "decoder": _plain(parts.get("decoder")),
            "model": model,
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"it is not a tokenizer.json of format 2.0 ({error!r})") from None
    return json.dumps(converted)


def _plain(part: Any) -> Any:
    """Format 1.0 names no syntax for a regular expression, and has no defaults for a `Split`."""
    if isinstance(part, list):
        return list(map(_plain, part))
    if not isinstance(part, dict):
        return part
    if isinstance(part.get("Regex"), dict):
        return {"Regex": part["Regex"]["pattern"]}
    defaults = {"behavior": "Isolated", "invert": False} if part.get("type") == "Split" else {}
    return defaults | {key: _plain(value) for key, value in part.items()}


def _before_splitting(piece_normalizer: Json | None) -> list[Json]:
    """The pre-tokenizers that do its work, which is to mark where words begin."""
    if piece_normalizer is None:
        return []
    marking = {"type": "Metaspace", "split": False}
    if piece_normalizer["type"] == "PrefixSpace":
        return [marking | {"replacement": " ", "prepend_scheme": "always"}]
    if piece_normalizer["type"] != "Metaspace":
        raise ValueError(f"its {piece_normalizer['type']} needs tokenizers 1.0 or later")
    marking |= {"replacement": piece_normalizer["replacement"], "prepend_scheme": piece_normalizer["prepend"]}
    if piece_normalizer.get("whitespace_match") == "any_unicode":
        return [{"type": "WhitespaceSplit"}, marking]
    return [marking]


def _template(template: Json) -> Json:
    """Format 2.0 gives the ids that go around a text in place, and 1.0 gives them names."""
    marks: Json = {}

    def converted(piece: Json) -> Json:
        type_id = piece.get("type_id", 0)
        if "seq" in piece:
            return {"Sequence": {"id": piece["seq"], "type_id": type_id}}
        name = str(piece["ids"])
        marks[name] = {"id": name, "ids": piece["ids"], "tokens": list(map(str, piece["ids"]))}
        return {"SpecialToken": {"id": name, "type_id": type_id}}

    orders = {key: list(map(converted, template[key])) for key in ("single", "pair")}
    return {"type": "TemplateProcessing", **orders, "special_tokens": marks}
