"""The class that owns a run's folder: it begins a run there, tells whether one may go on, and opens it again."""

from __future__ import annotations

import contextlib
import csv
import functools
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline_cli.compiler.plan.dependencies import nodes_for
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.plan.splitting.splits import divide
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec, load_spec, resolved, to_yaml
from pipeline_cli.core.diagnostics import SpecError, notices, raise_errors, refusal
from pipeline_cli.core.fields import Field, field_from_json
from pipeline_cli.core.safe_text import spreadsheet_cell, strict_json
from pipeline_cli.core.variables import changed_references
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.atomic_writes import FOLDER_LOCK, is_scratch, replacing, write_text
from pipeline_cli.io.locations.access import exists, is_file
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.lookup_cache import lookup_cache, reset_lookup_cache
from pipeline_cli.io.locations.mirrors import Mirror, mirrored
from pipeline_cli.io.scratch import clear_abandoned
from pipeline_cli.io.store.store import Store
from pipeline_cli.learning.learner import registered_learners
from pipeline_cli.learning.runs.facts import facts_of_targets, first_facts, supervision_in
from pipeline_cli.learning.runs.given_code import with_unwritten
from pipeline_cli.learning.runs.membership import Membership
from pipeline_cli.learning.runs.own_code import copy_code, refuse_foreign_code, with_copied_code
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data
from pipeline_cli.learning.runs.plugins import require_plugins, warn_of_other_versions
from pipeline_cli.learning.runs.provenance import has_given_data, has_unhashed_files
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.learning.runs.upgrades import upgrade, with_earlier_defaults, without_earlier_defaults
from pipeline_cli.learning.snapshots.file_lists import FileList, file_changes
from pipeline_cli.learning.snapshots.locks import LOCK, read_lock, write_lock
from pipeline_cli.learning.snapshots.profiles import Profile, type_text
from pipeline_cli.learning.snapshots.settings import code_users, settings
from pipeline_cli.learning.snapshots.snapshots import Snapshot
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.tasks.base import Task, registered_tasks
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.mix import Mix

