"""The old place of `warn_of_cut_text`, until the trainer has left it."""

from pipeline_cli.modalities.text.audit_checks import warn_of_cut_text

__all__ = ["warn_of_cut_text"]
