"""Finds a published tokenizer's chat templates, and the special tokens that they may name, as transformers does."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.wording import alternatives, error_text
from pipeline_cli.io.hub import optional_model_file
from pipeline_cli.modalities.text.encoders.published import PublishedTokenizer, folder_of


def is_template_name(text: str, path: str) -> bool:
    """Whether the option `template` names one of the tokenizer's own, and no file."""
    return text.isidentifier() and not os.path.isfile(path)


def special_tokens(published: PublishedTokenizer) -> dict[str, str]:
    """The text of `bos_token`, `eos_token` and their like."""
    named = dict(published.own_settings)
    if "added_tokens_decoder" not in named:
        named |= published.token_map
    if isinstance(named.get("extra_special_tokens"), dict):
        named |= named["extra_special_tokens"]
    texts = {key: it.get("content") if isinstance(it, dict) else it for key, it in named.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}


def chat_templates(published: PublishedTokenizer, chosen: str | None) -> dict[str, str]:
    """The `default` template, and any for `tool_use`. `chosen` is a file or a name. Raises SpecError."""
    if chosen and not chosen.isidentifier():
        return {"default": _read(chosen, "template")}
    names = [chosen] if chosen else ["default", "tool_use"]
    folder = folder_of(published.name)
    found = _in_files(folder, names) or _in_settings(published.own_settings)
    if chosen and chosen not in found:
        hint = alternatives(chosen, found, "its templates") if found else None
        raise SpecError("bad-model", f"'{chosen}' is no file, and no template of the tokenizer", hint, ("template",))
    if names[0] not in found:
        message = f"'{shown_path(folder)}' has no {'default ' if found else ''}chat template"
        hint = f"Name one as `template`: {', '.join(found)}."
        if not found:
            hint = "Name the model's instruct version as the `tokenizer`, or a Jinja file as the `template`."
        raise SpecError("bad-model", message, hint, ("tokenizer",))
    return {"default": found[chosen]} if chosen else {name: found[name] for name in names if name in found}


def _in_files(folder: str, names: list[str]) -> dict[str, str]:
    found = {}
    for name in names:
        file = "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
        if path := optional_model_file(folder, file):
            found[name] = _read(path, "tokenizer")
        elif name == "default":
            break
    return found


def _in_settings(settings: dict[str, Any]) -> dict[str, str]:
    """They hold one template, or several with names."""
    written = settings.get("chat_template")
    if isinstance(written, list):
        written = {str(it.get("name")): it.get("template") for it in written if isinstance(it, dict)}
    named = written if isinstance(written, dict) else {"default": written}
    return {name: source for name, source in named.items() if isinstance(source, str) and source}


def _read(path: str, option: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        message = f"the template {shown_path(path)} cannot be read: {error_text(error)}"
        raise SpecError("bad-model", message, at=(option,)) from None
