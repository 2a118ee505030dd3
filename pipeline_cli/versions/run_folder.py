"""A run folder, which stands alone: it can be moved, and needs no training data."""

from __future__ import annotations

import contextlib
import csv
import json
import platform
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline_cli.atomic_writes import FOLDER_LOCK, PARTIAL, is_scratch, replacing, write_text
from pipeline_cli.diagnostics import raise_errors, refusal
from pipeline_cli.locations.access import exists, is_file
from pipeline_cli.locations.remote.mirrors import Mirror
from pipeline_cli.plan.sequence import ListedStep
from pipeline_cli.plan.supervised.supervision import Supervision
from pipeline_cli.safe_text import spreadsheet_cell, strict_json
from pipeline_cli.schema import Field, field_from_json, field_to_json
from pipeline_cli.spec.document import Document, parse_step
from pipeline_cli.spec.loading import Spec, load_spec, resolved, to_yaml
from pipeline_cli.spec.models import Python
from pipeline_cli.store.fingerprints import library_versions
from pipeline_cli.tasks import TASKS
from pipeline_cli.tasks.base import Goal, Task
from pipeline_cli.transforms.computed.map import Map
from pipeline_cli.transforms.computed.user_code import code_files
from pipeline_cli.transforms.image.mixing import is_mixed

# Version 1 has one target, at the top of run.json. Version 2 adds `targets`, and keeps the first there too.
FORMAT_VERSION = 2
_LIBRARIES = ("pipeline-cli", "tensorflow", "keras", "numpy", "pyarrow", "pillow")


def code_users(document: Document) -> list[Map | Python]:
    users = [*document.transforms, document.train.model if document.train else None]
    return [user for user in users if isinstance(user, Map | Python) and user.function]


def run_facts(fields: Mapping[str, Field], supervision: Supervision, backbone: str | None) -> dict[str, Any]:
    """What prediction needs besides the spec, the fitted values and the model. `backbone` is its weights' digest."""
    return {
        "source_fields": {name: field_to_json(field) for name, field in fields.items()},
        "features": list(supervision.features),
        **_facts_of_targets(supervision.tasks),
        "weight": supervision.weight,
        "backbone": backbone,
        "preparation": {
            listed.id: {listed.step.name: listed.step.model_dump(exclude_none=True)}
            for listed in supervision.preparation
        },
    }


def _facts_of_targets(tasks: Sequence[Task]) -> dict[str, Any]:
    first = tasks[0]
    return {
        "target": first.field,
        "task": first.name,
        "classes": first.goal.classes,
        "class_counts": first.goal.counts,
        "target_mean": first.goal.mean,
        "target_deviation": first.goal.deviation,
        "targets": [{"field": task.field, "task": task.name, "goal": vars(task.goal)} for task in tasks],
    }


def _only_target(facts: Mapping[str, Any]) -> dict[str, Any]:
    """That of a run of version 1, as an item of `targets`."""
    goal = Goal(facts["classes"], facts["target_mean"], facts["target_deviation"], facts.get("class_counts"))
    return {"field": facts["target"], "task": facts["task"], "goal": vars(goal)}


def default_folder(name: str, *, resume: bool) -> Path:
    """A new one under runs/, or with `resume` the spec's latest there."""
    stem = "".join(character if character.isalnum() or character in "-_" else "-" for character in name)[:100]
    if resume and (earlier := sorted(Path("runs").glob(f"{stem}-{'[0-9]' * 8}-{'[0-9]' * 6}"))):
        return earlier[-1]
    while (path := Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}")).exists():
        time.sleep(0.2)
    return path


