"""The codes of the warnings that no rule gives, declared so that `ignore` takes them and the reference lists them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pipeline_cli.core.registry import ExtensionPoint


@dataclass(frozen=True)
class WarningCodes:
    """Some warnings: what gives them, and for each code a sentence on what it means."""

    given_by: Literal["source", "audit", "other"]
    meanings: dict[str, str]


registered_warning_codes = ExtensionPoint[WarningCodes]("warning_codes")
