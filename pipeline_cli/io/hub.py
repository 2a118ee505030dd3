"""A file of a published model, from the Hugging Face hub or from a folder."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import SpecError, notices, shown_path
from pipeline_cli.core.wording import error_text


def model_file(name: str, file: str) -> str:
    """Its path on this machine. Raises SpecError, which tells no network from a wrong name."""
    if not name.startswith("hf://"):
        if not os.path.isfile(path := os.path.join(name, file)):
            hint = "A model on the hub is named as hf://owner/name."
            raise SpecError("bad-model", f"there is no folder {shown_path(name)} with a {file}", hint)
        return path
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository = name.removeprefix("hf://")
    try:
        return str(hf_hub_download(repository, file))
    except errors.LocalEntryNotFoundError as error:
        is_unreachable = getattr(getattr(error.__cause__, "response", None), "status_code", 500) >= 500
        # The cache also remembers which files a model does not have.
        if is_unreachable and try_to_load_from_cache(repository, file) is None:
            message = f"the hub cannot be reached, and '{name}' has not been fetched before"
            raise SpecError(
                "network-error", message, "Connect once, or copy its files to a folder and name that."
            ) from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
        pass
    hint = "Check its name. For one that is private or gated, run `hf auth login`."
    raise SpecError("bad-model", f"the hub has no model '{name}' with a {file} that you may read", hint)


def optional_model_file(name: str, file: str) -> str | None:
    """Its path, or None if the model has no such file, or none that can be had without the network."""
    try:
        return model_file(name, file)
    except SpecError as error:
        if error.code == "network-error":
            notices.info("The hub cannot be reached, so '%s' is taken to have no %s.", name, file)
        return None


def model_settings(name: str, file: str) -> dict[str, Any]:
    """The content of one of a model's JSON files, which is empty if there is no such file. Raises SpecError."""
    if (path := optional_model_file(name, file)) is None:
        return {}
    try:
        settings = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise SpecError("bad-model", f"the {file} of '{name}' cannot be loaded: {error_text(error)}") from None
    if not isinstance(settings, dict):
        raise SpecError("bad-model", f"the {file} of '{name}' cannot be loaded: it holds no JSON object")
    return settings