_RECORDS = "records.npz"
_PROFILE = "familiar.json"
# By file, the keys that every release has written.
_NEEDED_KEYS = {"data.json": {"records", "code", "files"}, "metrics.json": {"history"}}
# Where a run trained says nothing about where it is used.
_FOR_USE_ANYWHERE = ("runtime.service=null", "runtime.device=auto", "runtime.strategy=single")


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
    """One training run on disk. It stands alone: it can be moved, and needs no training data."""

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

    @classmethod
    @contextlib.contextmanager
    def opened(cls, address: str) -> Iterator[RunFolder]:
        """An existing run, for reading. One in a bucket is used from a copy."""
        # This process may have listed the bucket before the run was there.
        reset_lookup_cache(lookup_cache().store)
        if not is_file(f"{absolute(address)}/run.json"):
            hint = "`pipe run` makes one, under runs/ by default."
            raise refusal("bad-run", "this is not a run folder", address, hint=hint)
        with mirrored(address, writes=False) as mirror:
            yield cls.of(mirror, with_checkpoint=False)

    # Its files.

    @property
    def shown(self) -> str:
        return self.mirror.address if self.mirror else str(self.path)

    @property
    def model(self) -> Path:
        """The file of whichever learner has saved a model here. It does not exist if none has."""
        files = [self.path / learner.model_file for learner in registered_learners]
        return next(filter(Path.exists, files), files[0])

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def is_started(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def has_trained(self) -> bool:
        return self.is_started and (self.checkpoint.exists() or self.model.exists())

    def stale_exports(self) -> list[str]:
        """The names of those that are older than the model."""
        exports = (self.path / name for name in ("saved_model", "model.tflite", "model.onnx"))
        return [it.name for it in exports if it.exists() and it.stat().st_mtime_ns < self.model.stat().st_mtime_ns]

    def read(self, name: str) -> dict[str, Any]:
        """One of its JSON files. Raises PipeError."""
        try:
            content = json.loads((self.path / name).read_bytes())
            if isinstance(content, dict) and content.keys() >= _NEEDED_KEYS.get(name, set()):
                return content
            cause = "it holds something else"
        except (OSError, ValueError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or "it is not JSON"
        raise refusal("bad-run", f"this is not a whole run folder: {name}: {cause}", self.path)

    def write(self, name: str, data: Any) -> None:
        write_text(self.path / name, strict_json(data) + "\n")

    def publish(self) -> None:
        """Copies what has changed to the bucket, if the run lies in one."""
        if self.mirror:
            self.mirror.publish()

    @contextlib.contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Gives a clear error for files that are JSON, but not a run's."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise refusal("bad-run", f"this is not a whole run folder: {error!r}", self.path) from None

    # Training in it.

    def refuse_if_taken(self, *, resume: bool) -> None:
        if self.has_trained and not resume:
            state = "a finished run" if self.facts()["finished"] else "an unfinished run"
            hint = "Choose another --output, or add --resume to go on with it."
            raise refusal("run-exists", f"this folder holds {state}", self.path, hint=hint)
        is_empty = self.path.is_dir() and all(map(is_scratch, self.path.iterdir()))
        if self.path.exists() and not self.is_started and not is_empty:
            hint = "Choose another --output."
            raise refusal("run-exists", "this is neither an empty folder nor a run", self.path, hint=hint)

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

    def begin(
        self,
        planner: Planner,
        supervision: Supervision,
        plan: Plan,
        data: dict[str, Any],
        membership: Membership,
        snapshot: Snapshot | None,
        **more_facts: Any,
    ) -> None:
        """Writes all that is known before the first step. `plan` is that of train, and `data` its fingerprint."""
        document, facts = planner.spec.document, first_facts(planner, supervision) | more_facts
        facts["earlier_defaults"] = self.has_earlier_defaults
        self.write("run.json", facts)
        write_text(self.path / "spec.yaml", to_yaml(_as_saved(document)))
        # A fitted class may be infinite, which strict JSON would lose.
        write_text(self.path / "fitted.json", json.dumps(fitted_values(planner), indent=1) + "\n")
        self.write("data.json", data)
        if code_users(document):
            self.write("run.json", facts | {"code_signature": copy_code(document, self.path / "code")})
        membership.save(self.path / _RECORDS)
        _profile_of(plan, supervision).save(self.path / _PROFILE)
        if snapshot:
            write_lock(self.path / LOCK, {os.path.basename(planner.spec.path): snapshot})
        self.publish()

    def write_history(self, history: Sequence[dict[str, Any]]) -> None:
        with (
            replacing(self.path / "history.csv") as temporary,
            open(temporary, "w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, list(history[0]))
            writer.writerow({name: spreadsheet_cell(name) for name in history[0]})
            writer.writerows(history)

    def finish(self, tasks: Sequence[Task]) -> None:
        self.write("run.json", self.facts() | facts_of_targets(tasks) | {"finished": True})
        self.publish()

    def content_changes(self, membership: Membership, snapshot: Snapshot | None) -> list[str]:
        """Where data.json knows files by their sizes alone, how the data differs by the lock or the records' hashes."""
        if not (self.checkpoint.exists() and has_unhashed_files(self.read("data.json"))):
            return []
        if snapshot and (self.path / LOCK).exists():
            [locked] = read_lock(self.path / LOCK).values()
            return list(file_changes(locked.files, snapshot.files))
        saved = (self.membership() or membership).splits
        return [f"{split} holds other records" for split, held in saved.items() if membership.splits.get(split) != held]

    # Reading it.

    def facts(self) -> dict[str, Any]:
        """The content of run.json, in the newest format."""
        with self.reporting_damage():
            return upgrade(self.read("run.json"), self.path)

    @property
    def has_earlier_defaults(self) -> bool:
        """Whether it was begun by a release whose specs meant something else, which it then keeps for good."""
        return self.has_trained and bool(self.facts()["earlier_defaults"])

    def source_fields(self) -> dict[str, Field]:
        return {name: field_from_json(field) for name, field in self.facts()["source_fields"].items()}

    def supervision(self, document: Document) -> Supervision:
        return supervision_in(self.facts(), document, self.path)

    def profile(self) -> TrainingProfile:
        return TrainingProfile.load(self.path / _PROFILE)

    def membership(self) -> Membership | None:
        """None if it has no list of its records."""
        return Membership.load(self.path / _RECORDS) if (self.path / _RECORDS).exists() else None

    def saved_spec(self, overrides: Sequence[str] = ()) -> Spec:
        """The content of spec.yaml, as a user's own spec would be read."""
        facts = self.facts()
        require_plugins(facts["plugins"], self.path)
        # No records stand in for those that were in memory, unless an override says where they are now.
        has_source = not facts.get("data_in_memory") or any(
            it.startswith(("source=", "source.type=")) for it in overrides
        )
        # A function's variables need be set only if it is called.
        spec = load_spec(self.path / "spec.yaml", overrides, with_data=False, data=None if has_source else [])
        raise_errors(spec.diagnostics)
        return spec

    def spec(self, overrides: Sequence[str] = ()) -> Spec:
        """The run's spec as it was meant, with its functions taken from the copies here."""
        spec = with_unwritten(self.saved_spec(overrides), self.facts().get("unwritten_functions", {}))
        return with_copied_code(with_earlier_defaults(spec) if self.has_earlier_defaults else spec, self.path / "code")

    def load(self, overrides: Sequence[str] = (), *, trust_code: bool = False) -> TrainedRun:
        """A finished run, for use. Raises PipeError if its code is not this user's, unless it is to be trusted."""
        if not trust_code:
            refuse_foreign_code(self.saved_spec().document, self.path / "code", self.facts().get("code_signature"))
        spec = self.spec([*_FOR_USE_ANYWHERE, *overrides])
        if not self.model.exists():
            raise refusal("bad-run", "this run has no model yet", self.path, hint="Finish it with `pipe run --resume`.")
        self.warn_of_changed_environment(spec.document)
        with self.reporting_damage():
            # Weights count only in training.
            supervision, fields = replace(self.supervision(spec.document), weight=None), self.source_fields()
        profile = self.profile()
        if isinstance(mix := spec.document.source, Mix):
            for name, own in mix.retyped_in_new_data(fields).items():
                fields[name] = fields[own]
                # It tells of another part's values.
                profile.fields.pop(name, None)
        store = Store.from_environment(enabled=spec.document.runtime.store)
        splits = functools.cache(lambda: list(self.read("data.json")["records"]))
        return TrainedRun(spec, supervision, fields, self.read("fitted.json"), profile, store, splits)

    def warn_of_changed_environment(self, document: Document) -> None:
        """Another version of a plugin, or another value of a variable, may or may not give other features."""
        facts = self.facts()
        warn_of_other_versions(facts["plugins"])
        for reference in changed_references([user.args for user in code_users(document)], facts.get("variables")):
            notices.warning("warning: %s has another value than it had when this run was trained.", reference)

    def planner_as_trained(self, planner: Planner) -> Planner:
        """With the run's own types and fitted values, whatever would be inferred or fitted now."""
        spec, document, table, rows = planner.spec, planner.spec.document, planner.table, planner.rows
        retyped = {
            name: field
            for name, field in self.source_fields().items()
            if name in table.fields and table.fields[name].dtype != field.dtype
        }
        if retyped:
            try:
                table = document.source.read(ReadContext(planner.store, document.on_error == "skip", retyped))
                opened = Planner(spec, planner.store, table, table.schema, {}).files_of_parts
                rows = divide(table, document.source, document.split, document.seed, opened)
            except SpecError as error:
                raise spec.refusal(error.under("source")) from None
        return Planner(spec, planner.store, table, table.schema, rows, self.read("fitted.json"))

    def engine_as_trained(self, spec: Spec) -> Engine:
        """For the run's own data, which must still be where the spec says."""
        if has_given_data(spec.document):
            message = "this run was trained on data that was in memory, and keeps no copy of it"
            hint = 'Score a file with `pipe evaluate RUN INPUT`, or add --set "source={type: parquet, path: FILE}".'
            raise refusal("no-files", message, self.path, hint=hint)
        planner = Planner.open(spec)
        raise_errors(planner.errors)
        engine = Engine(self.planner_as_trained(planner))
        engine.plan(next(iter(planner.rows)))
        return engine

    def snapshot(self) -> tuple[str | None, Snapshot]:
        """Its spec and data as `diff` and `compare` see them, with the name of the spec's file if it has a lock."""
        document = with_copied_code(self.saved_spec(), self.path / "code").document
        own: dict[str, Any] = {"settings": settings(document), "all_settings": settings(document, with_defaults=True)}
        if self.has_earlier_defaults:
            own["settings"] = without_earlier_defaults(own["settings"])
        if (self.path / LOCK).exists():
            [(name, snapshot)] = read_lock(self.path / LOCK).items()
            return name, replace(snapshot, **own)
        data, target = self.read("data.json"), self.facts()["targets"][0]
        checksums = {name: stamp.split()[1] for name, stamp in data["files"].items()}
        counts = zip(target["goal"]["classes"], target["goal"]["counts"] or (), strict=False)
        balance = {name: {"train": count} for name, count in counts}
        return None, Snapshot(
            length=sum(data["records"].values()),
            records=data["records"],
            fields={name: Profile(type=type_text(field)) for name, field in self.source_fields().items()},
            classes={target["field"]: balance}
            if balance and registered_tasks.by_name[target["task"]].has_one_class
            else {},
            files=FileList({name: crc if len(crc) == 8 else "" for name, crc in checksums.items()}),
            members=None,
            **own,
        )


def _as_saved(document: Document) -> dict[str, Any]:
    """The options for a program's data have no `type`, so that the saved spec can be loaded with `data` again."""
    if not has_given_data(document):
        return resolved(document)
    return resolved(document) | {"source": document.source.model_dump(exclude_defaults=True)}


def fitted_values(planner: Planner) -> dict[str, Any]:
    """What a run keeps of all that the planner has learnt. A key with an @ holds for one split alone."""
    return {key: value for key, value in planner.learned.items() if "@" not in key}


def _profile_of(plan: Plan, supervision: Supervision) -> TrainingProfile:
    nodes, needed = nodes_for([node for node in plan.nodes if not node.step.selects_records], supervision.features)
    categories = [name for node in nodes for name in node.step.fields_for("categories")]
    additions = {key: value for part in registered_parts for key, value in part.profile(plan).items()}
    return TrainingProfile.of(plan.table, needed & plan.table.fields.keys(), categories, additions)
