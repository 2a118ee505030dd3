"""The steps for texts, as the registry finds them."""

from pipeline_cli.modalities.text.steps.causal_lm import CausalLm
from pipeline_cli.modalities.text.steps.chat import Chat
from pipeline_cli.modalities.text.steps.pack import Pack
from pipeline_cli.modalities.text.steps.tokenize import Tokenize

STEPS = (Tokenize, Chat, Pack, CausalLm)
