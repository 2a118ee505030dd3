"""Keeps signed copies of the user's Python modules in a run's `code/`, so that foreign code never runs unasked.

Who owns the files says nothing, since a downloaded run is the downloader's. So training signs the copies with a
key that only this user has. The key is not in the store, which may be shared or emptied.
"""

from __future__ import annotations

import hmac
import json
import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.functions import with_users_of_code
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import error_text, listing
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.snapshots.settings import code_users
from pipeline_cli.steps.computed.user_code import code_contents, find_module

_KEY_BYTES = 32


def copy_code(document: Document, code: Path) -> str | None:
    """Returns the signature of the copies. They replace all that is there, which would otherwise be signed too."""
    sources = {
        code / str(number) / name: content
        for number, user in enumerate(code_users(document))
        for name, content in code_contents(user.function, user.folder).items()
    }
    shutil.rmtree(code, ignore_errors=True)
    for copy, content in sources.items():
        with replacing(copy) as temporary:
            temporary.write_bytes(content)
    return _sign_code(_calls(document), code)


def refuse_foreign_code(document: Document, code: Path, signature: object) -> None:
    """Raises PipeError if using the run would run code that this user did not train it with."""
    calls = _calls(document)
    if (calls or code.exists()) and not _is_own_code(signature, calls, code):
        named = listing([function for function, *_ in calls]) or "code/"
        message = f"this run calls Python code ({named}), and nothing shows that you trained it with that code"
        hint = "Read its spec.yaml and code/. If you trust them, add --trust-code, or in Python trust_code=True."
        raise refusal("untrusted-code", message, code.parent, hint=hint)


def with_copied_code(spec: Spec, code: Path) -> Spec:
    """The spec, with its functions taken from the copies."""
    document = spec.document
    copies = {id(user): code.absolute() / str(number) for number, user in enumerate(code_users(document))}

    def local(user: Any) -> Any:
        copy = copies.get(id(user))
        # An override may name a function of another module.
        is_copied = copy and find_module(user.function, str(copy), anywhere=False)
        return user.model_copy(update={"folder": str(copy)}) if is_copied else user

    return replace(spec, document=with_users_of_code(document, local))


def _calls(document: Document) -> list[tuple[str, str | None, dict[str, Any]]]:
    return [(user.function, user.folder, user.args) for user in code_users(document)]


def _key_file() -> Path:
    return platformdirs.user_state_path("pipe") / "signing-key"


def _sign_code(calls: Sequence[object], code_folder: Path) -> str | None:
    """A signature of the functions that a run calls and of its copies of their modules. None if no key can be kept."""
    try:
        return _signature(_made_key(), calls, code_folder)
    except OSError as error:
        message = "The key that marks a run as yours cannot be kept in %s: %s. Opening this run will need --trust-code."
        notices.warning(message, _key_file().parent, error_text(error))
        return None


def _is_own_code(signature: object, calls: Sequence[object], code_folder: Path) -> bool:
    """Whether this user signed exactly these calls and files."""
    try:
        key = _key_file().read_bytes()[:_KEY_BYTES]
    except OSError:
        return False
    # Python leaves bytecode beside what it imports, and would prefer a forged one to the source.
    for compiled in list(code_folder.rglob("__pycache__")):
        shutil.rmtree(compiled, ignore_errors=True)
    return len(key) == _KEY_BYTES and signature == _signature(key, calls, code_folder)


def _made_key() -> bytes:
    file = _key_file()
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
