"""`pipe init`, which writes a first spec for some data.

`writing` is the place to start. The other modules and the layouts fill a `SpecDraft`, and `rendering` prints it.
"""

from pipeline_cli.tools.init.writing import write_starter

__all__ = ["write_starter"]
