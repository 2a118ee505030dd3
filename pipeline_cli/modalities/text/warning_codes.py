"""Declares the warnings about texts."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_AUDIT = {
    "contamination": "A held-out text shares a passage of 13 words or more with a text in train.",
    "text-cut": "`tokenize` cuts off part of a split's texts. `pipe run` says so too.",
    "unknown-tokens": "Over a quarter of a held-out split's tokens are not in the vocabulary.",
    "special-token": "A message has a special token typed in it, such as the one that ends a turn.",
}
WARNING_CODES = [WarningCodes("audit", _OF_AUDIT)]
