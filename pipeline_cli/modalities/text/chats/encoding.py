"""Turns conversations into ids, with a mask on the answers."""

from __future__ import annotations

import datetime
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline_cli.modalities.text.chats.answers import ChatTemplate, Span
from pipeline_cli.modalities.text.chats.conversations import Conversation, bad_conversation
from pipeline_cli.modalities.text.encoders.encoding import Encoder
from pipeline_cli.modalities.text.encoders.vocabulary import Vocabulary
from pipeline_cli.steps.kernels import RecordError


class ChatEncoder:
    """A tokenizer with its chat templates. Any number of threads may use it at once."""

    def __init__(self, fit: dict[str, Any]) -> None:
        """`fit` is what the step `chat` has loaded. Raises TemplateFailure."""
        self._encoder, self.vocabulary = _tokenizer(fit["definition"])
        variables = dict(fit["variables"])
        if fit["date"]:
            variables["strftime_now"] = datetime.datetime.fromisoformat(fit["date"]).strftime
        special = self.vocabulary.special_pattern
        self._templates = {name: ChatTemplate(text, variables, special) for name, text in fit["templates"].items()}

    def written(self, conversation: Conversation) -> tuple[str, list[Span]]:
        """Its text, and where its answers lie. Raises RecordError."""
        name = "tool_use" if conversation.tools and "tool_use" in self._templates else "default"
        return self._templates[name].written(conversation)

    def encode(self, conversations: Sequence[Conversation]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ids of all of them end to end, the mask of those, and how many each has. Raises RecordError."""
        written = list(map(self.written, conversations))
        try:
            encoded = [text.encode() for text, _ in written]
        except UnicodeEncodeError:
            raise RecordError(
                "the conversation has half of a surrogate pair, which is no text", "bad-encoding"
            ) from None
        ids, lengths = self._encoder.encode([text for text, _ in written])
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        # Where each token begins among the bytes of all the tokens, and lastly where they end.
        offsets = np.concatenate([[0], np.cumsum(self.vocabulary.widths(ids))])
        spelt, starts = self.vocabulary.spelt(ids), offsets[bounds].tolist()
        edges = [
            _bytes_before(text, spans) if spelt[start:stop] == data else self._token_bytes_before(text, spans)
            for (text, spans), data, (start, stop) in zip(written, encoded, itertools.pairwise(starts), strict=True)
        ]
        places = np.array(list(itertools.chain.from_iterable(edges))) + np.repeat(starts[:-1], list(map(len, edges)))
        # A token that straddles an edge belongs to the answer, since the model has to write it.
        firsts = np.searchsorted(offsets, places[::2], "right") - 1
        stops = np.searchsorted(offsets, places[1::2], "left")
        # Between the cuts, runs of 0 and of 1 take turns. Two answers may share a token.
        cuts = np.maximum.accumulate(np.column_stack([firsts, stops]).ravel())
        runs = np.diff(cuts, prepend=0, append=len(ids))
        mask = (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs)
        if not lengths.all() or not np.maximum.reduceat(mask, bounds[:-1]).all():
            raise bad_conversation("the tokenizer makes no token of this conversation's answers")
        return ids, mask, lengths

    def _token_bytes_before(self, text: str, spans: list[Span]) -> list[int]:
        """For a tokenizer that adds, drops or changes characters, the text before each edge is tokenised."""
        ids, lengths = self._encoder.encode([*(text[:edge] for span in spans for edge in span), text])
        *sizes, whole = (int(it.sum()) for it in np.split(self.vocabulary.widths(ids), np.cumsum(lengths)[:-1]))
        return [min(size, whole) for size in sizes]


def _bytes_before(text: str, spans: list[Span]) -> list[int]:
    """The start and the end of each span, in bytes."""
    edges = [edge for span in spans for edge in span]
    return edges if text.isascii() else [len(text[:edge].encode()) for edge in edges]


@functools.lru_cache(maxsize=2)
def _tokenizer(definition: str) -> tuple[Encoder, Vocabulary]:
    """Every split and every pass asks for it again."""
    return Encoder(definition), Vocabulary(definition)
