"""Declares the warnings of `pipe audit` and of locks."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_AUDIT = {
    "conflicting-labels": "Records with the same content have different labels.",
    "class-absent": "A split has no record of some class. For class folders, other commands say so too.",
    "target-leak": "The values of a feature, or the sum of a few, give the target away.",
    "not-checked": "Files that an audit could not open or decode, or functions that it did not run.",
}
_OF_OTHER = {
    "stale-lock": "With `validate --locked`, settings differ from those in the lock.",
}
WARNING_CODES = [WarningCodes("audit", _OF_AUDIT), WarningCodes("other", _OF_OTHER)]
