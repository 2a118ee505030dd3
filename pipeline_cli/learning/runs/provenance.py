"""Fingerprints a run's data, and says how a spec and its data differ from those that a run was trained on."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import resolved
from pipeline_cli.core.variables import is_same_setting
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.engine.file_hashes import FileHashes
from pipeline_cli.io.locations.access import check_stamps, size_of, statuses_of
from pipeline_cli.io.locations.addresses import common_folder, is_remote, relative
from pipeline_cli.io.locations.contents import Status
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.learning.snapshots.opened_files import opened_files
from pipeline_cli.learning.snapshots.record_lists import count_changes
from pipeline_cli.learning.snapshots.settings import NEUTRAL_KEYS, beside_variables, code_users
from pipeline_cli.learning.snapshots.snapshots import Snapshot, take_snapshot
from pipeline_cli.steps.computed.imported_code import installed_code_fingerprint
from pipeline_cli.steps.computed.user_code import code_fingerprint

# Past this, remote files are compared by their versions, since hashing them would mean fetching them.
MOST_BYTES_HASHED = 2 * 10**9
_NO_CHECKSUM = "-"
# What a resumed run may change: its paths, since files are compared by content, and these settings.
_PATH_KEYS = ("path", "root", "folder", "url")
_FREE_KEYS = NEUTRAL_KEYS | {"name", "max_errors", "train.epochs", "train.checkpoint_every", "train.tensorboard"}


def has_given_data(document: Document) -> bool:
    """Whether a program's `data` stands in for its source."""
    return document.source.type == "data"


def fingerprint_data(planner: Planner, hashes: FileHashes) -> dict[str, Any]:
    """Each file's size and checksum. Times are left out, so that a copy of the data is the same data."""
    named = list(dict.fromkeys([*planner.table.inputs, *opened_files(planner)]))
    statuses = zip(named, statuses_of(named), strict=True)
    found = {file: status for file, status in statuses if status and not status.is_folder}
    checksums, base = _checksums(found, hashes), common_folder(named)
    files = {
        relative(file, base): f"{found[file].size if file in found else None} {checksums.get(file, _NO_CHECKSUM)}"
        for file in named
    }
    # The run trains on the table as it was planned, so the checksums must be of those bytes.
    check_stamps(planner.table.stamps)
    content = _hash_of_records(planner, hashes) if has_given_data(planner.spec.document) else planner.table.content_hash
    return {
        "records": {split: len(planner.plan(split).rows) for split in planner.rows},
        "code": dict(_code_fingerprints(planner.spec.document)),
        "files": files,
        # Records that come from no file, as a query's do.
        **({"content": content} if content else {}),
    }


def _hash_of_records(planner: Planner, hashes: FileHashes) -> str:
    """A table's own hash only samples a large array, and a data set has none."""
    table, every = planner.table, np.arange(planner.table.length)
    return digest([(name, digest_array(hashes.of_field(table, name, every))) for name in table.fields])


def snapshot_for_run(planner: Planner, hashes: FileHashes) -> Snapshot | None:
    """None if it would take fetching large remote files once more."""
    remote_bytes = sum(size_of(file) for file in planner.table.inputs if is_remote(file))
    return take_snapshot(planner, hashes) if remote_bytes <= MOST_BYTES_HASHED else None


def _code_fingerprints(document: Document) -> Iterator[tuple[str, str]]:
    for user in code_users(document):
        function = user.function
        yield function, code_fingerprint(function, user.folder)
        if installed := installed_code_fingerprint(function, user.folder):
            yield f"the package of {function}", installed


def _checksums(files: Mapping[str, Status], hashes: FileHashes) -> dict[str, str]:
    remote = list(filter(is_remote, files))
    is_large = sum(files[file].size for file in remote) > MOST_BYTES_HASHED
    versions = {file: f"v{zlib.crc32(files[file].stamp.encode()):08x}" for file in remote} if is_large else {}
    read = [file for file, status in files.items() if status.size and file not in versions]
    return versions | {file: f"{hashed.crc:08x}" for file, hashed in hashes.of(read).items() if hashed}


