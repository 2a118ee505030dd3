"""Keeps track of which records a run trained on, so that scoring can tell them from unseen ones."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.learning.runs.record_hashes import hash_records, identifying_fields
from pipeline_cli.learning.snapshots.file_hashes import FileHashes
from pipeline_cli.learning.supervision.supervision import Supervision


@dataclass(frozen=True)
class Membership:
    """The hashes of the records that a run trained on, and a digest of each of its splits."""

    # The source's fields that the hashes are made from.
    fields: list[str]
    # In ascending order.
    trained: np.ndarray
    splits: dict[str, str]

    @classmethod
    def of(
        cls, files: FileHashes, plans: Mapping[str, Plan], supervision: Supervision
    ) -> tuple[Membership, dict[str, np.ndarray]]:
        """Also gives each split's hashes."""
        # Steps for train alone may read fields that labelled input need not have.
        fields = identifying_fields(list(plans.values())[-1], supervision)
        hashes = {split: hash_records(files, plan, supervision, fields) for split, plan in plans.items()}
        is_trained = np.isin(plans["train"].rows, plans["train"].result.fit_rows, kind="table")
        splits = {split: _digest(values) for split, values in hashes.items()}
        return cls(fields, np.sort(hashes["train"][is_trained]), splits), hashes

    @classmethod
    def load(cls, path: Path) -> Membership:
        try:
            with np.load(path) as saved:
                return cls(trained=saved["trained"], **json.loads(str(saved["facts"])))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            hint = "Delete this file. `evaluate` then works it out from the run's data."
            raise refusal("bad-run", f"the list of trained records is damaged: {error}", path, hint=hint) from None

    def save(self, path: Path) -> None:
        with replacing(path) as temporary, open(temporary, "wb") as file:
            np.savez(file, trained=self.trained, facts=json.dumps({"fields": self.fields, "splits": self.splits}))

    def is_split(self, split: str, hashes: np.ndarray) -> bool:
        return self.splits.get(split) == _digest(hashes)

    def was_trained_on(self, hashes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.trained, hashes, "right") > np.searchsorted(self.trained, hashes, "left")


def _digest(hashes: np.ndarray) -> str:
    return digest_array(np.sort(hashes))
