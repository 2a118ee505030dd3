"""Scores a run on labelled data, without taking a record that it trained on for one that it did not."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline_cli.compiler.plan.liveness import needed_through
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.learners.keras.feed import Feed
from pipeline_cli.learning.predicting.inputs import PredictionInput, read_input
from pipeline_cli.learning.predicting.predict import Progress, check_series, checked_input, engine_for
from pipeline_cli.learning.predicting.prediction_file import writing_rows
from pipeline_cli.learning.predicting.rows import Rows
from pipeline_cli.learning.runs.membership import Membership
from pipeline_cli.learning.runs.overlap import Overlap, warn_of_leak
from pipeline_cli.learning.runs.provenance import fingerprint_data, split_changes
from pipeline_cli.learning.runs.record_hashes import hash_records
from pipeline_cli.learning.runs.reopening import engine_as_in_run
from pipeline_cli.learning.runs.run_folder import SEEN
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.learning.scoring.objective import Objective
from pipeline_cli.learning.scoring.ranges import Evaluator, SplitScores
from pipeline_cli.learning.scoring.scorer import ScoredBatch, Scorer
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.modalities.time.baseline import last_values
from pipeline_cli.steps.stream.slicing import Slicing


def evaluate(
    run: TrainedRun, paths: Sequence[str], split: str | None, output: Path | None, progress: Progress, *, judges: bool
) -> tuple[dict[str, dict[str, float | None]], dict[str, SplitScores]]:
    """Scores for the given labelled data as `test`, or else for the run's own held-out splits.

    With `judges`, also their baselines and ranges.
    """
    engine = _engine_for_input(run, paths) if paths else engine_as_in_run(run.spec, run.folder)
    planner = engine.planner
    if not paths:
        checked_input(run, planner.table, run.spec.path)
    if split and split not in planner.rows:
        raise refusal(
            "unknown-split", f"there is no split '{split}'", hint=f"The splits are {', '.join(planner.rows)}."
        )
    splits = [split] if split else [name for name in planner.rows if name != "train"] or ["train"]
    plans = {name: _plan(run, engine, name) for name in splits}
    if paths:
        check_series(run, planner, plans["test"])
    overlaps = _overlaps_of_input(run, plans["test"]) if paths else _overlaps_of_own_data(run, engine, plans)
    results: dict[str, dict[str, float | None]] = {}
    judged: dict[str, SplitScores] = {}
    evaluator = Evaluator(run.tasks) if judges else None
    writing = writing_rows(output, planner.table, run.supervision.targets) if output else contextlib.nullcontext()
    with writing as write:
        file = Rows(write, planner.table, run.tasks, scored_in="split") if write else None
        for name, plan in plans.items():
            examples = Examples.from_plan(engine, run.supervision, plan)
            watchers = [_counting(progress, len(plan.rows))]
            if name in overlaps:
                watchers.append(overlaps[name].add)
            if file:
                watchers.append(functools.partial(file.add_scored, name))
            if evaluator:
                evaluator.last_values = last_values(examples, run.tasks, name)
                watchers.append(evaluator.add)
            feed = Feed(engine, plan, examples.for_model, run.placement, scoring=True)
            scores = Scorer(run.model, Objective(run.tasks), feed).run(*watchers)
            if evaluator:
                judged[name] = evaluator.finish(scores)
            results[name] = {**scores, SEEN: None, **(overlaps[name].results() if name in overlaps else {})}
            if name != "train":
                warn_of_leak("this input" if paths else name, results[name], run.spec.document)
    return results, judged


def _counting(progress: Progress, total: int) -> Callable[[ScoredBatch], None]:
    done = 0

    def count(batch: ScoredBatch) -> None:
        nonlocal done
        done += len(batch.positions)
        progress(done, total)

    return count


def _plan(run: TrainedRun, engine: Engine, split: str) -> Plan:
    return engine.resolved_plan(
        lambda name: run.supervision.plan(engine.planner, name, training=True, shuffled=False), split
    )


def _needed_fields(run: TrainedRun) -> frozenset[str]:
    without_data = run.engine(None, "test")
    plan = without_data.resolved_plan(lambda split: run.supervision.plan(without_data.planner, split), "test")
    return needed_through(plan.nodes, plan.result.schema.fields)[0]


def _engine_for_input(run: TrainedRun, paths: Sequence[str]) -> Engine:
    table, _ = read_input(run, PredictionInput(paths), _needed_fields(run), labelled=True)
    engine = engine_for(run, checked_input(run, table, paths[0]), "test")
    engine.planner.steps = [listed for listed in engine.planner.steps if not isinstance(listed.step, Slicing)]
    return engine


def _overlaps_of_own_data(run: TrainedRun, engine: Engine, plans: dict[str, Plan]) -> dict[str, Overlap]:
    """Raises PipeError unless each split holds the records that it held in the run."""
    membership, overlaps = _saved_membership(run) or _worked_out_membership(run, engine), {}
    for split, plan in plans.items():
        fields = [name for name in membership.fields if name in plan.table.fields]
        hashes = hash_records(run.files, plan, run.supervision, fields)
        if not membership.is_split(split, hashes):
            raise _changed_splits_error(run, f"{split} no longer holds", _changes(run, engine))
        overlaps[split] = Overlap(membership, plan, hashes, run.tasks)
    return overlaps


def _overlaps_of_input(run: TrainedRun, plan: Plan) -> dict[str, Overlap]:
    membership = _saved_membership(run)
    # Overrides may say where the run's data is now, or only how to read the input.
    for spec in (run.spec, run.folder.spec()):
        with contextlib.suppress(PipeError):
            membership = membership or _worked_out_membership(run, engine_as_in_run(spec, run.folder))
    if membership is None:
        notices.info("This run has no list of the records that it trained on, and its data has changed or gone.")
        return {}
    if not _needed_fields(run).issuperset(membership.fields):
        return {}
    hashes = hash_records(run.files, plan, run.supervision, membership.fields)
    return {"test": Overlap(membership, plan, hashes, run.tasks)}


def _saved_membership(run: TrainedRun) -> Membership | None:
    return Membership.load(run.folder.records) if run.folder.records.exists() else None


def _worked_out_membership(run: TrainedRun, engine: Engine) -> Membership:
    if changes := _changes(run, engine):
        raise _changed_splits_error(run, "the splits may no longer hold", changes)
    plans = {split: _plan(run, engine, split) for split in engine.planner.rows}
    membership, _ = Membership.of(run.files, plans, run.supervision)
    return membership


def _changes(run: TrainedRun, engine: Engine) -> list[str]:
    planner, folder = engine.planner, run.folder
    return split_changes(
        folder.spec().document, planner.spec.document, folder.read("data.json"), fingerprint_data(planner, run.files)
    )


def _changed_splits_error(run: TrainedRun, subject: str, changes: list[str]) -> PipeError:
    message = f"{subject} the same records as in this run: {'; '.join(changes) or 'their content changed'}"
    hint = "Undo the change, or name the labelled data to score: pipe evaluate RUN INPUT."
    return refusal("changed-run", message, run.folder.path, hint=hint)
