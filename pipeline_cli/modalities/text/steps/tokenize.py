"""The step that turns text into ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import PrivateAttr, model_validator

from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import Name, Positive, invalid, option
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.modalities.text.encoders.definitions import with_cut
from pipeline_cli.modalities.text.encoders.encoding import Encoder, of_each_text
from pipeline_cli.modalities.text.encoders.fitting import TextSplitter
from pipeline_cli.modalities.text.encoders.published import PublishedTokenizer
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.steps.whole_texts import TakesWholeTexts
from pipeline_cli.steps.base import Node, ReadPass, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, RecordError

# In tokens. With no `length`, one huge text must not make every other text as large.
_WIDEST_PADDING = 512
_TEXTS_AT_ONCE = 2**14
_FITTING_OPTIONS = ("unit", "lowercase", "vocabulary", "min_count")


class Tokenize(Step):
    """Turns text into int32 ids. A fitted vocabulary has 0 for padding, 1 for unknown, and then train's commonest.

    The ids then stand for their text among the features. `train` adds this step for free text: a field with about two
    words or more, in which at least a fifth of the records have a text of their own. A word must then occur twice to be
    kept, so that the model also learns what an unknown one means.

    **A fitted vocabulary** sees text in Unicode's form NFKC, in lower case, and without invisible characters. Each sign
    and emoji is a word. So is each character of Chinese, Japanese, Thai, Lao, Khmer and Burmese, with its marks. Empty
    text is all padding.

    **A published tokenizer** gives its own ids and marks, and a BERT model may have a `vocab.txt` alone. It pads with
    the token that its `tokenizer_config.json`, `special_tokens_map.json`, `tokenizer.json` or `config.json` names, or
    else with its `[PAD]`, `<pad>` or end token. If it has none of these, padding gets a new id, one past the
    vocabulary. It also gets one if the spec has `train` and the training texts hold that token, since a model passes
    over padding.

    The vocabulary, or the whole published tokenizer, is in the run's `fitted.json`. It is fitted when data is first
    read, so `validate` and `count` need no network.

    **Length.** With `length`, every text has that many ids. Without it the shape is `[?]`: short texts are padded to
    the longest in `train`, up to 512 tokens, and longer ones stay whole. A model that needs one size, such as one with
    `Flatten`, needs a `length`. Models other than `mlp` and `linear` hold a vector for each place of a padded batch, so
    give very long texts a `length` or a small `batch`.
    """

    name = "tokenize"
    main = "field"

    field: Name | None = option("The field with the text. By default `text`, or the `data` of a `decode`.", None)
    into: Name = option("The field to write.", "tokens")
    length: Positive | None = option(
        "Where a text is cut. By default nowhere, or at the limit of a `pretrained` model.", None, le=2**20
    )
    pad: bool = option(
        f"Whether to pad each text: to `length`, or else to the longest in train, up to {_WIDEST_PADDING} tokens. "
        "`batch` pads whatever still differs. For `pack` nothing is padded, and for `causal_lm` only to a `length`.",
        True,
    )
    unit: Literal["word", "char"] = option("A sign is a word, as is each character of Chinese or Thai.", "word")
    lowercase: bool = option("Whether capitals count as small letters.", True)
    vocabulary: Positive = option("The most words or characters to keep.", 30_000)
    min_count: Positive = option("How often one must occur in train to be kept.", 1)
    tokenizer: Annotated[str | None, PathOption(is_published=True)] = option(
        "A published one: hf://NAME, a folder, or a tokenizer.json.", None, min_length=1
    )

    # Whether the spec trains a model, and whether that is the pretrained network of this tokenizer.
    _feeds_model: bool = PrivateAttr(False)
    _feeds_own_network: bool = PrivateAttr(False)
    # Whether a later step prepares the ids for a language model, and the length that this is then to pad them to.
    _feeds_language_model: bool = PrivateAttr(False)
    _width: int | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _is_fitted_or_published(self) -> Self:
        keys = list(self.model_dump(include=set(_FITTING_OPTIONS), exclude_defaults=True))
        if self.tokenizer and keys:
            raise invalid(f"'{keys[0]}' is for a fitted vocabulary, not for a published `tokenizer`", at=(keys[0],))
        return self

    def fingerprint(self) -> object:
        return [super().fingerprint(), library_versions("tokenizers")]

    def followed_by(self, later: Sequence[Step]) -> Self:
        is_taken = any(isinstance(it, TakesWholeTexts) and it.field in (None, self.into) for it in later)
        if self._feeds_language_model or not is_taken:
            return self
        step = self.model_copy(update={"pad": False})
        step._feeds_language_model, step._width = True, self.length if self.pad else None
        return step

    def within(self, scope: Scope) -> Self:
        step = self.model_copy()
        step._feeds_model = bool(scope.targets)
        step._feeds_own_network = self.tokenizer is not None and self.tokenizer == scope.backbone
        return step

    def settled(self, flow: Flow) -> Self:
        usual = "data" if "data" in flow.schema.fields and "text" not in flow.schema.fields else "text"
        return self.model_copy(update={"field": self.field or usual})

    def adds(self) -> list[str]:
        return [self.into]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        name, fit = str(self.field), scope.learned or {}
        field = flow.schema.need(name, ("field",))
        if field.kind == PATH:
            hint = "Read the files first, with `decode: text`."
            raise SpecError("invalid-value", f"'{name}' is a path, not one text", hint, ("field",))
        if field.dtype not in ("string", None) or field.shape:
            raise SpecError("invalid-value", f"'{name}' is {field}, not one text", at=("field",))
        if isinstance(flow.schema.fields.get(self.into, field).kind, Tokens):
            raise SpecError(
                "invalid-value", f"this would replace the earlier '{self.into}'", "Name another field as `into`."
            )
        if flow.batch and not self.pad:
            raise SpecError("invalid-order", "texts in a batch must be padded", "Move `tokenize` before `batch`.")
        follows, tokenizer = frozenset({name} - {self.into}), self.tokenizer or self.unit
        kind = Tokens(follows, fit.get("padding", 0), tokenizer, fit.get("size"), fit.get("end"), self._width)
        length = (self.length or fit.get("length")) if self.pad else None
        return flow.writing({self.into: Field("int32", (length,), kind)})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        takes = "element" if self._pads_each_batch(flow) else "batch"
        return map_traits([str(self.field)], [self.into], takes=takes, may_fail=True, costly=True, may_reshape=True)

    def _pads_each_batch(self, flow: Flow) -> bool:
        """After `batch`, and with no `length`, a batch is as wide as its own longest text needs."""
        return bool(flow.batch) and not self.length

    def learns(self) -> Literal["values", "types"]:
        needs_no_texts = self.tokenizer and (self.length or not self.pad) and not self._feeds_model
        return "types" if needs_no_texts else "values"

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        """Never while planning, so that checking a spec needs neither the library nor the network.

        The result has the vocabulary, its `size` and the id of `padding`. Texts are cut and padded to any `length`.
        With none, they are padded to at least `width`, and cut only at a pretrained network's `limit`.
        """
        chunks = self.settled(flow).texts(flow, blocks)
        fit, longest = self._published(self.tokenizer, chunks) if self.tokenizer else self._fitted(chunks)
        width = min(max(longest, 1), fit.get("limit") or _WIDEST_PADDING, _WIDEST_PADDING)
        return {"length": self.length, "width": self.length or width, **fit}

    def _fitted(self, chunks: Iterator[list[str]]) -> tuple[dict[str, Any], int]:
        """The vocabulary of the texts, and the most tokens in one."""
        counts, longest = TextSplitter(self.unit, self.lowercase).counted(chunks)
        words = [word for word, count in counts.items() if count >= self.min_count]
        words.sort(key=lambda word: (-counts[word], word))
        fit = {"words": words[: self.vocabulary]}
        size = self.encoder(fit).size
        # A language model needs one more id, for the mark that ends a text.
        ids = {"size": size + 1, "end": size} if self._feeds_language_model else {"size": size}
        return {**ids, "padding": 0, **fit}, longest

    def _published(self, name: str, chunks: Iterator[list[str]]) -> tuple[dict[str, Any], int]:
        """The published tokenizer, and the most tokens in one text."""
        try:
            published = PublishedTokenizer.read(name)
            size, special_token_count, padding, end = published.ids()
        except SpecError as error:
            raise error.under("tokenizer") from None
        limit = published.limit if self._feeds_own_network else None
        if self.length and special_token_count >= self.length:
            message = f"this tokenizer's own marks take {special_token_count} tokens"
            raise SpecError("invalid-value", message, at=("length",))
        if self.length and limit and self.length > limit:
            raise SpecError("invalid-value", f"'{name}' reads at most {limit:,} tokens", "Lower it.", ("length",))
        longest = 0
        for chunk in chunks if self.learns() == "values" else ():
            ids, lengths = Encoder(published.definition).encode(chunk, self.length or limit)
            longest = max(longest, int(lengths.max(initial=0)))
            if self._feeds_model and padding is not None and (ids == padding).any():
                # A model passes over its padding, and would pass over these tokens too.
                notices.info("The texts hold the padding token of '%s', so they are padded with a new id.", name)
                padding = None
        if self._feeds_language_model:
            # Its padding is masked, so any id will do that the model has.
            fit = {"limit": None, "size": size, "padding": padding or 0, "end": end}
            return fit | {"definition": published.definition}, longest
        if padding is None:
            padding, size = size, size + 1
        return {"limit": limit, "size": size, "padding": padding, "definition": published.definition}, longest

    def texts(self, flow: Flow, blocks: ReadPass) -> Iterator[list[str]]:
        """Those that it is fitted on. The kernel names one that is not UTF-8."""
        name, rows = str(self.field), flow.fit_rows
        if name in flow.index and flow.fits_on_index:
            starts = range(0, len(rows), _TEXTS_AT_ONCE)
            chunks = (flow.index[name]().take(rows[start : start + _TEXTS_AT_ONCE]) for start in starts)
        else:
            chunks = (np.concatenate(list(block[name])) if flow.batch else block[name] for block in blocks())
        yield from ([text.decode(errors="replace") for text in np.ravel(chunk)] for chunk in chunks)

    def exported_options(self, node: Node) -> dict[str, Any]:
        fit = node.scope.learned
        return super().exported_options(node) | {
            "file": "tokenizer.json",
            "length": fit["length"],
            "padding": fit["padding"],
        }

    def exported_file(self, node: Node) -> str:
        """The text of a tokenizer.json that cuts a text where this step does, and does not pad it."""
        return with_cut(self._definition(node.scope.learned), cut_at(node.scope.learned))

    def encoder(self, fit: dict[str, Any]) -> Encoder:
        return Encoder(self._definition(fit))

    def _definition(self, fit: dict[str, Any]) -> str:
        if self.tokenizer:
            return str(fit["definition"])
        return TextSplitter(self.unit, self.lowercase).definition(fit["words"])

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        fit = node.scope.learned
        encoder, most, padding = self.encoder(fit), cut_at(fit), fit["padding"]
        width = fit["length"] or fit["width"]

        def encoded(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            try:
                return encoder.encode(list(map(bytes.decode, texts)), most)
            except UnicodeDecodeError:
                raise RecordError(f"'{self.field}' is not UTF-8 text", "bad-encoding") from None

        def of_records(block: Block, allocate: FieldAllocator) -> Block:
            ids, lengths = encoded(block[str(self.field)])
            if self.pad and lengths.max(initial=0) <= width:
                return {self.into: _padded(ids, lengths, padding, allocate(self.into, (len(lengths), width), np.int32))}
            texts = of_each_text(ids, lengths)
            if self.pad:
                blank = np.full(width, padding, np.int32)
                texts = [np.concatenate([text, blank[len(text) :]]) for text in texts]
            return {self.into: texts}

        def of_batch(texts: np.ndarray) -> np.ndarray:
            ids, lengths = encoded(texts.ravel())
            rows = np.empty((texts.size, lengths.max(initial=width)), np.int32)
            return _padded(ids, lengths, padding, rows).reshape(*texts.shape, -1)

        def of_batches(block: Block, _: FieldAllocator) -> Block:
            return {self.into: [of_batch(texts) for texts in block[str(self.field)]]}

        return BlockKernel(of_batches if self._pads_each_batch(node.before) else of_records)


def cut_at(fit: dict[str, Any]) -> int | None:
    """The most tokens that a fitted `tokenize` keeps of a text. None if it keeps them all."""
    return fit["length"] or fit.get("limit")


def _padded(ids: np.ndarray, lengths: np.ndarray, padding: int, rows: np.ndarray) -> np.ndarray:
    """Fills `rows` with one text each, from the ids of all the texts end to end."""
    rows.fill(padding)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = ids
    return rows
