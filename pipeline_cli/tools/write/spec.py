"""Makes the spec that reads the shards, and gathers the modules that its functions need."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline_cli.compiler.plan.sequence import ListedStep, numbered
from pipeline_cli.compiler.spec.functions import users_of_code, with_users_of_code
from pipeline_cli.compiler.spec.loading import Spec, to_yaml
from pipeline_cli.core.diagnostics import notices, shown_path
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.sources.mix import Mix
from pipeline_cli.steps.base import Step, UserFunction
from pipeline_cli.steps.computed.user_code import code_files
from pipeline_cli.tools.write.files import Embedding
from pipeline_cli.tools.write.steps import DividedSteps, names_done

SPEC = "pipe.yaml"
# The sections that hold for the shards as they did for the source.
_KEPT_SECTIONS = ("train", "tune", "runtime", "on_error", "max_errors", "ignore")
_SHARE_OF_MIX = re.compile(r"source\.(records|parts\..+\.weight)")


class NewSpec:
    """The text of `pipe.yaml`. It comes from the spec as written, so a function's `${VAR}` stays a name."""

    def __init__(
        self, spec: Spec, steps: Mapping[str, DividedSteps], embeddings: Mapping[str, Embedding], folder: str
    ) -> None:
        """`steps` and `embeddings` are by part."""
        self._document, self._steps, self._embeddings, self._folder = spec.document, steps, embeddings, folder
        self._written = spec.tree.data()
        # The copies of modules, by their paths in the folder.
        self._modules: dict[str, bytes] = {}
        self._module_folders: dict[str | None, str] = {}

    def files(self, globs: Mapping[str, Mapping[str, str]]) -> dict[str, bytes]:
        """By their paths in the folder, with the spec last. `globs` match the shards of each part and split."""
        document = self._document
        if isinstance(document.source, Mix):
            reading = self._mix(document.source, globs)
        else:
            reading = self._part("", globs[""], self._written)
        data = {
            "name": document.name,
            "seed": document.seed,
            "source": reading["source"],
            "split": self._split(),
            "transforms": reading["transforms"],
            **{key: self._written.get(key) for key in _KEPT_SECTIONS},
        }
        model = document.train and document.train.model
        if model and model.user_function:
            data["train"] = data["train"] | {"model": data["train"]["model"] | self._located(model.user_function)}
        if document.tune and not all(map(self._can_tune, document.tune.space)):
            notices.warning("%s has no `tune`, since its search names what is now written, or steps that moved.", SPEC)
            data["tune"] = None
        text = to_yaml({key: value for key, value in data.items() if value not in (None, [])})
        return self._modules | {SPEC: (_heading(names_done(self._steps)) + text).encode(errors="backslashreplace")}

    def _part(self, name: str, globs: Mapping[str, str], written: Mapping[str, Any]) -> dict[str, Any]:
        """The source and the steps, in place of those in `written`."""
        embedding = self._embeddings[name]
        # A spec is read from a disk, so one in a bucket will be copied away from its shards.
        paths = {split: f"{self._folder}/{glob}" if is_remote(self._folder) else glob for split, glob in globs.items()}
        steps = [self._step(listed, embedding, written) for listed in self._steps[name].remaining]
        dropping = [{"drop": list(embedding.unread)}] if embedding.unread else []
        return {"source": {"type": "shards", "path": paths}, "transforms": [*dropping, *steps]}

    def _mix(self, mix: Mix, globs: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
        """A mix of the parts' shards, and all the steps that follow it."""
        parts = {}
        for (name, part), written in zip(mix.parts.items(), self._written["source"]["parts"].values(), strict=True):
            own = {"weight": part.weight} | self._part(name, globs[name], written)
            parts[name] = {key: value for key, value in own.items() if value != []}
        source = mix.model_dump(exclude_unset=True, exclude={"parts"}) | {"parts": parts}
        embedding = self._embeddings[mix.predicted_part]
        steps = [self._step(listed, embedding, self._written) for listed in numbered(self._document.transforms)]
        return {"source": source, "transforms": steps}

    def _can_tune(self, key: str) -> bool:
        """Whether a key of the search means in the new spec what it meant in the old one."""
        if key.startswith("transforms."):
            return "" not in self._steps or not (self._steps[""].done or self._embeddings[""].unread)
        return not key.startswith(("source.", "split.")) or bool(_SHARE_OF_MIX.fullmatch(key) and "" not in self._steps)

    def _split(self) -> dict[str, Any] | None:
        """It divides nothing. Folds, windows and the choice of features go by the fields that it names."""
        split = self._document.split
        if not (split and "train" in split.names):
            return None
        named = {key: getattr(split, key) for key in ("stratify", "group", "order_by", "key")}
        usable = set.intersection(*map(self._plain_fields, self._steps))
        kept = {key: name for key, name in named.items() if name in usable}
        if split.last and "order_by" in kept:
            return {"last": dict(split.last), **kept}
        return {"train": 1, **kept} if kept else None

    def _plain_fields(self, part: str) -> set[str]:
        """The single values that are written as the source gave them."""
        changed = {name for listed in self._steps[part].done for name in listed.step.adds() or ()}
        fields = self._embeddings[part].fields
        return {name for name, field in fields.items() if field.kind != BYTES and not field.shape} - changed

    def _step(self, listed: ListedStep, embedding: Embedding, written: Mapping[str, Any]) -> Any:
        step = listed.step
        if new := embedding.new_options.get(listed.id):
            options = step.model_dump(exclude_unset=True) | dict(new)
            return {step.name: {key: value for key, value in options.items() if value is not None}}
        if any(users_of_code(step)):
            return {step.name: with_users_of_code(step, self._with_own_code).model_dump(exclude_unset=True)}
        split, near = self._document.split, step.neighbourhood
        if near and not near.order_by and split and split.order_by and "train" not in split.names:
            # Shards with no train can have no `split` to inherit it from.
            return {step.name: step.model_dump(exclude_unset=True) | {"order_by": split.order_by}}
        return written["transforms"][listed.number]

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


def _heading(done: Sequence[str]) -> str:
    heading = "# Made by `pipe write`. To change it, extend it from a spec of your own.\n"
    return heading + (f"# The records have been through these steps: {', '.join(done)}.\n" if done else "")
