"""Makes the spec that reads the shards, and gathers the modules that its functions need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.compiler.spec.functions import users_of_code, with_users_of_code
from pipeline_cli.compiler.spec.loading import Spec, to_yaml
from pipeline_cli.core.diagnostics import notices, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.steps.base import Step, UserFunction
from pipeline_cli.steps.computed.user_code import code_files
from pipeline_cli.tools.write.files import Embedding
from pipeline_cli.tools.write.steps import DividedSteps

SPEC = "pipe.yaml"
# The sections that hold for the shards as they did for the source.
_KEPT_SECTIONS = ("train", "tune", "runtime", "on_error", "max_errors", "ignore")


class NewSpec:
    """The text of `pipe.yaml`. It comes from the spec as written, so a function's `${VAR}` stays a name."""

    def __init__(self, spec: Spec, steps: DividedSteps, embedding: Embedding, folder: str) -> None:
        self._document, self._steps, self._embedding, self._folder = spec.document, steps, embedding, folder
        self._written = spec.tree.data()
        # The copies of modules, by their paths in the folder.
        self._modules: dict[str, bytes] = {}
        self._module_folders: dict[str | None, str] = {}

    def files(self, globs: Mapping[str, str]) -> dict[str, bytes]:
        """By their paths in the folder, with the spec last. `globs` match each split's shards."""
        document = self._document
        # A spec is read from a disk, so one in a bucket will be copied away from its shards.
        paths = {split: f"{self._folder}/{glob}" if is_remote(self._folder) else glob for split, glob in globs.items()}
        data = {
            "name": document.name,
            "seed": document.seed,
            "source": {"type": "shards", "path": paths},
            "split": self._split(self._embedding.fields),
            "transforms": [
                *([{"drop": list(self._embedding.unread)}] if self._embedding.unread else []),
                *map(self._step, self._steps.remaining),
            ],
            **{key: self._written.get(key) for key in _KEPT_SECTIONS},
        }
        model = document.train and document.train.model
        if model and model.user_function:
            data["train"] = data["train"] | {"model": data["train"]["model"] | self._located(model.user_function)}
        if document.tune and self._steps.done and any(not key.startswith("train.") for key in document.tune.space):
            notices.warning("%s has no `tune`, since its search may name steps that are now done.", SPEC)
            data["tune"] = None
        text = to_yaml({key: value for key, value in data.items() if value not in (None, [])})
        return self._modules | {SPEC: (_heading(self._steps.done) + text).encode(errors="backslashreplace")}

    def _split(self, fields: Mapping[str, Field]) -> dict[str, Any] | None:
        """It divides nothing. Folds, windows and the choice of features go by the fields that it names."""
        split = self._document.split
        if not (split and "train" in split.names):
            return None
        named = {key: getattr(split, key) for key in ("stratify", "group", "order_by", "key")}
        changed = {name for listed in self._steps.done for name in listed.step.adds() or ()}
        usable = {name for name, it in fields.items() if it.kind != BYTES and not it.shape and name not in changed}
        kept = {key: name for key, name in named.items() if name in usable}
        return {"train": 1, **kept} if kept else None

    def _step(self, listed: ListedStep) -> Any:
        step = listed.step
        if field := self._embedding.decoded.get(listed.number):
            options = step.model_dump(exclude_unset=True, exclude_none=True, exclude={"root"})
            return {step.name: options | {"field": field, "into": field}}
        if any(users_of_code(step)):
            return {step.name: with_users_of_code(step, self._with_own_code).model_dump(exclude_unset=True)}
        split, near = self._document.split, step.neighbourhood
        if near and not near.order_by and split and split.order_by and "train" not in split.names:
            # Shards with no train can have no `split` to inherit it from.
            return {step.name: step.model_dump(exclude_unset=True) | {"order_by": split.order_by}}
        return self._written["transforms"][listed.number]

    def _with_own_code(self, step: Step) -> Step:
        return step.model_copy(update=self._located(step.user_function)) if step.user_function else step

    def _located(self, user: UserFunction) -> dict[str, str]:
        """The option that finds a function: in a copy of its modules, so that the folder can be moved."""
        modules = code_files(user.function, user.folder)
        if not modules:
            return {}
        if is_remote(self._folder):
            where = shown_path(user.folder or ".")
            notices.warning("Code is never run from a bucket, so %s looks for %s in %s.", SPEC, user.function, where)
            return {}
        folder = self._module_folders.setdefault(user.folder, f"code/{len(self._module_folders)}")
        self._modules |= {f"{folder}/{name}": file.read_bytes() for name, file in modules.items()}
        return {"folder": folder}


def _heading(done: Sequence[ListedStep]) -> str:
    heading = "# Made by `pipe write`. To change it, extend it from a spec of your own.\n"
    names = ", ".join(listed.step.name for listed in done)
    return heading + (f"# The records have been through these steps: {names}.\n" if done else "")
