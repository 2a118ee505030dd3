"""The output folder: what an earlier write left in it, and the order of changes that keeps it true at every moment.

Shards are made in a hidden subfolder, each under the hash of what went into it, so no glob finds them and a later
write can tell which are still right. Only when all are there do they get their names. The spec comes last.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.sources.shards.index import INDEX, Shard, ShardIndex
from pipeline_cli.tools.write.storage import storage_at

UNFINISHED = ".unfinished"
# A bucket moves an object by copying it, on its own side.
_MOVES_AT_ONCE = 16
_OTHER_OUTPUT = "Choose another --output, or delete it."


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def unfinished(key: str) -> str:
    """The path of a shard that has no name yet."""
    return f"{UNFINISHED}/{key}"


class OutputFolder:
    """A folder that is empty, or that holds an earlier write of the same spec. Start with `opened`."""

    def __init__(self, address: str, name: str) -> None:
        """Raises PipeError if it holds anything else."""
        self.address, self.storage = address, storage_at(address)
        self._sizes = self.storage.sizes()
        self._earlier = self._index()
        if self._earlier is None and (others := sorted(self._sizes.keys() - {UNFINISHED})):
            message = f"this folder holds other things: {listing(others, 3)}"
            raise refusal("output-exists", message, address, hint="Choose a new or an empty one for --output.")
        if self._earlier and self._earlier.name != name:
            message = f"this folder holds the shards of another spec, '{self._earlier.name}'"
            raise refusal("output-exists", message, address, hint=_OTHER_OUTPUT)
        self._refuse_edits()
        self._unnamed = self.storage.sizes(UNFINISHED)
        shards = self._earlier.shards if self._earlier else []
        self._named = {shard.key: shard for shard in shards if self._sizes.get(shard.name) == shard.bytes}

    @classmethod
    @contextlib.contextmanager
    def opened(cls, address: str, name: str) -> Iterator[OutputFolder]:
        """`name` is that of the spec. A folder that is refused is left untouched, without even a lock."""
        with cls(address, name).storage.claimed():
            folder = cls(address, name)
            try:
                yield folder
            finally:
                folder.storage.remove_empty(UNFINISHED)

    def _index(self) -> ShardIndex | None:
        content = self.storage.read(INDEX)
        return None if content is None else ShardIndex.parse(content, f"{self.address}/{INDEX}")

    def _refuse_edits(self) -> None:
        for name, written in self._earlier.other_files.items() if self._earlier else ():
            if (content := self.storage.read(name)) is not None and content_hash(content) != written:
                message = "this has been edited since it was written, and writing again would replace it"
                raise refusal("output-exists", message, f"{self.address}/{name}", hint="Rename it, or delete it.")

    def size_of(self, key: str) -> int | None:
        """That of the shard with this key, if an earlier write has made it."""
        return self._named[key].bytes if key in self._named else self._unnamed.get(key)

    def finish(self, index: ShardIndex, other_files: Mapping[str, bytes]) -> None:
        """Names the shards. If this is cut short, the index still tells the next write what each file is."""
        storage, earlier = self.storage, self._earlier
        old_shards, old_files = (earlier.shards, earlier.other_files) if earlier else ([], {})
        self._refuse_other_writer(earlier, index)
        self._refuse_edits()
        own = {*old_files, *(shard.name for shard in old_shards)}
        for name in (*other_files, *(shard.name for shard in index.shards)):
            if name not in own and ("/" in name or name in self._sizes) and storage.size(name) is not None:
                raise refusal("output-exists", "this is in the way", f"{self.address}/{name}", hint=_OTHER_OUTPUT)
        placed = [shard for shard in index.shards if self._named.get(shard.key) == shard]
        if earlier != index or len(placed) < len(index.shards):
            for name in reversed(old_files):
                storage.delete(name)
            self._clear_names([shard for shard in old_shards if shard not in placed], index)
            storage.write(INDEX, index.content())
            with ThreadPoolExecutor(_MOVES_AT_ONCE) as pool:
                list(pool.map(self._name, [shard for shard in index.shards if shard not in placed]))
            self._check_named(index)
        for name, content in other_files.items():
            if storage.read(name) != content:
                storage.write(name, content)
        for key in storage.sizes(UNFINISHED).keys() & {*self._unnamed, *(shard.key for shard in index.shards)}:
            storage.delete(unfinished(key))

    def _clear_names(self, old_shards: list[Shard], index: ShardIndex) -> None:
        wanted = {shard.key for shard in index.shards}
        for shard in old_shards:
            if shard.key in wanted and shard.key in self._named:
                self.storage.move(shard.name, unfinished(shard.key))
            else:
                self.storage.delete(shard.name)
        if outdated := [shard for shard in old_shards if shard.key not in wanted]:
            message = "Replaced %s of an earlier write, since the data, the spec or an option has changed."
            notices.info(message, counted(len(outdated), "shard"))

    def _name(self, shard: Shard) -> None:
        # In a bucket, another writer of the same shards may have named it. `_check_named` finds out.
        with contextlib.suppress(FileNotFoundError):
            self.storage.move(unfinished(shard.key), shard.name)

    def _check_named(self, index: ShardIndex) -> None:
        self._refuse_other_writer(index)
        sizes = self.storage.sizes()
        if any(sizes.get(shard.name) != shard.bytes for shard in index.shards):
            raise self.other_writer()

    def _refuse_other_writer(self, *expected: ShardIndex | None) -> None:
        """A bucket has no locks."""
        found = self.storage.read(INDEX)
        if found not in [index and index.content() for index in expected]:
            raise self.other_writer()

    def other_writer(self) -> PipeError:
        hint = "Run this again once the other has ended."
        return refusal("output-in-use", "another `pipe write` has changed this folder", self.address, hint=hint)
