"""Finds the functions that a spec names. Nothing here runs while a spec is only being checked."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.resources
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.options import GivenFunction
from pipeline_cli.core.redaction import without_hidden_values
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.store.fingerprints import digest

# What a user's code may fail with. Left alone, its sys.exit(0) would end a command as if all were well.
USER_FAILURES = (Exception, SystemExit)
_LIBRARY_FOLDERS = (str(importlib.resources.files("pipeline_cli")), sys.base_prefix, sys.prefix)
# For each module imported from beside a spec, the version of the code that it was imported with.
_VERSIONS: dict[str, str] = {}


def find_module(function: str, folder: str | None, *, anywhere: bool = True) -> Path | None:
    """The file of the function's module, beside the spec or on the Python path, found without importing it."""
    parts = function.partition(":")[0].removesuffix(".py").split(".")
    roots = [folder or ".", *sys.path] if anywhere else [folder or "."]
    for root in roots:
        for candidate in (Path(root, *parts[:-1], f"{parts[-1]}.py"), Path(root, *parts, "__init__.py")):
            if candidate.is_file():
                return candidate
    return None


def code_files(function: str, folder: str | None) -> dict[str, Path]:
    """By relative name, the function's module and those beside the spec that it imports. None is run."""
    root, pending = Path(folder or "."), [function.partition(":")[0].removesuffix(".py")]
    files: dict[str, Path] = {}
    while pending:
        module = pending.pop()
        if parent := module.rpartition(".")[0]:
            pending.append(parent)
        file = find_module(module, folder, anywhere=False) if module else None
        if file is None or file in files.values():
            continue
        files[file.relative_to(root).as_posix()] = file
        pending += imported_names(file, package=".".join(file.relative_to(root).parts[:-1]))
    return files


def imported_names(file: Path, package: str | None = None) -> list[str]:
    """The full names of what a source file imports, anywhere in it. Relative imports count only with its `package`."""
    names = []
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    return names


def code_contents(function: str, folder: str | None) -> dict[str, bytes]:
    """What `code_files` hold, or for a function that was given as an object, the modules that were written for it."""
    if isinstance(function, GivenFunction):
        return function.files
    return {name: file.read_bytes() for name, file in code_files(function, folder).items()}


def code_fingerprint(function: str, folder: str | None) -> str:
    contents = list(code_contents(function, folder).values())
    if not contents and (installed := find_module(function, folder)):
        contents = [installed.read_bytes()]
    return digest(function, contents)


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Writes no bytecode, which would hide an edit made within the same second."""
    sys.path.insert(0, folder)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.path.remove(folder)
        sys.dont_write_bytecode = before


def load_function(function: str, folder: str | None) -> Callable[..., Any]:
    """Raises SpecError, at the option `function`."""
    if isinstance(function, GivenFunction):
        return function.call
    module_name, _, name = function.partition(":")
    module_name, folder = module_name.removesuffix(".py"), os.path.abspath(folder or ".")
    file = find_module(function, folder, anywhere=False)
    try:
        with _importing_from(folder):
            version = _forget_stale_modules(function, folder)
            is_lone_file = file is not None and str(file.parent) == folder
            module = _load_file(file, version) if file and is_lone_file else importlib.import_module(module_name)
    except USER_FAILURES as error:
        message = f"importing '{module_name}' failed: {describe_failure(error)}"
        hint = f"It is looked for in {folder}, then on the Python path."
        raise SpecError("function-error", message, hint, ("function",)) from None
    found = getattr(module, name, None)
    if not callable(found):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        hint = alternatives(name, functions, "it has")
        raise SpecError("function-error", f"'{module_name}' has no '{name}'", hint, ("function",))
    return found


def has_loaded_any() -> bool:
    return bool(_VERSIONS)


def _forget_stale_modules(function: str, folder: str) -> str:
    """Drops imported helpers that were edited since, or that are another spec's. Returns the code's version."""
    files, version = code_files(function, folder), digest(folder, code_fingerprint(function, folder))
    for relative in files:
        name = relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if _VERSIONS.get(name, version) != version:
            sys.modules.pop(name, None)
        if name not in sys.modules:
            _VERSIONS[name] = version
    importlib.invalidate_caches()
    return version


def _load_file(file: Path, version: str) -> Any:
    """Under a name of its own, so that two specs may each have a `steps.py`."""
    name = f"{file.stem}_{digest(file, version)[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def describe_failure(error: BaseException, *, whole: bool = False) -> str:
    """One line for an exception, with the place in the user's own code."""
    message = without_hidden_values(str(getattr(error, "message", error)))
    lines = [line.strip() for line in message.strip().splitlines()] or [""]
    if lines[0].startswith("in user code"):
        # AutoGraph has put the traceback into the message.
        places = [line for line in lines if line.startswith("File ")]
        cause = next((line for line in lines if line.startswith(type(error).__name__)), lines[-1])
        return f"{cause} ({places[0].rstrip(' *')})" if places else cause
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    place = f" ({shown_path(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    text = " ".join(filter(None, lines[:3])) if whole else lines[0]
    return f"{type(error).__name__}: {text}{place}"


def is_users_file(filename: str) -> bool:
    return not filename.startswith("<") and not any(map(Path(filename).is_relative_to, _LIBRARY_FOLDERS))