def data_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    yield from count_changes(before["records"], now["records"])
    old, new = before["files"], now["files"]
    groups = {
        "changed": [file for file in new if file in old and not _is_same_file(old[file], new[file])],
        "new": [file for file in new if file not in old],
        "gone": [file for file in old if file not in new],
        "changed code": [name for name, code in now["code"].items() if before["code"].get(name, code) != code],
    }
    yield from (f"{kind}: {listing(files, 5)}" for kind, files in groups.items() if files)
    if old.keys() == new.keys() and not groups["changed"] and list(old) != list(new):
        yield "the files are in another order, or in other splits"
    if before.get("content", now.get("content")) != now.get("content"):
        yield "the source gives other records, or gives them in another order"


def _is_same_file(before: str, now: str) -> bool:
    """Each is a size and a checksum. Where the first has no checksum, the sizes are all that can be compared."""
    return before in (now, f"{now.partition(' ')[0]} {_NO_CHECKSUM}")


def has_unhashed_files(data: Mapping[str, Any]) -> bool:
    """Whether any file with content is known by its size alone."""
    stamps = (stamp.split() for stamp in data["files"].values())
    return any(checksum == _NO_CHECKSUM and size not in ("0", "None") for size, checksum in stamps)


def split_changes(
    before: Document, now: Document, data_before: Mapping[str, Any], data_now: Mapping[str, Any]
) -> list[str]:
    """The changes that may put other records in a split."""
    changes = [change for change in spec_changes(before, now, {}) if change.startswith(("seed ", "split.", "source."))]
    old, new = (list(data["files"].values()) for data in (data_before, data_now))
    is_renamed = old == new and not any(stamp.endswith(_NO_CHECKSUM) for stamp in old)
    files = data_before["files"] if is_renamed else data_now["files"]
    # No code is compared, since the run uses its own copy.
    return [*changes, *data_changes(data_before, {**data_now, "files": files, "code": {}})]


def implied_options(planner: Planner) -> dict[str, Any]:
    """By key, the defaults that follow from the data. A run's saved spec may spell them out."""
    found: dict[str, list[Any]] = {}
    for node in (node for split in planner.rows for node in planner.plan(split).nodes if node.number is not None):
        for name, value in node.step.implied_options(node.before).items():
            found.setdefault(f"transforms.{node.number}.{node.step.name}.{name}", []).append(value)
    return {key: values[0] for key, values in found.items() if values.count(values[0]) == len(values)}


def spec_changes(before: Document, now: Document, implied: Mapping[str, Any]) -> Iterator[str]:
    old_steps, new_steps = ([step.name for step in document.transforms] for document in (before, now))
    free_sections = ["tune."]
    if old_steps != new_steps:
        yield f"transforms were [{', '.join(old_steps)}], and are [{', '.join(new_steps)}]"
        free_sections.append("transforms.")
    old, new = ({**implied, **dict(_leaves(resolved(document), ""))} for document in (before, now))
    for key in {**old, **new}:
        is_free = key in _FREE_KEYS or key.startswith(tuple(free_sections))
        if not is_free and not is_same_setting(old.get(key), new.get(key)):
            shown = beside_variables([old.get(key), new.get(key)])
            was, is_now = ("not set" if value is None else quoted(value) for value in shown)
            yield f"{key} was {was}, and is {is_now}"
    if before.train and now.train and now.train.epochs < before.train.epochs:
        yield f"train.epochs was {before.train.epochs}, and may only grow"


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Unlike a lock's `settings`, these keep inline data and models' paths whole, and number every step."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, item in value.items():
        if key not in _PATH_KEYS or path.endswith(("fields", "args", "constants", "columns")):
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
