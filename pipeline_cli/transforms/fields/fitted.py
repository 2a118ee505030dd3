"""The names under which other packages know the fitted steps."""

from pipeline_cli.transforms.fields.categorize import Categorize, indices_of
from pipeline_cli.transforms.fields.fill import Fill
from pipeline_cli.transforms.fields.normalize import Normalize

__all__ = ["Categorize", "Fill", "Normalize", "indices_of"]
