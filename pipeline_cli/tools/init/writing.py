"""Works out a first spec, in this order: its source, target, steps, split and training."""

from __future__ import annotations

from pathlib import Path

from pipeline_cli.core.database_urls import POSTGRESQL, sqlite_file
from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.redaction import is_secret
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.addresses import absolute, is_web
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.locations.signatures import PASSWORD_HINT, has_password
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.forecasts import ForecastRequest, registered_drafters
from pipeline_cli.learning.drafts.layout import registered_layouts
from pipeline_cli.sources.finding.globbing import is_as_written
from pipeline_cli.sources.sql.sqlite import is_sqlite_file
from pipeline_cli.tools.init.databases import draft_for_sqlite
from pipeline_cli.tools.init.dates import with_dates
from pipeline_cli.tools.init.duplicates import add_dedupe
from pipeline_cli.tools.init.locating import find_source
from pipeline_cli.tools.init.media import find_media, layout_targets
from pipeline_cli.tools.init.modelling import choose_for_table
from pipeline_cli.tools.init.reading import read_and_adjust, read_source, without_unlabelled_test
from pipeline_cli.tools.init.rendering import render
from pipeline_cli.tools.init.splitting import choose_split
from pipeline_cli.tools.init.target import add_target, leave_out_leaks
from pipeline_cli.tools.init.tokenized import fill_tokenized, find_tokenized_source, hint_at_other_uses

_TARGET_NAMES = ("label", "target", "class", "y", "cls")


def write_starter(data: str, target: str | None, folder: Path, tokenizer: str | None = None) -> tuple[str, SpecDraft]:
    """The text of a spec that will be saved in `folder`, and the draft that it was made from."""
    reset_lookup_cache(Store.from_environment())
    draft = _first_draft(data, target, is_tokenized=bool(tokenizer))
    table = read_and_adjust(draft, [target] if target else _TARGET_NAMES)
    if tokenizer:
        fill_tokenized(draft, table, tokenizer, folder)
        add_dedupe(draft)
        return render(draft, table, folder), draft
    if not target:
        hint_at_other_uses(table)
    target = target or _likely_target(table)
    if target:
        _check_target(draft, table, target, data)
        table = without_unlabelled_test(draft, table, target)
        for layout in registered_layouts:
            if options := layout.source_options(draft.source, table, target):
                draft.source |= options
                table = read_source(draft.source)
    table = with_dates(draft, table, target)

    found = find_media(draft, table, target)
    stratify, claimed = None, []
    if target:
        rows, is_class = add_target(draft, table, target)
        stratify = target if is_class else None
    if found:
        layout, media = found
        layout.add_steps(draft, table, media, target)
    elif target:
        claimed = [name for layout in registered_layouts for name in layout.columns_in(table, target)]
        if not table.fields[target].shape and "separator" not in draft.train:
            leave_out_leaks(draft, table, target, rows, claimed, is_class=is_class)
        choose_for_table(draft, table, target)
    _add_batching(draft, table, target)

    draft.split = choose_split(draft, table, target, stratify)
    add_dedupe(draft)
    stops_by_itself = draft.train.get("model") == "trees"
    if target and not stops_by_itself and (draft.split or "validation" in table.split_rows):
        draft.train["early_stopping"] = {"patience": 5 if found or claimed else 10}
    return render(draft, table, folder), draft


def write_forecast(data: str, target: str | None, folder: Path, request: ForecastRequest) -> tuple[str, SpecDraft]:
    """The same for a forecast."""
    reset_lookup_cache(Store.from_environment())
    drafter = next(iter(registered_drafters), None)
    if drafter is None:
        raise refusal("invalid-value", "no installed kind of data makes forecasts")
    draft = _first_draft(data, target, is_tokenized=False, is_table=True)
    table = read_and_adjust(draft, [target] if target else ())
    if target and target in table.fields:
        table = without_unlabelled_test(draft, table, target)
    return render(draft, drafter.fill(draft, table, target, request, read_source), folder), draft


def _first_draft(data: str, target: str | None, *, is_tokenized: bool, is_table: bool = False) -> SpecDraft:
    """A draft that has only a source."""
    if POSTGRESQL.match(data):
        hint = "Write the source by hand: {type: sql, url: URL, query: SELECT * FROM TABLE}."
        raise refusal("invalid-value", "`init` takes a SQLite file, but no database on a server", hint=hint)
    if has_password(data):
        raise refusal("invalid-value", "this address holds a password", data, hint=PASSWORD_HINT)
    wants_table = is_table or target not in (None, "label", *layout_targets())
    try:
        address = absolute(sqlite_file(data) or data)
        if sqlite_file(data) or is_sqlite_file(address):
            return draft_for_sqlite(address, target)
        layouts = registered_layouts if is_as_written(address) and not wants_table else ()
        specials = (layout.find_source(address) for layout in layouts)
        special = find_tokenized_source(address) if is_tokenized else next(filter(None, specials), None)
        source = special or find_source(address, wants_table=wants_table)
    except SpecError as error:
        raise error.unlocated() from None
    if is_web(address) and any(map(is_secret, data.partition("?")[2].split("&"))):
        notices.info("The address's signature is kept out of the spec. Give all of it in a variable: path: ${URL}")
    return SpecDraft(source)


def _check_target(draft: SpecDraft, table: Table, target: str, data: str) -> None:
    if target in table.fields:
        return
    hint = alternatives(target, table.fields, "fields")
    if "names" in draft.source:
        hint = f"The data has no header, so its columns are numbered: the last is {list(table.fields)[-1]}."
    raise refusal("unknown-field", f"there is no field '{target}'", data, hint=hint)


def _add_batching(draft: SpecDraft, table: Table, target: str | None) -> None:
    """Lists whose lengths vary cannot be batched as they are."""
    lists = [name for name, field in table.fields.items() if not field.is_static and field.kind == VALUE]
    if others := [name for name in lists if name != target]:
        draft.add_step({"drop": others}, "lengths vary; to keep them, give `batch` pad_shapes: true")
    if target in lists:
        draft.add_step({"multi_hot": target}, "a vector with a one for each tag")
    draft.add_step("shuffle", "all of train, anew in each epoch")
    draft.add_step({"batch": draft.batch_size})


def _likely_target(table: Table) -> str | None:
    for layout in registered_layouts:
        if target := layout.likely_target(table):
            return target
    named = [name for name in table.fields if name.lower() in _TARGET_NAMES]
    # Beside a single label, tags are more likely a feature.
    return next(iter(named or [name for name in table.fields if name.lower() in ("tags", "labels")]), None)
