"""Compares finished runs: the settings in which they differ, and their scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import listing
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.snapshots.settings import beside_variables, differing
from pipeline_cli.learning.snapshots.snapshots import Snapshot

SCORED_SPLITS = ("validation", "test")


@dataclass(frozen=True)
class _Run:
    address: str
    snapshot: Snapshot
    # As `pipe compare` gives them.
    results: dict[str, Any]

    def records(self, split: str, *, is_listed: bool) -> str:
        """Equal for runs that scored the same. With no lists of records, all that decides a split must be equal."""
        snapshot, folds = self.snapshot, split == "validation" and self.results["folds"]
        if is_listed and snapshot.members:
            digests = snapshot.members.digests
            return digest(digests["train"], digests.get(split)) if folds else digests[split]
        deciding = {
            key: value for key, value in snapshot.settings.items() if key.startswith(("seed", "split.", "source."))
        }
        checksums = sorted(hashed[:8] for hashed in (snapshot.files.hashes or {}).values())
        return digest(deciding, checksums, snapshot.records.get(split), bool(folds))


def compare(addresses: Sequence[str]) -> dict[str, Any]:
    runs = list(map(_read_run, addresses))
    keys = [
        key
        for key in differing(*(run.snapshot.all_settings for run in runs))
        if any(key in run.snapshot.settings for run in runs) and not key.startswith("tune.")
    ]
    shown = {key: beside_variables([run.snapshot.all_settings.get(key) for run in runs]) for key in keys}
    return {
        "runs": [
            {"run": run.address, "differs": {key: values[number] for key, values in shown.items()}, **run.results}
            for number, run in enumerate(runs)
        ],
        "warnings": list(_scoring_warnings(runs)),
    }


def _read_run(address: str) -> _Run:
    with RunFolder.opened(address) as folder, folder.reporting_damage():
        if not folder.facts()["finished"]:
            raise refusal(
                "bad-run", "this run has no scores yet", folder.path, hint="Finish it with `pipe run --resume`."
            )
        metrics = folder.read("metrics.json")
        results = {split: metrics.get(split) and dict(metrics[split]) for split in SCORED_SPLITS}
        results |= {key: dict(metrics.get(key, {})) for key in ("interval", "spread")}
        return _Run(address, folder.snapshot()[1], results | {"folds": len(metrics.get("folds", ())) or None})


def _scoring_warnings(runs: Sequence[_Run]) -> Iterator[str]:
    for split in SCORED_SPLITS:
        scored, groups = [run for run in runs if run.results[split]], dict[str, list[str]]()
        is_listed = all(run.snapshot.members for run in scored)
        for run in scored:
            groups.setdefault(run.records(split, is_listed=is_listed), []).append(run.address)
        if len(groups) > 1:
            sides = " | ".join(listing(group, 4) for group in groups.values())
            verb = "were" if is_listed else "may have been"
            yield f"on {split}, these runs {verb} scored on different records, so the scores do not compare: {sides}"
