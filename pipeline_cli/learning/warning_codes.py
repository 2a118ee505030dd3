"""Declares the warnings that predicting gives."""

from pipeline_cli.core.warning_codes import WarningCodes
from pipeline_cli.sources.warning_codes import WARNING_CODES as OF_SOURCES

_OF_OTHER = {
    "drift": "The input of `pipe predict` has values, units or gaps that train did not.",
}
WARNING_CODES = [*OF_SOURCES, WarningCodes("other", _OF_OTHER)]
