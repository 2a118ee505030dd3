"""What a finished run knows, in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.fields import Field
from pipeline_cli.io.store.store import Store
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.decode import Decode


@dataclass(frozen=True)
class TrainedRun:
    """All that it takes to read and prepare new data as a run did. `RunFolder.load` makes one."""

    spec: Spec
    supervision: Supervision
    source_fields: dict[str, Field]
    # By the id of the step that learnt them.
    fitted: Mapping[str, Any]
    profile: TrainingProfile
    store: Store
    # Gives the names of the splits that it had. Few specs need them, and they lie beside a list of all its files.
    splits: Callable[[], Collection[str]]

    @property
    def decoded_fields(self) -> set[str]:
        """Those that a `decode` of the spec reads, in any split."""
        return {step.field for step in self.spec.document.transforms if isinstance(step, Decode)}

    @functools.cached_property
    def fitted_by_field(self) -> dict[str, list[Any]]:
        """What each step that has fitted a field learnt of it, in the steps' order."""
        found: dict[str, list[Any]] = {}
        for fits in self.fitted.values():
            if isinstance(fits, dict):
                for name, fit in fits.items():
                    found.setdefault(name, []).append(fit)
        return found
