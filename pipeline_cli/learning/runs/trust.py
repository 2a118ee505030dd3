"""Tells a run that this user trained from one that came from elsewhere, whose code must not run unasked.

Who owns the files says nothing, since a downloaded run is the downloader's. So training signs the run's code with a
key that only this user has. The key is not in the store, which may be shared or emptied.
"""

from __future__ import annotations

import hmac
import json
import os
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.wording import error_text

_KEY_BYTES = 32


def key_file() -> Path:
    return platformdirs.user_state_path("pipe") / "signing-key"


def sign_code(calls: Sequence[object], code_folder: Path) -> str | None:
    """A signature of the functions that a run calls and of its copies of their modules. None if no key can be kept."""
    try:
        return _signature(_made_key(), calls, code_folder)
    except OSError as error:
        message = "The key that marks a run as yours cannot be kept in %s: %s. Opening this run will need --trust-code."
        notices.warning(message, key_file().parent, error_text(error))
        return None


def is_own_code(signature: object, calls: Sequence[object], code_folder: Path) -> bool:
    """Whether this user signed exactly these calls and files."""
    try:
        key = key_file().read_bytes()[:_KEY_BYTES]
    except OSError:
        return False
    # Python leaves bytecode beside what it imports, and would prefer a forged one to the source.
    for compiled in list(code_folder.rglob("__pycache__")):
        shutil.rmtree(compiled, ignore_errors=True)
    return len(key) == _KEY_BYTES and signature == _signature(key, calls, code_folder)


def _made_key() -> bytes:
    file = key_file()
    file.parent.mkdir(parents=True, exist_ok=True)
    # Of two processes that make it at once, the first one's bytes come first, and both use those.
    with open(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "rb+", buffering=0) as opened:
        if len(opened.read()) < _KEY_BYTES:
            opened.write(secrets.token_bytes(_KEY_BYTES))
    return file.read_bytes()[:_KEY_BYTES]


def _signature(key: bytes, calls: Sequence[object], code_folder: Path) -> str:
    signed = hmac.new(key, json.dumps(calls, sort_keys=True).encode(), "sha256")
    # A hidden file, such as a file manager leaves, cannot be imported.
    for path in sorted(path for path in code_folder.rglob("*") if not path.name.startswith(".")):
        content = path.read_bytes() if path.is_file() else b""
        signed.update(os.fsencode(f"\0{path.relative_to(code_folder).as_posix()}\0{len(content)}\0") + content)
    return signed.hexdigest()
