"""The order in which a first spec is worked out: its source, target, steps, split and training."""

from __future__ import annotations

from pathlib import Path

from pipeline_cli.core.diagnostics import SpecError, notices, refusal
from pipeline_cli.core.redaction import is_secret
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.addresses import absolute, is_web
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.locations.signatures import PASSWORD_HINT, has_password
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.audio.layouts import add_sounds
from pipeline_cli.modalities.image.layouts.annotated import find_annotated
from pipeline_cli.modalities.image.layouts.images import add_images, with_listed_masks
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.finding.globbing import is_as_written
from pipeline_cli.tools.init.dates import with_dates
from pipeline_cli.tools.init.draft import SpecDraft
from pipeline_cli.tools.init.locating import find_source
from pipeline_cli.tools.init.media import Media, find_media
from pipeline_cli.tools.init.modelling import choose_for_table, free_texts
from pipeline_cli.tools.init.reading import read_and_adjust, without_unlabelled_test
from pipeline_cli.tools.init.rendering import render
from pipeline_cli.tools.init.splitting import choose_split
from pipeline_cli.tools.init.target import add_target, leave_out_leaks

_TARGET_NAMES = ("label", "target", "class", "y", "cls")
_BATCH_SIZE = 32


def write_starter(data: str, target: str | None, folder: Path) -> str:
    """The text of a spec that will be saved in `folder`."""
    reset_lookup_cache(Store.from_environment())
    draft = _first_draft(data, target)
    table = read_and_adjust(draft, [target] if target else _TARGET_NAMES)
    target = target or _likely_target(table)
    if target:
        _check_target(draft, table, target, data)
        table = without_unlabelled_test(draft, table, target)
        table = with_listed_masks(draft, table, target)
    table = with_dates(draft, table, target)

    media = find_media(draft, table, target)
    stratify, batch_size = None, _BATCH_SIZE
    if target:
        rows, is_class = add_target(draft, table, target)
        stratify = target if is_class else None
    if media:
        batch_size = _add_media(draft, table, media, target)
    elif target:
        if not table.fields[target].shape and "separator" not in draft.train:
            leave_out_leaks(draft, table, target, rows, is_class=is_class)
        batch_size = choose_for_table(draft, table, target)
    _add_batching(draft, table, target, batch_size)

    draft.split = choose_split(draft, table, target, stratify)
    if target and (draft.split or "validation" in table.split_rows):
        draft.train["early_stopping"] = {"patience": 5 if media or free_texts(table, target) else 10}
    return render(draft, table, folder)


def _first_draft(data: str, target: str | None) -> SpecDraft:
    """With only a source."""
    if has_password(data):
        raise refusal("invalid-value", "this address holds a password", data, hint=PASSWORD_HINT)
    wants_table = target not in (None, "label", "mask")
    try:
        address = absolute(data)
        annotated = None if wants_table or not is_as_written(address) else find_annotated(address)
        source = annotated or find_source(address, wants_table=wants_table)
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


def _add_media(draft: SpecDraft, table: Table, media: Media, target: str | None) -> int:
    """Returns the size of a batch."""
    if media.noun == "image":
        return add_images(draft, table, media, target)
    if media.noun == "sound":
        return add_sounds(draft, table, media, target)
    draft.add_step({"decode": "text"}, "UTF-8, or name an `encoding`")
    draft.add_step({"tokenize": {"min_count": 2}}, "as words")
    draft.train["epochs"] = 20
    return _BATCH_SIZE


def _add_batching(draft: SpecDraft, table: Table, target: str | None, batch_size: int) -> None:
    """Lists whose lengths vary cannot be batched as they are."""
    lists = [name for name, field in table.fields.items() if not field.is_static and field.kind == "value"]
    if others := [name for name in lists if name != target]:
        draft.add_step({"drop": others}, "lengths vary; to keep them, give `batch` pad_shapes: true")
    if target in lists:
        draft.add_step({"multi_hot": target}, "a vector with a one for each tag")
    draft.add_step("shuffle", "all of train, anew in each epoch")
    draft.add_step({"batch": batch_size})


def _likely_target(table: Table) -> str | None:
    if "mask" in table.path_fields or ("mask" in table.fields and has_image_suffix(str(table.value("mask", 0)))):
        return "mask"
    named = [name for name in table.fields if name.lower() in _TARGET_NAMES]
    # Beside a single label, tags are more likely a feature.
    return next(iter(named or [name for name in table.fields if name.lower() in ("tags", "labels")]), None)
