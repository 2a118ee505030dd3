"""The steps for texts, as the registry finds them."""

from pipeline_cli.modalities.text.steps.tokenize import Tokenize

STEPS = (Tokenize,)
