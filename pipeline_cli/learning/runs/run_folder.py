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

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.compiler.spec.document import Document, parse_step
from pipeline_cli.compiler.spec.loading import Spec, load_spec, resolved, to_yaml
from pipeline_cli.compiler.spec.models import Python
from pipeline_cli.core.diagnostics import notices, raise_errors, refusal
from pipeline_cli.core.fields import Field, field_from_json, field_to_json
from pipeline_cli.core.safe_text import spreadsheet_cell, strict_json
from pipeline_cli.core.variables import changed_references, value_checks
from pipeline_cli.core.wording import listing
from pipeline_cli.io.atomic_writes import FOLDER_LOCK, is_scratch, replacing, write_text
from pipeline_cli.io.locations.access import exists, is_file
from pipeline_cli.io.locations.remote.mirrors import Mirror
from pipeline_cli.io.scratch import clear_abandoned
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data
from pipeline_cli.learning.runs.trust import is_own_code, sign_code
from pipeline_cli.learning.runs.upgrades import upgraded_facts, with_earlier_defaults
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.tasks.base import Target, Task, registered_tasks
from pipeline_cli.modalities.image.steps.mixing import is_mixed
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.computed.user_code import code_files

# `upgrades.py` says how the earlier ones differ.
FORMAT_VERSION = 3
# Among a split's scores: how many of its records were trained on, and the prefix of each score without those.
SEEN = "seen_in_training"
UNSEEN = "unseen_"
_LIBRARIES = ("pipeline-cli", "tensorflow", "keras", "numpy", "pyarrow", "pillow")


def code_users(document: Document) -> list[Map | Python]:
    users = [*document.transforms, document.train.model if document.train else None]
    return [user for user in users if isinstance(user, Map | Python) and user.function]


def _calls(document: Document) -> list[tuple[str, str | None, dict[str, Any]]]:
    return [(str(user.function), user.folder, user.args) for user in code_users(document)]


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
        "classes": first.target.classes,
        "class_counts": first.target.counts,
        "target_mean": first.target.mean,
        "target_deviation": first.target.deviation,
        "targets": [{"field": task.field, "task": task.name, "goal": vars(task.target)} for task in tasks],
    }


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
    def training_profile(self) -> Path:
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
    def claimed(self, planner: Planner) -> Iterator[None]:
        """Keeps other processes from training in it, and keeps it from whoever cannot read the planner's data."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / FOLDER_LOCK, timeout=0):
                clear_abandoned(self.path)
                keep_as_private_as_data(self.path, planner)
                yield
                keep_as_private_as_data(self.path, planner)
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
        if (version := facts.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            message = f"this run has format version {version}, and this pipe reads up to {FORMAT_VERSION}"
            raise refusal("bad-run", message, self.path, hint="Upgrade pipe.")
        return upgraded_facts(facts)

    @property
    def has_earlier_defaults(self) -> bool:
        """Whether it was begun by a release whose specs meant something else, which it then keeps for good."""
        has_trained = self.is_started and (self.checkpoint.exists() or self.model.exists())
        return has_trained and bool(self.facts().get("earlier_defaults"))

    def source_fields(self) -> dict[str, Field]:
        return {name: field_from_json(field) for name, field in self.facts()["source_fields"].items()}

    def supervision(self, document: Document) -> Supervision:
        """With what the run learnt of its targets, and their options as the document has them."""
        facts, options = self.facts(), document.train.targets if document.train else {}
        preparation = tuple(ListedStep(parse_step(step), key) for key, step in facts["preparation"].items())
        if any(isinstance(listed.step, Map) and listed.step.function for listed in preparation):
            raise refusal("bad-run", "run.json names a function, which no run that pipe wrote does", self.path)
        tasks = []
        for target in facts["targets"]:
            name = target["field"]
            if name not in options:
                raise refusal("changed-run", f"this run predicts '{name}', which cannot be changed", self.path)
            learnt_target = Target(**target["goal"])
            tasks.append(
                registered_tasks.by_name[target["task"]](
                    name, options[name], learnt_target, is_mixed(document.transforms)
                )
            )
        return Supervision(tuple(tasks), tuple(facts["features"]), preparation, weight=facts.get("weight"))

    def start(self, document: Document, facts: dict[str, Any], fitted: dict[str, Any], data: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()}
        versions |= {name: version for name, version in library_versions(*_LIBRARIES).items() if version}
        facts = {"format_version": FORMAT_VERSION, "finished": False, "versions": versions, **facts}
        if self.has_earlier_defaults:
            facts["earlier_defaults"] = True
        if checks := value_checks([user.args for user in code_users(document)]):
            facts["variables"] = checks
        self.write("run.json", facts)
        write_text(self.path / "spec.yaml", to_yaml(resolved(document)))
        # A fitted class may be infinite, which strict JSON would lose.
        write_text(self.path / "fitted.json", json.dumps(fitted, indent=1) + "\n")
        self.write("data.json", data)
        if code_users(document):
            self._copy_code(document)
            self.write("run.json", facts | {"code_signature": sign_code(_calls(document), self.path / "code")})

    def _copy_code(self, document: Document) -> None:
        """In place of all that is there, which would otherwise be signed too."""
        sources = {
            self._code_folder(number) / name: file.read_bytes()
            for number, user in enumerate(code_users(document))
            for name, file in code_files(str(user.function), user.folder).items()
        }
        shutil.rmtree(self.path / "code", ignore_errors=True)
        for copy, content in sources.items():
            with replacing(copy) as temporary:
                temporary.write_bytes(content)

    def refuse_foreign_code(self) -> None:
        """Raises PipeError if using the run would run code that this user did not train it with."""
        signature, calls = self.facts().get("code_signature"), _calls(self.saved_spec().document)
        code = self.path / "code"
        if (calls or code.exists()) and not is_own_code(signature, calls, code):
            named = listing([function for function, *_ in calls]) or "code/"
            message = f"this run calls Python code ({named}), and nothing shows that you trained it with that code"
            hint = "Read its spec.yaml and code/. If you trust them, add --trust-code, or in Python trust_code=True."
            raise refusal("untrusted-code", message, self.path, hint=hint)

    def warn_of_changed_variables(self, document: Document) -> None:
        """A new key does no harm, but a new factor gives other features, and only the user knows which it is."""
        for reference in changed_references(
            [user.args for user in code_users(document)], self.facts().get("variables")
        ):
            notices.warning("warning: %s has another value than it had when this run was trained.", reference)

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

    def saved_spec(self, overrides: Sequence[str] = ()) -> Spec:
        """The content of spec.yaml, as a user's own spec would be read."""
        # A function's variables need be set only if it is called.
        spec = load_spec(self.path / "spec.yaml", overrides, with_data=False)
        raise_errors(spec.diagnostics)
        return spec

    def spec(self, overrides: Sequence[str] = ()) -> Spec:
        """The run's spec as it was meant, with its functions taken from the copies here."""
        spec = self.saved_spec(overrides)
        return self.with_own_code(with_earlier_defaults(spec) if self.has_earlier_defaults else spec)

    def with_own_code(self, spec: Spec) -> Spec:
        document = spec.document
        copies = {id(user): self._code_folder(number) for number, user in enumerate(code_users(document))}

        def local(user: Any) -> Any:
            copy = copies.get(id(user))
            return user.model_copy(update={"folder": str(copy)}) if copy and copy.is_dir() else user

        train = document.train and document.train.model_copy(update={"model": local(document.train.model)})
        changes = {"transforms": list(map(local, document.transforms)), "train": train}
        return replace(spec, document=document.model_copy(update=changes))
