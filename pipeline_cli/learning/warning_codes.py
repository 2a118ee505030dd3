"""Declares the warnings that predicting gives."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_OTHER = {
    "drift": "The input of `pipe predict` has values, units or gaps that train did not.",
}
WARNING_CODES = [WarningCodes("other", _OF_OTHER)]
