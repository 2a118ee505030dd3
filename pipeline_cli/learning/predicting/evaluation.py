"""Scores a run on labelled data, without taking a record that it trained on for one that it did not."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.predicting.parts import Parts
from pipeline_cli.learning.predicting.prediction_file import WriteRows, writing_rows
from pipeline_cli.learning.predicting.predictor import Predictor, Progress
from pipeline_cli.learning.predicting.rows import Rows, csv_cell
from pipeline_cli.learning.runs.membership import Membership, hash_records
from pipeline_cli.learning.runs.parts import baseline_outputs
from pipeline_cli.learning.runs.provenance import fingerprint_data, split_changes
from pipeline_cli.learning.scoring.field_values import FieldValues, making_nodes
from pipeline_cli.learning.scoring.groups import Groups, GroupScores
from pipeline_cli.learning.scoring.overlap import SEEN, Overlap, warn_of_leak
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.scoring.scorer import score_split
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.learning.tasks.base import Task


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
    if paths:
        engine, as_given = _engine_for_input(predictor, paths, keep, by)
    else:
        engine, as_given = predictor.folder.engine_as_trained(predictor.spec), None
    planner = engine.planner
    if not paths:
        predictor.check_table(planner.table, predictor.spec.path)
    if split and split not in planner.rows:
        raise refusal(
            "unknown-split", f"there is no split '{split}'", hint=f"The splits are {', '.join(planner.rows)}."
        )
    splits = [split] if split else [name for name in planner.rows if name != "train"] or ["train"]
    plans = {name: _plan(predictor, engine, name) for name in splits}
    if paths:
        predictor.check_plan(engine, plans["test"])
    overlaps = (
        _overlaps_of_input(predictor, plans["test"]) if paths else _overlaps_of_own_data(predictor, engine, plans)
    )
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
        file = _ScoredRows(write, planner.table, predictor.tasks, parts, keep) if write else None
        for name, plan in plans.items():
            examples = Examples.from_plan(engine, predictor.supervision, plan)
            watchers = [_counting(progress, len(plan.result.fit_rows if parts[name].nodes else plan.rows))]
            if name in overlaps:
                watchers.append(overlaps[name].add)
            if file:
                watchers.append(file.watcher(name, kept[name]))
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
                warn_of_leak("this input" if paths else name, results, predictor.spec.document, is_new_data=bool(paths))
    return found


class _ScoredRows:
    """Writes a row for each scored record, which ends in the kept fields."""

    def __init__(
        self, write: WriteRows, table: Table, tasks: Sequence[Task], parts: dict[str, Parts], keep: Sequence[str]
    ) -> None:
        self._write, self._parts, self._laid_out = write, parts, list[list[Any]]()
        columns = list(dict.fromkeys(column for it in parts.values() for column in it.column_names))
        self._rows = Rows(
            lambda rows: self._laid_out.extend(map(list, rows)), table, tasks, scored_in="split", part_columns=columns
        )
        header = self._laid_out.pop()
        write([[*header, *(f"{name}_input" if name in header else name for name in map(csv_cell, keep))]])

    def watcher(self, split: str, kept: Sequence[FieldValues]) -> Callable[[ScoredBatch], None]:
        def add(batch: ScoredBatch) -> None:
            self._rows.add_scored(split, self._parts[split], batch)
            columns = [map(csv_cell, map(it.text, it.take(batch.positions))) for it in kept]
            self._write([*row, *more] for row, *more in zip(self._laid_out, *columns, strict=True))
            self._laid_out.clear()

        return add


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
) -> tuple[Engine, Table | None]:
    """Also gives those of the named fields that no step makes, as the input has them."""
    plan = _plan(predictor, predictor.planner.engine(None, "test"), "test")
    needed, named = predictor.fields_to_score, []
    for name in [*keep, *([] if by is None else [by])]:
        if nodes := making_nodes(plan, name):
            needed |= needed_through(nodes, [name])[0]
        else:
            named.append(name)
    # Read with its type in training, a field makes the same groups as in the run's own splits.
    needed |= {name for name in named if name == by and name in predictor.run.source_fields}
    table, as_given = predictor.read_labelled(paths, needed, named)
    engine = predictor.planner.engine(table, "test")
    engine.planner.steps = [listed for listed in engine.planner.steps if listed.step.effect != "slice"]
    return engine, as_given


def _overlaps_of_own_data(predictor: Predictor, engine: Engine, plans: dict[str, Plan]) -> dict[str, Overlap]:
    """Raises PipeError unless each split holds the records that it held in the run."""
    membership, overlaps = predictor.folder.membership() or _worked_out_membership(predictor, engine), {}
    for split, plan in plans.items():
        fields = [name for name in membership.fields if name in plan.table.fields]
        hashes = hash_records(predictor.file_hashes, plan, predictor.supervision, fields)
        if not membership.is_split(split, hashes):
            raise _changed_splits_error(predictor, f"{split} no longer holds", _changes(predictor, engine))
        overlaps[split] = Overlap(plan, membership.was_trained_on(hashes), predictor.tasks)
    return overlaps


def _overlaps_of_input(predictor: Predictor, plan: Plan) -> dict[str, Overlap]:
    membership = predictor.folder.membership()
    # Overrides may say where the run's data is now, or only how to read the input.
    for spec in (predictor.spec, predictor.folder.spec()):
        with contextlib.suppress(PipeError):
            membership = membership or _worked_out_membership(predictor, predictor.folder.engine_as_trained(spec))
    if membership is None:
        notices.info("This run has no list of the records that it trained on, and its data has changed or gone.")
        return {}
    if not predictor.fields_to_score.issuperset(membership.fields):
        return {}
    hashes = hash_records(predictor.file_hashes, plan, predictor.supervision, membership.fields)
    return {"test": Overlap(plan, membership.was_trained_on(hashes), predictor.tasks)}


def _worked_out_membership(predictor: Predictor, engine: Engine) -> Membership:
    if changes := _changes(predictor, engine):
        raise _changed_splits_error(predictor, "the splits may no longer hold", changes)
    plans = {split: _plan(predictor, engine, split) for split in engine.planner.rows}
    membership, _ = Membership.of(predictor.file_hashes, plans, predictor.supervision)
    return membership


def _changes(predictor: Predictor, engine: Engine) -> list[str]:
    planner, folder = engine.planner, predictor.folder
    data = fingerprint_data(planner, predictor.file_hashes)
    return split_changes(folder.spec().document, planner.spec.document, folder.read("data.json"), data)


def _changed_splits_error(predictor: Predictor, subject: str, changes: list[str]) -> PipeError:
    message = f"{subject} the same records as in this run: {'; '.join(changes) or 'their content changed'}"
    hint = "Undo the change, or name the labelled data to score: pipe evaluate RUN INPUT."
    return refusal("changed-run", message, predictor.folder.path, hint=hint)
