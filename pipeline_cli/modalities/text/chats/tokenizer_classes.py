"""The changes that transformers makes to a tokenizer.json as it loads one.

For two of its classes it keeps only the vocabulary, and splits text in the class's own way. A model that is served
through transformers sees those ids, so `chat` must give them too.
"""

from __future__ import annotations

import json
from dataclasses import replace

from pipeline_cli.modalities.text.chats.published import special_tokens
from pipeline_cli.modalities.text.encoders.definitions import PLAIN_MATCHING, Json, in_first_format
from pipeline_cli.modalities.text.encoders.published import DAMAGE, PublishedTokenizer, cannot_load

# For other networks, it takes the class in the tokenizer's settings to be wrong, and goes by the file.
_TRUSTED_NETWORKS = (None, "llama", "codegen", "dbrx", "gpt2", "gpt_neo", "gptj", "opt", "phi", "starcoder2")


def as_transformers_loads(published: PublishedTokenizer) -> PublishedTokenizer:
    """The result adds no token of its own, since a chat template writes them all. Raises SpecError."""
    settings = published.own_settings
    try:
        parts = json.loads(in_first_format(published.definition))
        if published.network.get("model_type") in _TRUSTED_NETWORKS and parts["model"].get("type") == "BPE":
            parts |= _of_class(parts, settings)
        parts |= {"post_processor": None, "added_tokens": _added_tokens(parts, settings, special_tokens(published))}
    except DAMAGE as error:
        # The library's own message is the clearer, if it has one.
        published.ids()
        raise cannot_load(published.name, error) from None
    return replace(published, definition=json.dumps(parts))


def _of_class(parts: Json, settings: Json) -> Json:
    name = str(settings.get("tokenizer_class")).removesuffix("Fast")
    is_byte_level = '"ByteLevel"' in json.dumps(parts.get("pre_tokenizer"))
    adds_space = settings.get("add_prefix_space")
    splitting: Json
    if name == "GPT2Tokenizer" and is_byte_level:
        splitting = {"type": "ByteLevel", "add_prefix_space": bool(adds_space), "trim_offsets": True, "use_regex": True}
    elif name == "LlamaTokenizer" and not is_byte_level:
        scheme = "always" if settings.get("legacy") else "first"
        splitting = {
            "type": "Metaspace",
            "replacement": "\N{LOWER ONE EIGHTH BLOCK}",
            "prepend_scheme": "never" if adds_space is False else scheme,
            "split": False,
        }
    else:
        return {}
    return {"normalizer": None, "pre_tokenizer": splitting, "model": parts["model"] | {"ignore_merges": False}}


def _added_tokens(parts: Json, settings: Json, marks: dict[str, str]) -> list[Json]:
    """The file's own, and those that only the settings list or name."""
    added = {token["content"]: token for token in parts.get("added_tokens") or []}
    listed = settings.get("added_tokens_decoder")
    for number, token in listed.items() if isinstance(listed, dict) else ():
        if number.isdigit() and isinstance(token, dict) and isinstance(token.get("content"), str):
            matching = {key: bool(token.get(key)) for key in PLAIN_MATCHING}
            added.setdefault(token["content"], {"id": int(number), "content": token["content"], **matching})
    ids = parts["model"].get("vocab")
    for mark in marks.values():
        if isinstance(ids, dict) and mark in ids:
            added.setdefault(mark, {"id": ids[mark], "content": mark, **PLAIN_MATCHING})
    return sorted(added.values(), key=lambda token: token["id"])
