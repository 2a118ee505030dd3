"""Lists a data set's files with their hashes, and says how two such lists differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import xxhash

from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.tables.columns import to_bytes

# A lock with too many files to list keeps sums instead, for this many groups of files, modulo a prime.
BUCKETS = 512
_PRIME = 2**61 - 1
# The hash of a file that cannot be read.
ABSENT = "0" * 24
# A bucket's count of files, the sum of their hashes, and the sum of each hash times that of its name.
Sums = tuple[int, int, int]
_MOST_NAMED = 10


@dataclass(frozen=True)
class FileList:
    """Files with their hashes: one by one, or for very many as sums that can still name a changed one."""

    # By name, hexadecimal digits: CRC-32 and then a part of SHA-256. Some runs have only the first, or neither.
    hashes: Mapping[str, str] | None
    given_sums: Sequence[Sums] = ()

    @property
    def count(self) -> int:
        return sum(count for count, _, _ in self.given_sums) if self.hashes is None else len(self.hashes)

    @cached_property
    def sums(self) -> Sequence[Sums]:
        if self.hashes is None:
            return self.given_sums
        counts, plain, weighted = ([0] * BUCKETS for _ in range(3))
        for name, content in self.hashes.items():
            number, value = _number(name), _number(f"{name}\0{content}")
            bucket = number % BUCKETS
            counts[bucket] += 1
            plain[bucket] += value
            weighted[bucket] += value * number
        return [(count, a % _PRIME, b % _PRIME) for count, a, b in zip(counts, plain, weighted, strict=True)]

    @property
    def has_full_hashes(self) -> bool:
        return self.hashes is None or all(len(text) == len(ABSENT) for text in self.hashes.values())


def _number(text: str) -> int:
    return xxhash.xxh3_64_intdigest(to_bytes(text)) % _PRIME


def file_changes(old: FileList, new: FileList) -> Iterator[str]:
    if old.hashes is not None and new.hashes is not None:
        yield from _by_name(old.hashes, new.hashes, are_named_alike=old.has_full_hashes and new.has_full_hashes)
        return
    if old.count != new.count:
        yield f"there were {counted(old.count, 'file')}, and are {new.count:,}"
    if old.has_full_hashes and new.has_full_hashes:
        yield from _by_sums(old, new)


def _by_name(old: Mapping[str, str], new: Mapping[str, str], *, are_named_alike: bool) -> Iterator[str]:
    def content(text: str) -> str:
        return text if are_named_alike else text[:8]

    def agree(first: str, second: str) -> bool:
        return first.startswith(second) or second.startswith(first)

    changed = [name for name in new if name in old and not agree(old[name], new[name])]
    gone: dict[str, list[str]] = {}
    for name in (name for name in old if name not in new):
        gone.setdefault(content(old[name]), []).append(name)
    added, moved = [], []
    for name in (name for name in new if name not in old):
        twins = gone.get(content(new[name]))
        # Files with no hash, or that cannot be read, are not known to be the same.
        if not (twins and new[name].strip("0")):
            added.append(name)
            continue
        before = twins.pop(0)
        # A run with no lock of its own counts names from another folder.
        if are_named_alike or not (name.endswith(f"/{before}") or before.endswith(f"/{name}")):
            moved.append(f"{before} to {name}")
    lost = [name for names in gone.values() for name in names]
    yield from _listed({"changed": changed, "added": added, "removed": lost, "moved": moved})


def _by_sums(old: FileList, new: FileList) -> Iterator[str]:
    """Where one file of a bucket differs, the ratio of the two sums' changes is the number of its name."""
    names = {_number(name): name for side in (old, new) for name in side.hashes or ()}
    found, unnamed = {verb: list[str]() for verb in ("changed", "added", "removed")}, 0
    for before, after in zip(old.sums, new.sums, strict=True):
        if before == after:
            continue
        count, plain, weighted = (b - a for a, b in zip(before, after, strict=True))
        name = names.get(weighted * pow(plain, -1, _PRIME) % _PRIME) if plain else None
        if not name:
            unnamed += max(1, abs(count))
        elif count:
            found["added" if count > 0 else "removed"].append(name)
        else:
            found["changed"].append(name)
    yield from _listed(found)
    if unnamed:
        more = "more " if any(found.values()) else ""
        yield f"at least {unnamed:,} {more}of the files changed, came or went; the lock has too many to list each"


def _listed(groups: Mapping[str, list[str]]) -> Iterator[str]:
    for verb, names in groups.items():
        if names:
            yield f"{counted(len(names), 'file')} {verb}: {listing(sorted(names), _MOST_NAMED)}"
