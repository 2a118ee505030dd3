"""Finds the images that are resized or recompressed copies of one in an earlier split."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.learning.audits import AuditCheck, AuditContext
from pipeline_cli.modalities.image.audit_checks.images import ImageFacts
from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import Look, closest_copies


class Lookalikes(AuditCheck):
    """Compares the first image of each record. An exact copy is left to `split-leak`."""

    rank = 65

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        splits, names, digests = audit.splits, list(audit.planner.rows), audit.digests
        looks: dict[int, Look] = {}
        for file in audit.opened[ImageFacts]:
            if file.facts.look:
                looks.setdefault(file.position, file.facts.look)
        for number in range(1, len(names)):
            earlier = [position for position in looks if 0 <= splits[position] < number]
            taken = {digests[position] for position in earlier}
            later = sorted(it for it in looks if splits[it] == number and digests[it] not in taken)
            sought, known = ([looks[position] for position in side] for side in (later, earlier))
            for copy, original in closest_copies(sought, known):
                other = f"{audit.record_name(earlier[original])} in {names[splits[earlier[original]]]}"
                message = f"this {names[number]} image looks like a copy of {other}"
                yield replace(audit.planner.table.fault(later[copy], "near-duplicate", message), severity="warning")
