"""The draft of a spec, which `pipe init` and the layouts fill before it is written as YAML."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pipeline_cli.core.diagnostics import Diagnostic, notices


@dataclass
class SpecDraft:
    """The sections of a first spec as plain values, with the comments that will explain them."""

    source: dict[str, Any]
    # The comment on the spec's first line.
    heading: str = "Check with `pipe validate`, look with `pipe inspect`, train with `pipe run`."
    # Comments, by the key of the source that they explain.
    option_comments: dict[str, str] = field(default_factory=dict)
    split: dict[str, Any] | None = None
    # In place of the usual comments on the split.
    split_comments: list[str] = field(default_factory=list)
    # Each with its comment.
    steps: list[tuple[Any, str]] = field(default_factory=list)
    train: dict[str, Any] = field(default_factory=dict)
    train_comments: list[str] = field(default_factory=list)
    source_comments: list[str] = field(default_factory=list)
    # The columns that the model learns from, where those are known. Records that agree in them are copies.
    learned_from: list[str] = field(default_factory=list)
    # In records.
    batch_size: int = 32
    # The comments that stand in place of `train` if that stays empty.
    untrained_comments: tuple[str, ...] = ("To train, name the field to predict:", "train: {target: FIELD}")
    # What to tell the user to do next, if that is not to train. `{spec}` stands for the spec's path.
    next_step: str | None = None

    @property
    def dropped(self) -> list[str]:
        """The fields that the steps so far drop."""
        return [name for step, _ in self.steps if isinstance(step, dict) for name in step.get("drop", ())]

    def add_step(self, step: str | dict[str, Any], comment: str = "") -> None:
        self.steps.append((step, comment))

    def settle(self, found: Diagnostic) -> None:
        """Applies the edit that a reader's error or warning carries, which sets an option of the source.

        No later command shows that message, so it is printed now and kept in a comment.
        """
        assert found.fix is not None
        found.fix.apply({"source": self.source})
        option = str(found.fix.at[-1])
        self.option_comments[option] = found.message
        place = f"{found.where}: " if found.where else ""
        notices.warning("warning[%s]: %s%s. So `%s` is set: check it.", found.code, place, found.message, option)
