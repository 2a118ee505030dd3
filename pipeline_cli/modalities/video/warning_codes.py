"""Declares the warnings about videos."""

from pipeline_cli.core.warning_codes import WarningCodes

WARNING_CODES = [WarningCodes("audit", {"short-video": "A video is shorter than a clip, so its last frame repeats."})]
