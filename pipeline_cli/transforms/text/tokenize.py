from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Name, Positive, invalid, option
from pipeline_cli.schema import Field
from pipeline_cli.store.fingerprints import library_versions
from pipeline_cli.texts.encoding import Encoder, published_definition
from pipeline_cli.texts.fitting import TextSplitter
from pipeline_cli.transforms.base import Node, ReadPass, Scope, Step, Traits, map_traits
from pipeline_cli.transforms.blocks import Block
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.kernels import BadRecord, BlockKernel, FieldAllocator

# As many as BERT and its kin can take.
LONGEST_BY_DEFAULT = 512
_TEXTS_AT_ONCE = 2**14
_FITTING_OPTIONS = ("unit", "lowercase", "vocabulary", "min_count")


class Tokenize(Step):
    """Turns text into int32 ids. A fitted vocabulary has 0 for padding, 1 for unknown, and then train's commonest."""

    name = "tokenize"
    main = "field"

    field: Name | None = option("The field with the text. By default `text`, or the `data` of a `decode`.", None)
    into: Name = option("The field to write.", "tokens")
    length: Positive | None = option(
        f"Where a text is cut. By default after the longest in train, or at {LONGEST_BY_DEFAULT}.", None, le=2**20
    )
    pad: bool = option("Whether to pad each text to `length`. If not, `batch` pads to the longest in each batch.", True)
    unit: Literal["word", "char"] = option("A sign is a word, as is each character of Chinese or Thai.", "word")
    lowercase: bool = option("Whether capitals count as small letters.", True)
    vocabulary: Positive = option("The most words or characters to keep.", 30_000)
    min_count: Positive = option("How often one must occur in train to be kept.", 1)
    tokenizer: str | None = option("A published one: hf://NAME, a folder, or a tokenizer.json.", None, min_length=1)

    @model_validator(mode="after")
    def _is_fitted_or_published(self) -> Self:
        keys = list(self.model_dump(include=set(_FITTING_OPTIONS), exclude_defaults=True))
        if self.tokenizer and keys:
            raise invalid(f"'{keys[0]}' is for a fitted vocabulary, not for a published `tokenizer`", at=(keys[0],))
        return self

    def fingerprint(self) -> object:
        return [super().fingerprint(), library_versions("tokenizers")]

    def settled(self, flow: Flow) -> Self:
        usual = "data" if "data" in flow.schema.fields and "text" not in flow.schema.fields else "text"
        return self.model_copy(update={"field": self.field or usual})

    def adds(self) -> list[str]:
        return [self.into]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        name, fit = str(self.field), scope.learned or {}
        about = flow.schema.need(name, ("field",))
        if about.kind == "path":
            hint = "Read the files first, with `decode: text`."
            raise Mistake("invalid-value", f"'{name}' is a path, not one text", hint, ("field",))
        if about.dtype not in ("string", None) or about.shape:
            raise Mistake("invalid-value", f"'{name}' is {about}, not one text", at=("field",))
        if flow.schema.fields.get(self.into, about).kind == "tokens":
            raise Mistake(
                "invalid-value", f"this would replace the earlier '{self.into}'", "Name another field as `into`."
            )
        if flow.batch and not self.pad:
            raise Mistake("invalid-order", "texts in a batch must be padded", "Move `tokenize` before `batch`.")
        tokens = Field(
            "int32",
            ((self.length or fit.get("length")) if self.pad else None,),
            "tokens",
            follows=frozenset({name} - {self.into}),
            blank=fit.get("padding", 0),
            tokenizer=self.tokenizer or self.unit,
            vocabulary=fit.get("size"),
        )
        return flow.writing({self.into: tokens})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([str(self.field)], [self.into], takes="batch", may_fail=True, costly=True, may_reshape=True)

    def learns(self) -> Literal["values", "types"]:
        return "types" if self.tokenizer and (self.length or not self.pad) else "values"

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        """Never while planning, so that checking a spec needs neither the library nor the network."""
        chunks = self.settled(flow).texts(flow, blocks)
        if self.tokenizer:
            try:
                fit: dict[str, Any] = {"definition": published_definition(self.tokenizer)}
            except Mistake as mistake:
                raise mistake.under("tokenizer") from None
            encoder, longest = self.encoder(fit), LONGEST_BY_DEFAULT
            if self.learns() == "values":
                longest = max((int(encoder.encode(chunk)[1].max(initial=0)) for chunk in chunks), default=0)
        else:
            counts, longest = TextSplitter(self.unit, self.lowercase).counted(chunks)
            words = [word for word, count in counts.items() if count >= self.min_count]
            words.sort(key=lambda word: (-counts[word], word))
            fit = {"words": words[: self.vocabulary]}
            encoder = self.encoder(fit)
        length = self.length or (min(max(longest, 1), LONGEST_BY_DEFAULT) if self.pad else LONGEST_BY_DEFAULT)
        if self.length and encoder.special_token_count >= length:
            raise Mistake(
                "invalid-value", f"this tokenizer's own marks take {encoder.special_token_count} tokens", at=("length",)
            )
        return {"length": length, "size": encoder.size, "padding": encoder.padding, **fit}

    def texts(self, flow: Flow, blocks: ReadPass) -> Iterator[list[str]]:
        """Those that it is fitted on. The kernel names one that is not UTF-8."""
        name, rows = str(self.field), flow.fit_rows
        if name in flow.index and flow.fits_on_index:
            starts = range(0, len(rows), _TEXTS_AT_ONCE)
            chunks = (flow.index[name]().take(rows[start : start + _TEXTS_AT_ONCE]) for start in starts)
        else:
            chunks = (np.concatenate(list(block[name])) if flow.batch else block[name] for block in blocks())
        yield from ([text.decode(errors="replace") for text in np.ravel(chunk)] for chunk in chunks)

    def definition(self, fit: dict[str, Any]) -> str:
        """The text of a tokenizer.json."""
        if self.tokenizer:
            return str(fit["definition"])
        return str(TextSplitter(self.unit, self.lowercase).tokenizer(fit["words"]).to_str())

    def encoder(self, fit: dict[str, Any]) -> Encoder:
        if self.tokenizer:
            return Encoder.of_definition(fit["definition"])
        return Encoder(TextSplitter(self.unit, self.lowercase).tokenizer(fit["words"]))

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        encoder, length = self.encoder(node.scope.learned), node.scope.learned["length"]

        def tokenized(block: Block, allocate: FieldAllocator) -> Block:
            try:
                ids, lengths = encoder.encode([text.decode() for text in block[str(self.field)]], length)
            except UnicodeDecodeError:
                raise BadRecord(f"'{self.field}' is not UTF-8 text", "bad-encoding") from None
            if not self.pad:
                return {self.into: np.split(ids, np.cumsum(lengths)[:-1])}
            padded = allocate(self.into, (len(lengths), length), np.int32)
            padded.fill(encoder.padding)
            padded[np.arange(length) < lengths[:, None]] = ids
            return {self.into: padded}

        return BlockKernel(tokenized)