@dataclass(frozen=True)
class RunFolder:
    path: Path
    # Where the path only stands in for a folder in a bucket.
    mirror: Mirror | None = None

    @classmethod
    def of(cls, mirror: Mirror, *, with_checkpoint: bool) -> RunFolder:
        if mirror.is_remote and is_file(f"{mirror.address}/run.json"):
            mirror.fetch(lambda name: with_checkpoint or name != "checkpoint.npz", ["code"])
        elif mirror.is_remote and exists(mirror.address):
            # Whatever is there is no run, and neither is this.
            mirror.path.touch()
        return cls(mirror.path, mirror if mirror.is_remote else None)

    @property
    def shown(self) -> str:
        return self.mirror.address if self.mirror else str(self.path)

    def publish(self) -> None:
        if self.mirror:
            self.mirror.publish()

    @property
    def model(self) -> Path:
        return self.path / "model.keras"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def records(self) -> Path:
        """The hashes of its records. A run need not have this file."""
        return self.path / "records.npz"

    @property
    def familiar(self) -> Path:
        """What its data was like, to tell drift by. A run need not have this file."""
        return self.path / "familiar.json"

    def stale_exports(self) -> list[str]:
        """The names of those that are older than the model."""
        exports = (self.path / name for name in ("saved_model", "model.tflite", "model.onnx"))
        return [it.name for it in exports if it.exists() and it.stat().st_mtime_ns < self.model.stat().st_mtime_ns]

    @property
    def is_started(self) -> bool:
        return (self.path / "run.json").exists()

    def refuse_if_taken(self, *, resume: bool) -> None:
        if self.is_started and not resume and (self.checkpoint.exists() or self.model.exists()):
            state = "a finished run" if self.facts()["finished"] else "an unfinished run"
            hint = "Choose another --output, or add --resume to go on with it."
            raise refusal("run-exists", f"this folder holds {state}", self.path, hint=hint)
        if self.path.exists() and not self.is_started and not self._is_empty():
            hint = "Choose another --output."
            raise refusal("run-exists", "this is neither an empty folder nor a run", self.path, hint=hint)

    def _is_empty(self) -> bool:
        return self.path.is_dir() and all(map(is_scratch, self.path.iterdir()))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / FOLDER_LOCK, timeout=0):
                # What a run that was killed left half written.
                for suffix in (self.checkpoint.suffix, self.model.suffix):
                    for file in self.path.glob(f"{PARTIAL}*{suffix}"):
                        file.unlink()
                yield
        except Timeout:
            raise refusal("run-exists", "another process is training in this folder", self.path) from None

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "it is not JSON"
            raise refusal("bad-run", f"this is not a whole run folder: {name}: {cause}", self.path) from None

    def write(self, name: str, data: Any) -> None:
        write_text(self.path / name, strict_json(data) + "\n")

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = self.read("run.json")
        if (version := facts.get("format_version")) not in (1, FORMAT_VERSION):
            message = f"this run has format version {version}, and this pipe reads up to {FORMAT_VERSION}"
            raise refusal("bad-run", message, self.path, hint="Upgrade pipe.")
        return facts

    def source_fields(self) -> dict[str, Field]:
        return {name: field_from_json(field) for name, field in self.facts()["source_fields"].items()}

    def supervision(self, document: Document) -> Supervision:
        """With what the run learnt of its targets, and their options as the document has them."""
        facts, options = self.facts(), document.train.targets if document.train else {}
        preparation = tuple(ListedStep(parse_step(step), key) for key, step in facts["preparation"].items())
        tasks = []
        for target in facts.get("targets") or [_only_target(facts)]:
            name = target["field"]
            if name not in options:
                raise refusal("changed-run", f"this run predicts '{name}', which cannot be changed", self.path)
            goal = Goal(**target["goal"])
            tasks.append(TASKS[target["task"]](name, options[name], goal, is_mixed(document.transforms)))
        return Supervision(tuple(tasks), tuple(facts["features"]), preparation, weight=facts.get("weight"))

    def start(self, document: Document, facts: dict[str, Any], fitted: dict[str, Any], data: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()}
        versions |= {name: version for name, version in library_versions(*_LIBRARIES).items() if version}
        self.write("run.json", {"format_version": FORMAT_VERSION, "finished": False, "versions": versions, **facts})
        write_text(self.path / "spec.yaml", to_yaml(resolved(document)))
        # A fitted class may be infinite, which strict JSON would lose.
        write_text(self.path / "fitted.json", json.dumps(fitted, indent=1) + "\n")
        self.write("data.json", data)
        for number, user in enumerate(code_users(document)):
            for name, file in code_files(str(user.function), user.folder).items():
                copy = self._code_folder(number) / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def finish(self, tasks: Sequence[Task]) -> None:
        self.write("run.json", self.facts() | _facts_of_targets(tasks) | {"finished": True})
        self.publish()

    def write_history(self, history: Sequence[dict[str, Any]]) -> None:
        with (
            replacing(self.path / "history.csv") as temporary,
            open(temporary, "w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, list(history[0]))
            writer.writerow({name: spreadsheet_cell(name) for name in history[0]})
            writer.writerows(history)

    def _code_folder(self, number: int) -> Path:
        return self.path.absolute() / "code" / str(number)

    def spec(self, overrides: Sequence[str] = ()) -> Spec:
        """The run's spec, with its functions taken from the copies here."""
        spec = load_spec(self.path / "spec.yaml", overrides)
        raise_errors(spec.diagnostics)
        document = spec.document
        copies = {id(user): self._code_folder(number) for number, user in enumerate(code_users(document))}

        def local(user: Any) -> Any:
            copy = copies.get(id(user))
            return user.model_copy(update={"folder": str(copy)}) if copy and copy.is_dir() else user

        train = document.train and document.train.model_copy(update={"model": local(document.train.model)})
        changes = {"transforms": list(map(local, document.transforms)), "train": train}
        return replace(spec, document=document.model_copy(update=changes))
