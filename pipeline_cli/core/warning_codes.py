"""The codes of the warnings that no rule gives, declared so that `ignore` takes them and the reference lists them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pipeline_cli.core.registry import ExtensionPoint


@dataclass(frozen=True)
class WarningCode:
    """A warning's code, what gives it, and a sentence on what it means."""

    code: str
    given_by: Literal["source", "audit", "other"]
    meaning: str


registered_warning_codes = ExtensionPoint[WarningCode]("warning_codes")
