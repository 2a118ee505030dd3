"""A file of a published model, from the Hugging Face hub or from a folder."""

from __future__ import annotations

import os

from pipeline_cli.diagnostics import Mistake, shown_path


def model_file(name: str, file: str) -> str:
    """Its path on this machine. Raises Mistake, which tells no network from a wrong name."""
    if not name.startswith("hf://"):
        if not os.path.isfile(path := os.path.join(name, file)):
            hint = "A model on the hub is named as hf://owner/name."
            raise Mistake("bad-model", f"there is no folder {shown_path(name)} with a {file}", hint)
        return path
    from huggingface_hub import errors, hf_hub_download

    try:
        return str(hf_hub_download(name.removeprefix("hf://"), file))
    except errors.LocalEntryNotFoundError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", 500) >= 500:
            message = f"the hub cannot be reached, and '{name}' has not been fetched before"
            raise Mistake(
                "network-error", message, "Connect once, or copy its files to a folder and name that."
            ) from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
        pass
    hint = "Check its name. For one that is private or gated, run `hf auth login`."
    raise Mistake("bad-model", f"the hub has no model '{name}' with a {file} that you may read", hint)
