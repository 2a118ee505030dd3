"""Prepares the functions that a dict spec holds as objects, so that a run can keep them as it keeps named ones."""

from __future__ import annotations

import contextlib
import inspect
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.functions import users_of_code, with_users_of_code
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.learning.snapshots.settings import code_users
from pipeline_cli.steps.computed.function_source import UnwritableError, module_files

# By their tokens, the functions that could not be written down, for the runs that this process has trained with them.
_unwritten: dict[str, GivenFunction] = {}


def with_sources(spec: Spec) -> Spec:
    """Each given function gets its `files`, with the values that it uses as they are now. Warns if it cannot."""
    places = {id(user): at for at, user in users_of_code(spec.document)}

    def with_source(user: Any) -> Any:
        if not isinstance(user.function, GivenFunction):
            return user
        function = GivenFunction.of(user.function.call)
        module, _, name = function.partition(":")
        try:
            function.files = module_files(function.call, module, name)
        except UnwritableError as error:
            key = ".".join(map(str, places[id(user)]))
            message = f"the run cannot keep the function '{name}', since {error}"
            remedy = "Define it in a module, with all that it uses."
            notices.warning("warning: %s. So the run can call it only in this process. %s", message, remedy)
            advice = f"{message}. {remedy} Then add --set {key}.function=MODULE:NAME"
            function.files = {f"{module}.py": f"# {_checksum(function)}\nraise ImportError({advice!r})\n".encode()}
            _unwritten[function.token] = function
        return user.model_copy(update={"function": function})

    document = with_users_of_code(spec.document, with_source)
    return replace(spec, document=document)


def _checksum(function: GivenFunction) -> str:
    """Of its own lines, so that a resumed run notices an edit to those at least."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        return digest(inspect.getsource(getattr(function.call, "func", function.call)))
    return ""


def unwritten_tokens(document: Document) -> dict[str, str]:
    """For run.json, by their places among the spec's `code_users`."""
    tokens = (getattr(user.function, "token", "") for user in code_users(document))
    return {str(number): token for number, token in enumerate(tokens) if token in _unwritten}


def with_unwritten(spec: Spec, tokens: dict[str, str]) -> Spec:
    """A run's spec, with those of its functions that only this process has."""
    users = {id(user): tokens.get(str(number)) for number, user in enumerate(code_users(spec.document))}

    def given(user: Any) -> Any:
        function = _unwritten.get(users.get(id(user)) or "")
        return user.model_copy(update={"function": function}) if function == user.function else user

    return replace(spec, document=with_users_of_code(spec.document, given))
