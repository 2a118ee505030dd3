"""Declares the warnings about sounds."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_AUDIT = {
    "silent-sound": "The part of a sound that is read stays 80 dB below full scale.",
    "clipped-sound": "Over one in a thousand of a sound's samples lie flat at full scale.",
}
WARNING_CODES = [WarningCodes("audit", _OF_AUDIT)]
