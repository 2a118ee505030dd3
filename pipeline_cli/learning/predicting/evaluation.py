"""Scores a run on labelled data, without taking a record that it trained on for one that it did not.

Its answers are those of `predict`: it has the predictor's reader, steps, fitted values, model and columns. Its plan is
that of a held-out split, which also makes the targets and obeys filters. That is scored by the pass that training ends
with, where Keras takes a loss from logits, so a run's own splits get the scores of its metrics.json.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.inputs import InputReader
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.prediction_file import WriteRows, writing_rows
from pipeline_cli.learning.predicting.predictor import Predictor, Progress, check_table, read_and_prepare
from pipeline_cli.learning.predicting.rows import ScoredRows, csv_cell, kept_names
from pipeline_cli.learning.runs.membership import Membership, hash_records
from pipeline_cli.learning.runs.parts import baseline_outputs
from pipeline_cli.learning.runs.provenance import fingerprint_data, split_changes
from pipeline_cli.learning.scoring.field_values import FieldValues, making_nodes
from pipeline_cli.learning.scoring.groups import Groups, GroupScores
from pipeline_cli.learning.scoring.overlap import SEEN, Overlap, warn_of_leak
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.supervision.examples import Examples


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` has found, each by split."""

    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)
    # The scores with their baselines and ranges.
    judged: dict[str, SplitScores] = field(default_factory=dict)
    groups: dict[str, GroupScores] = field(default_factory=dict)


def evaluate(
    predictor: Predictor,
    paths: Sequence[str],
    split: str | None,
    output: Path | None,
    progress: Progress,
    *,
    judges: bool,
    keep: Sequence[str] = (),
    by: str | None = None,
) -> Evaluation:
    """Scores for the given labelled data as `test`, or else for the run's own held-out splits.

    With `judges`, also their baselines and ranges. The fields to `keep` go beside each row of the `output`, and the
    values of `by` divide each split into groups, which are scored too.
    """
    document = predictor.spec.document
    if paths:
        engine, as_given, needed = _engine_for_input(predictor, paths, keep, by)
    else:
        engine, as_given = predictor.folder.engine_as_trained(predictor.spec), None
        check_table(engine.planner.table, document, predictor.spec.path)
    planner = engine.planner
    if split and split not in planner.rows:
        raise refusal(
            "unknown-split", f"there is no split '{split}'", hint=f"The splits are {', '.join(planner.rows)}."
        )
    splits = [split] if split else [name for name in planner.rows if name != "train"] or ["train"]
    plans = {name: _plan(predictor, engine, name) for name in splits}
    if paths:
        predictor.tell_of_mix()
        predictor.check_plan(engine, plans["test"])
        overlaps = _Overlaps(predictor).of_input(plans["test"], needed)
    else:
        overlaps = _Overlaps(predictor).of_own_data(engine, plans)
    kept = {name: [FieldValues.of(engine, plan, it, as_given) for it in keep] for name, plan in plans.items()}
    groups = {
        name: Groups(plan, FieldValues.of(engine, plan, by, as_given), predictor.tasks)
        for name, plan in plans.items()
        if by is not None
    }
    found = Evaluation()
    writing = writing_rows(output, planner.table, predictor.supervision.targets) if output else contextlib.nullcontext()
    with writing as write:
        parts = {name: Parts.of(plan) for name, plan in plans.items()}
        rows = ScoredRows(planner.table, predictor.tasks, parts.values(), "split")
        if write:
            write([[*rows.header, *kept_names(list(map(csv_cell, keep)), rows.header)]])
        for name, plan in plans.items():
            examples = Examples.from_plan(engine, predictor.supervision, plan)
            watchers = [_counting(progress, len(plan.result.fit_rows if parts[name].nodes else plan.rows))]
            if name in overlaps:
                watchers.append(overlaps[name].add)
            if write:
                watchers.append(functools.partial(_write_rows, write, rows, name, parts[name], kept[name]))
            if groups:
                watchers.append(groups[name].add)
            if judges:
                last_values = baseline_outputs(examples, predictor.tasks, name)
                evaluator = Evaluator(predictor.tasks, last_values, plan.table.source_positions)
                watchers.append(evaluator.add)
            scores = score_split(predictor.model, examples, plan, *watchers)
            if judges:
                found.judged[name] = evaluator.finish(scores)
            if groups:
                found.groups[name] = groups[name].results()
            results = found.scores[name] = {
                **scores,
                SEEN: None,
                **(overlaps[name].results() if name in overlaps else {}),
            }
            if name != "train":
                warn_of_leak("this input" if paths else name, results, document, is_new_data=bool(paths))
    return found


def _write_rows(
    write: WriteRows, rows: ScoredRows, split: str, parts: Parts, kept: Sequence[FieldValues], batch: ScoredBatch
) -> None:
    columns = [map(csv_cell, map(it.text, it.take(batch.positions))) for it in kept]
    write([*row, *more] for row, *more in zip(rows.of(split, parts, batch), *columns, strict=True))


