"""The kinds of field for tokenised text."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_cli.core.kinds import Kind

# The label that transformers, like PyTorch's cross-entropy, leaves out of the loss.
NO_LABEL = -100


@dataclass(frozen=True)
class _OfEachToken(Kind):
    """One value for each token of a text."""

    is_sequence = True

    @property
    def usual_length(self) -> int:
        return 128


@dataclass(frozen=True)
class Tokens(_OfEachToken):
    """The ids of the words or other pieces of the text that it `follows`. `blank` is the id that pads it."""

    name = noun = "tokens"
    holds_ids = True
    is_table_feature = True
    fixed_size_hint = "Give `tokenize` the option `pad: false`."

    # `word`, `char` or a published tokenizer's name.
    tokenizer: str | None = None
    # How many ids there are, once that is known.
    vocabulary: int | None = None
    # The id of the mark that ends a text, if the tokenizer has one.
    end: int | None = None
    # For texts that `causal_lm` is yet to pad: the length that they are to have, if that is fixed.
    width: int | None = None
    # Whether each value is a row of several texts.
    is_packed: bool = False


class LossMask(_OfEachToken):
    """1 for a token that a language model is to learn, and 0 for any other."""

    name = "loss_mask"
    noun = "loss mask"


class Positions(_OfEachToken):
    """Each token's place in its piece of a text, from 0."""

    name = noun = "positions"


class Segments(_OfEachToken):
    """The number of each token's piece in its packed row, from 1, and 0 for padding."""

    name = noun = "segments"


class Labels(_OfEachToken):
    """The ids that a language model is to learn, and NO_LABEL for the others."""

    name = "token_labels"
    noun = "labels"


class AttentionMask(_OfEachToken):
    """1 for a token, and 0 for padding."""

    name = "attention_mask"
    noun = "attention mask"


class TokenCount(Kind):
    """How many of the tokens that it `follows` are not padding."""

    name = "token_count"
    noun = "count of tokens"


KINDS = (Tokens, LossMask, Positions, Segments, Labels, AttentionMask, TokenCount)
