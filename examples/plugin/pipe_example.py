"""A plugin for pipe, with one step, one source and one preview."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from pipeline_cli.extend import ArrayStep, Field, Preview, RecordError, RecordSource, Sample, SpecError, Text, option


class Posterize(ArrayStep):
    """Keeps the highest bits of each pixel, which leaves fewer colours."""

    name = "posterize"
    main = "bits"

    bits: int = option("How many bits of each channel to keep.", 4, ge=1, le=8)

    def field_after(self, field: Field) -> Field:
        if field.dtype != "uint8":
            raise SpecError("invalid-order", f"'posterize' needs uint8, not {field.dtype}", "Put it before `rescale`.")
        return field

    def apply(self, value: np.ndarray) -> np.ndarray:
        return value & np.uint8(256 - 2 ** (8 - self.bits))


class Fasta(RecordSource):
    """FASTA files of DNA or proteins. Gives `name`, the text after each `>`, and `sequence`."""

    suffixes = (".fasta", ".fa", ".fna", ".faa")
    claimed_suffixes = suffixes

    type: Literal["fasta"]

    def read_records(self, file: str) -> Iterator[tuple[int, dict[str, str] | RecordError]]:
        start, name, parts = 0, "", list[str]()
        for line, text in self.lines(file):
            if text.startswith(">"):
                if start:
                    yield start, _record(name, parts)
                start, name, parts = line, text[1:].strip(), []
            elif start:
                parts.append(text.strip())
            elif text.strip():
                yield line, RecordError("this line comes before the first name, which starts with >")
        if start:
            yield start, _record(name, parts)


def _record(name: str, parts: list[str]) -> dict[str, str] | RecordError:
    return {"name": name, "sequence": "".join(parts)} if any(parts) else RecordError(f"'{name}' has no sequence")


class Bases(Preview):
    """Shows the start of a sequence in `pipe view`, with its G and C marked."""

    has_pictures = False

    def shows(self, name: str, field: Field) -> bool:
        return name == "sequence" and field.is_text and field.shape == ()

    def looks(self, name: str, record: dict[str, Any], sample: Sample) -> Iterator[Text]:
        letters = record[name].decode(errors="replace")
        yield Text(
            [(it, "marked" if it in "GC" else "plain") for it in letters[:200]], note=f"{len(letters):,} letters"
        )


STEPS = [Posterize]
SOURCES = [Fasta]
PREVIEWS = [Bases()]
