"""The file in which a run keeps its mistakes, so that `pipe view` can show them without running the model."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.learning.tasks.sections import Listing, Matrix

MISTAKES = "mistakes.json"
_FORMAT_VERSION = 1


class Scored(BaseModel):
    """One record, with its truth and its prediction in a few words."""

    # Its place in the source's table, and its own position if a step such as `tile` made it of that record.
    source: int = Field(ge=0)
    part: int | None = Field(None, ge=0)
    loss: float
    truth: str
    prediction: str
    # Its file and row.
    where: str = ""
    is_suspect: bool = False
    # For a target of several numbers, such as a forecast: the true ones and the predicted ones.
    series: dict[str, list[float | None]] = {}
    # For a mask: the input, and that with each mask drawn on it.
    pictures: dict[str, Annotated[str, Field(pattern="^data:image/jpeg;base64,")]] = {}


class Records(BaseModel):
    """Of `count` records, those with the highest losses, in that order."""

    count: int
    kept: list[Scored]


class TargetMistakes(BaseModel):
    """What became of one target on one split."""

    worst: Records
    matrices: list[Matrix]
    listings: list[Listing]
    # By row and column of the matrix, as in "2-0". A matrix that counts pixels has none.
    cells: dict[str, Records]


class SplitMistakes(BaseModel):
    """With a sentence for each target at which the model is no better than the baseline."""

    failures: list[str]
    targets: dict[str, TargetMistakes]


class Mistakes(BaseModel):
    """The content of the file. Its size does not grow with the data."""

    format_version: int = 0
    splits: dict[str, SplitMistakes] = {}
    # By target, the labels that the run's folds put in doubt.
    suspects: dict[str, Records] = {}

    @classmethod
    def load(cls, folder: RunFolder) -> Mistakes:
        """Empty for a run without the file. Raises PipeError."""
        path = folder.path / MISTAKES
        if not path.exists():
            return cls()
        content = folder.read(MISTAKES)
        if content.get("format_version") != _FORMAT_VERSION:
            raise refusal("bad-run", f"{MISTAKES} was written by another release of pipe", path, hint="Upgrade pipe.")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise refusal("bad-run", f"{MISTAKES} is damaged: {error.errors()[0]['msg']}", path) from None

    def save(self, folder: RunFolder) -> None:
        folder.write(MISTAKES, {"format_version": _FORMAT_VERSION} | self.model_dump(exclude_defaults=True))
