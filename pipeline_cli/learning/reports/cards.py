"""Shows records as HTML, for `pipe view` and report.html: as cards of their previews, or as a table.

The HTML holds its media, and has no script and no `style` attribute. `templates.stylesheet()` goes with it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from markupsafe import Markup

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.core.wording import error_text
from pipeline_cli.learning.reports.distributions import distribution
from pipeline_cli.learning.reports.looks import Look
from pipeline_cli.learning.reports.previews import Sample, caption, preview_of, previews_in
from pipeline_cli.learning.reports.templates import environment
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.decode import Decode, path_of
from pipeline_cli.steps.formats.base import FileFormat, format_of

_MOST_LOOKS = 12  # on a card; enough for the views of most recipes
_MOST_FIELDS = 60  # captions on a card, or columns of a table
_LONGEST_DECODING = 3e9  # nanoseconds that a file may be expected to take, only to be looked at


@dataclass(frozen=True)
class _File:
    """A field with a path or bytes that can be shown, though no step has decoded it yet."""

    source: str | bytes
    format: FileFormat
    scope: Scope


def has_cards(sample: Sample) -> bool:
    """Whether the records have, or name, anything that a preview shows. Others suit a table."""
    decodes = [step.result(scope) for step, scope in _decodes(sample.plan) if step.field in sample.fields]
    has_files = any(field.kind in (PATH, BYTES) for field in sample.fields.values())
    return bool(previews_in(sample.flow)) or has_files or any(preview_of("", field) for field in decodes)


def table(sample: Sample, headings: Sequence[tuple[str, str]], *, distributions: bool = True) -> Markup:
    """Each record's heading is a text, and the address that it leads to."""
    fields = dict(itertools.islice(sample.fields.items(), _MOST_FIELDS))
    spreads = {name: distribution(name, sample) for name in fields if distributions}
    rows = [
        (heading, [caption(record[name], field, literal=sample.is_searchable) for name, field in fields.items()])
        for heading, record in zip(headings, sample.records, strict=True)
    ]
    return Markup(_macros().table(fields, spreads, rows, len(sample.fields) - len(fields)))


def card(
    record: Record, sample: Sample, redrawn: Callable[[Look], Iterable[Look]] | None = None, *, captions: bool = True
) -> Markup:
    """A record's looks, and a caption for every other field. `redrawn` gives what to show in place of each look.

    A failure becomes a note, since one bad file, or a fault in a plugin, should not hide the other records.
    """
    macros, figures = _macros(), list[Markup]()
    captioned = {name: (record[name], field) for name, field in sample.fields.items() if captions}

    @contextlib.contextmanager
    def noting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            figures.append(macros.figure(name, Look(note=f"cannot be shown: {error_text(error)}")))

    # By the field that a file is decoded into, the field that names it.
    files = {}
    for name, file in _files(record, sample):
        with noting_failure(name):
            record, sample = _with_decoded(file, record, sample)
            files[file.format.output] = name
    for name, preview in itertools.islice(previews_in(sample.flow).items(), _MOST_LOOKS):
        with noting_failure(name):
            looks = list(itertools.islice(preview.looks(name, record, sample), _MOST_LOOKS))
            looks = [it for look in looks for it in redrawn(look)] if redrawn else looks
            figures += [macros.figure(files.get(name, name), look) for look in looks]
            for covered in {name, *preview.covers(name, sample.flow)} - files.keys():
                captioned.pop(covered, None)
    names = itertools.islice(captioned, _MOST_FIELDS)
    texts = {name: caption(*captioned[name], literal=sample.is_searchable) for name in names}
    return Markup(macros.card(figures, texts, len(captioned) - len(texts)))


def _macros() -> Any:
    return environment().get_template("cards.html.j2").module


def _decodes(plan: Plan | None) -> Iterator[tuple[Decode, Scope]]:
    if plan:
        yield from ((node.step, node.scope) for node in plan.nodes if isinstance(node.step, Decode))
        yield from (found for part in plan.parts.values() for found in _decodes(part))


def _files(record: Record, sample: Sample) -> Iterator[tuple[str, _File]]:
    """Each is read as the plan's `decode` would read it, or else as its name or first bytes suggest."""
    decodes = {step.field: (step, scope) for step, scope in _decodes(sample.plan)}
    for name, field in sample.fields.items():
        if not (field.is_text and field.shape == () and (value := record[name])):
            continue
        if name in decodes:
            step, scope = decodes[name]
            file = _File(value if field.kind == BYTES else path_of(step.root, value), step.file_format, scope)
        elif field.kind in (PATH, BYTES):
            source = value if field.kind == BYTES else path_of(None, value)
            format = format_of(source) if isinstance(source, str) else format_of(content=source)
            if not (format and format.is_media):
                continue
            file = _File(source, format(field=name, into=f"{name}, decoded"), Scope())
        else:
            continue
        result = file.format.result(file.scope)
        # A path stays in its record once it is decoded, and what was made of it may have another name by now.
        if not any(
            not other.is_text and (type(other.kind) is type(result.kind) or (other.is_raster and result.is_raster))
            for other in sample.fields.values()
        ):
            yield name, file


def _with_decoded(file: _File, record: Record, sample: Sample) -> tuple[Record, Sample]:
    """As after a `decode`, so that masks and boxes find their image. Unchanged if no preview would show the value."""
    format, scope = file.format, file.scope
    if format.learns_from_files and not scope.learned:
        scope = replace(scope, learned=format.learn(iter([file.source])))
    field = format.result(scope)
    if not (preview := preview_of(format.output, field)):
        return record, sample
    if format.has_headers and format.read_header(file.source).nanoseconds > _LONGEST_DECODING:
        raise ValueError("the file is too large")
    record = {**record, format.output: preview.decoded(file.source, record, format, scope)}
    return record, replace(sample, flow=sample.flow.writing({format.output: field}).with_followers_bound())