def _counting(progress: Progress, total: int) -> Callable[[ScoredBatch], None]:
    done = 0

    def count(batch: ScoredBatch) -> None:
        nonlocal done
        done += len(batch.positions)
        progress(done, total)

    return count


def _plan(predictor: Predictor, engine: Engine, split: str) -> Plan:
    return engine.resolved_plan(
        lambda name: predictor.supervision.plan(engine.planner, name, training=True, shuffled=False), split
    )


def _engine_for_input(
    predictor: Predictor, paths: Sequence[str], keep: Sequence[str], by: str | None
) -> tuple[Engine, Table | None, frozenset[str]]:
    """Also gives those of the named fields that no step makes, as the input has them, and the fields that were read."""
    plan = _plan(predictor, predictor.planner.engine(None, "test"), "test")
    needed, named = needed_through(plan.nodes, plan.result.schema.fields)[0], []
    for name in [*keep, *([] if by is None else [by])]:
        if nodes := making_nodes(plan, name):
            needed |= needed_through(nodes, [name])[0]
        else:
            named.append(name)
    # Read with its type in training, a field makes the same groups as in the run's own splits.
    needed |= {name for name in named if name == by and name in predictor.run.source_fields}

    def planned(table: Table) -> Engine:
        engine = predictor.planner.engine(table, "test")
        engine.planner.steps = [listed for listed in engine.planner.steps if listed.step.effect != "slice"]
        _plan(predictor, engine, "test")
        return engine

    def read(fields: frozenset[str]) -> tuple[Engine, Table | None, frozenset[str]]:
        reading = functools.partial(InputReader(predictor.run, fields, labelled=True).read_files, paths, named)
        return *read_and_prepare(reading, planned, predictor.spec.document, paths[0]), fields

    # The run may know its records by ids too. The input need not have those, and no record is skipped for their sake.
    membership = predictor.folder.membership()
    if membership and not needed.issuperset(membership.fields) and predictor.spec.document.on_error != "skip":
        with contextlib.suppress(PipeError):
            return read(needed.union(membership.fields))
    return read(needed)


class _Overlaps:
    """Finds the records to be scored that a run has trained on."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._folder, self._supervision = predictor, predictor.folder, predictor.supervision
        self._files = FileHashes(predictor.run.store)

    def of_own_data(self, engine: Engine, plans: dict[str, Plan]) -> dict[str, Overlap]:
        """Raises PipeError unless each split holds the records that it held in the run."""
        membership, overlaps = self._folder.membership() or self._worked_out_membership(engine), {}
        for split, plan in plans.items():
            fields = [name for name in membership.fields if name in plan.table.fields]
            hashes = hash_records(self._files, plan, self._supervision, fields)
            if not membership.is_split(split, hashes):
                raise self._changed_splits_error(f"{split} no longer holds", self._changes(engine))
            overlaps[split] = Overlap(plan, membership.was_trained_on(hashes), self._supervision.tasks)
        return overlaps

    def of_input(self, plan: Plan, fields_read: frozenset[str]) -> dict[str, Overlap]:
        """Empty where they cannot be told."""
        membership = self._folder.membership()
        # Overrides may say where the run's data is now, or only how to read the input.
        for spec in (self._predictor.spec, self._folder.spec()):
            with contextlib.suppress(PipeError):
                membership = membership or self._worked_out_membership(self._folder.engine_as_trained(spec))
        if membership is None:
            notices.info("This run has no list of the records that it trained on, and its data has changed or gone.")
            return {}
        if not fields_read.issuperset(membership.fields):
            return {}
        hashes = hash_records(self._files, plan, self._supervision, membership.fields)
        return {"test": Overlap(plan, membership.was_trained_on(hashes), self._supervision.tasks)}

    def _worked_out_membership(self, engine: Engine) -> Membership:
        if changes := self._changes(engine):
            raise self._changed_splits_error("the splits may no longer hold", changes)
        plans = {split: _plan(self._predictor, engine, split) for split in engine.planner.rows}
        return Membership.of(self._files, plans, self._supervision)[0]

    def _changes(self, engine: Engine) -> list[str]:
        planner, folder = engine.planner, self._folder
        data = fingerprint_data(planner, self._files)
        return split_changes(folder.spec().document, planner.spec.document, folder.read("data.json"), data)

    def _changed_splits_error(self, subject: str, changes: list[str]) -> PipeError:
        message = f"{subject} the same records as in this run: {'; '.join(changes) or 'their content changed'}"
        hint = "Undo the change, or name the labelled data to score: pipe evaluate RUN INPUT."
        return refusal("changed-run", message, self._folder.path, hint=hint)
