"""The kinds of field for tokenised text."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_cli.core.kinds import Kind


@dataclass(frozen=True)
class Tokens(Kind):
    """The ids of the words or other pieces of the text that it `follows`. `blank` is the id that pads it."""

    name = noun = "tokens"
    is_sequence = True
    holds_ids = True
    is_table_feature = True
    fixed_size_hint = "Give `tokenize` the option `pad: false`."

    # `word`, `char` or a published tokenizer's name.
    tokenizer: str | None = None
    # How many ids there are, once that is known.
    vocabulary: int | None = None
    # The id of the mark that ends a text, if the tokenizer has one.
    end: int | None = None

    @property
    def usual_length(self) -> int:
        return 128


@dataclass(frozen=True)
class LossMask(Kind):
    """For each of the tokens that it `follows`: 1 if a language model is to learn it, and 0 if not."""

    name = "loss_mask"
    noun = "loss mask"
    is_sequence = True

    @property
    def usual_length(self) -> int:
        return 128


KINDS = (Tokens, LossMask)
