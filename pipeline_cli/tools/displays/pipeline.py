"""Shows a pipeline from its plan, without running a step."""

from __future__ import annotations

from dataclasses import replace

from pipeline_cli.compiler.plan.counting import count_split
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import registered_rules
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.fields import Count
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.wording import listing
from pipeline_cli.learning.checking import validate_open
from pipeline_cli.learning.runs.provenance import has_given_data
from pipeline_cli.tools.displays import html, plain_text
from pipeline_cli.tools.explain import written_rows

# With more records than this, the rules that read the data would make a display slow.
_MOST_RECORDS_CHECKED = 50_000
# More would push the steps off the screen.
_FIELDS_SHOWN = 24


def pipeline_text(planner: Planner) -> str:
    counts = ", ".join(f"{split} {records}" for split, records, _ in _splits(planner))
    rows = [list(row.values()) for row in written_rows(planner.plan(next(iter(planner.rows))))]
    return plain_text(f"Pipeline of {_source(planner)}. Records: {counts}", [["step", "elements", "gives"], *rows])


def pipeline_html(planner: Planner) -> str:
    # A data set that is read by position would have to be read whole.
    reads_data = planner.table.length <= _MOST_RECORDS_CHECKED and not planner.table.fetch
    rules = [rule for rule in registered_rules if reads_data or not rule.needs_data]
    # What the rules find must not become the errors of the pipeline itself.
    checked = validate_open(
        replace(planner, learned=dict(planner.learned), errors={}, plans=dict(planner.plans)), rules
    )
    plan, fields = planner.plan(next(iter(planner.rows))), list(planner.schema.fields.items())
    return html(
        "pipeline",
        source=_source(planner),
        splits=_splits(planner),
        fields=fields[:_FIELDS_SHOWN],
        more_fields=len(fields[_FIELDS_SHOWN:]),
        split=plan.split,
        steps=[list(row.values()) for row in written_rows(plan)][1:],
        supervision=checked.supervision,
        findings=checked.diagnostics,
        has_checked_data=reads_data,
    )


def _source(planner: Planner) -> str:
    source = planner.spec.document.source
    if has_given_data(planner.spec.document):
        return "data in memory"
    places = planner.table.inputs if len(planner.table.inputs) == 1 else list(dict.fromkeys(source.roots()))
    return f"{source.type} {listing([redacted(shown_path(place)) for place in places], 3)}".strip()


def _splits(planner: Planner) -> list[tuple[str, str, str]]:
    """Each with its records, and the elements that iterating gives."""
    counts = {split: count_split(planner, split) for split in planner.rows}
    return [(name, str(Count(it.records, it.exact)), str(Count(it.elements, it.exact))) for name, it in counts.items()]
