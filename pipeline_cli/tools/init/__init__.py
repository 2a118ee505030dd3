"""`pipe init`, which writes a first spec for some data.

`writing` is the place to start. It has the other modules fill a `SpecDraft` in turn, and `rendering` print it.
"""

from pipeline_cli.tools.init.writing import write_starter

__all__ = ["write_starter"]
