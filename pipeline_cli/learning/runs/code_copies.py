"""Keeps copies of the user's Python modules in a run's `code/`, so that the run works without the originals."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import listing
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.learning.runs.trust import is_own_code, sign_code
from pipeline_cli.learning.snapshots.user_code import code_users
from pipeline_cli.steps.computed.user_code import code_files


def copy_code(document: Document, code: Path) -> str | None:
    """Returns the signature of the copies. They replace all that is there, which would otherwise be signed too."""
    sources = {
        code / str(number) / name: file.read_bytes()
        for number, user in enumerate(code_users(document))
        for name, file in code_files(user.function, user.folder).items()
    }
    shutil.rmtree(code, ignore_errors=True)
    for copy, content in sources.items():
        with replacing(copy) as temporary:
            temporary.write_bytes(content)
    return sign_code(_calls(document), code)


def refuse_foreign_code(document: Document, code: Path, signature: object) -> None:
    """Raises PipeError if using the run would run code that this user did not train it with."""
    calls = _calls(document)
    if (calls or code.exists()) and not is_own_code(signature, calls, code):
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
        return user.model_copy(update={"folder": str(copy)}) if copy and copy.is_dir() else user

    train = document.train and document.train.model_copy(update={"model": local(document.train.model)})
    changes = {"transforms": list(map(local, document.transforms)), "train": train}
    return replace(spec, document=document.model_copy(update=changes))


def _calls(document: Document) -> list[tuple[str, str | None, dict[str, Any]]]:
    return [(user.function, user.folder, user.args) for user in code_users(document)]
