"""Which files there are, with their hashes: one by one, or for very many as sums that still name a changed one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import xxhash

from pipeline_cli.diagnostics import counted, listing
from pipeline_cli.tables.columns import to_bytes

BUCKETS, _PRIME = 512, 2**61 - 1
ABSENT = "0" * 24
# A bucket's count of files, the sum of their hashes, and the sum of each hash times that of its name.
Sums = tuple[int, int, int]
_NAMED = 10


@dataclass(frozen=True)
class FileList:
    # By name, hexadecimal digits: CRC-32 and then a part of SHA-256. Some runs have only the first, or neither.
    hashes: Mapping[str, str] | None
    given_sums: Sequence[Sums] = ()

    @property
    def count(self) -> int:
        return sum(it[0] for it in self.given_sums) if self.hashes is None else len(self.hashes)

    @cached_property
    def sums(self) -> Sequence[Sums]:
        if self.hashes is None:
            return self.given_sums
        counts, plain, weighted = ([0] * BUCKETS for _ in range(3))
        for name, content in self.hashes.items():
            number, value = _number(name), _number(f"{name}\0{content}")
            counts[bucket := number % BUCKETS] += 1
            plain[bucket] += value
            weighted[bucket] += value * number
        return [(count, a % _PRIME, b % _PRIME) for count, a, b in zip(counts, plain, weighted, strict=True)]

    @property
    def is_whole(self) -> bool:
        return self.hashes is None or all(len(it) == len(ABSENT) for it in self.hashes.values())


def _number(text: str) -> int:
    return xxhash.xxh3_64_intdigest(to_bytes(text)) % _PRIME


def file_changes(old: FileList, new: FileList) -> Iterator[str]:
    if old.hashes is not None and new.hashes is not None:
        yield from _by_name(old.hashes, new.hashes, are_named_alike=old.is_whole and new.is_whole)
    elif old.is_whole and new.is_whole:
        yield from _by_sums(old, new)
    elif old.count != new.count:
        yield f"there were {counted(old.count, 'file')}, and are {new.count:,}"


def _by_name(old: Mapping[str, str], new: Mapping[str, str], *, are_named_alike: bool) -> Iterator[str]:
    def content(text: str) -> str:
        return text if are_named_alike else text[:8]

    changed = [it for it in new if it in old and not (old[it].startswith(new[it]) or new[it].startswith(old[it]))]
    gone: dict[str, list[str]] = {}
    for name in (name for name in old if name not in new):
        gone.setdefault(content(old[name]), []).append(name)
    added, moved = [], []
    for name in (name for name in new if name not in old):
        if not (new[name].strip("0") and (twins := gone.get(content(new[name])))):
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
        if plain and (name := names.get(weighted * pow(plain, -1, _PRIME) % _PRIME)):
            found["added" if count > 0 else "removed" if count < 0 else "changed"].append(name)
        else:
            unnamed += max(1, abs(count))
    if old.count != new.count:
        yield f"there were {counted(old.count, 'file')}, and are {new.count:,}"
    yield from _listed(found)
    if unnamed:
        more = "more " * any(found.values())
        yield f"at least {unnamed:,} {more}of the files changed, came or went; the lock has too many to list each"


def _listed(groups: Mapping[str, list[str]]) -> Iterator[str]:
    for verb, names in groups.items():
        if names:
            yield f"{counted(len(names), 'file')} {verb}: {listing(sorted(names), _NAMED)}"
