"""What an audit found when it decoded a split's files, kept for as long as the files stay the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.decode import Decode, registered_merged_decodes
from pipeline_cli.steps.flow import Flow


def _key(table: Table, step: Decode, flow: Flow) -> str:
    files = stamp_files(source for _, source in step.inputs(flow, flow.fit_rows) if isinstance(source, str))
    return digest("audit", table.key, step.fingerprint(), digest_array(flow.fit_rows), files)


def can_be_audited(step: Decode, flow: Flow) -> bool:
    is_indexed = all(name in flow.index for name in step.fields_read)
    # A decode that has taken in a crop can also fail on the crop, which only a run checks.
    return type(step) not in registered_merged_decodes and step.file_format.is_fully_audited and is_indexed


def save_bad_records(store: Store, table: Table, step: Decode, flow: Flow, bad: Mapping[int, Diagnostic]) -> None:
    facts = {"bad": [[position, asdict(found)] for position, found in bad.items()]}
    store.remember(_key(table, step, flow), "the findings of an audit", lambda _: facts)


def known_bad_records(store: Store, table: Table, step: Decode, flow: Flow) -> dict[int, Diagnostic] | None:
    entry = store.open(_key(table, step, flow)) if can_be_audited(step, flow) else None
    return {position: Diagnostic(**found) for position, found in entry.facts["bad"]} if entry else None
