"""The check of an audit that finds held-out texts which share a long passage with train.

The n-grams of the held-out texts are held, and train streams past them, so memory does not grow with train.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline_cli.compiler.plan.duplicates import is_indexed
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.engine.duplicates import each_record_once
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.audits import AuditCheck, AuditContext, Problem
from pipeline_cli.learning.supervision.classes import label_fields
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.words import Words, batches, folded, text_of
from pipeline_cli.sources.mix import MixedTable
from pipeline_cli.steps.blocks import KEY, POSITION_MASK

# In words: the shortest passage that counts. Unrelated texts seldom share so many in a row.
_PASSAGE = 13
# How much of a word a number, a symbol or a Chinese character counts for. Texts share short sums by chance.
_SLIGHT_WEIGHT = 0.5
# In words: the shortest phrase that can be boilerplate, such as an instruction before every question.
_PHRASE = 6
# A phrase is boilerplate if so many train records have it, and either most of train or as many held-out texts.
_FEWEST_WITH_BOILERPLATE = 3
# In characters: the most of a passage that a message quotes.
_LONGEST_QUOTE = 120
# For each n-gram held, the places in the table that rules out most others without a search.
_PLACES_PER_GRAM = 8


class _Batch(NamedTuple):
    """Some texts, each with its record's position in the source."""

    positions: np.ndarray
    texts: list[str]


class Contamination(AuditCheck):
    """Gives one warning for each held-out record that has a passage of train, whatever the case and the spacing."""

    rank = 66

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        planner = audit.planner
        if "train" not in planner.rows or "contamination" in planner.spec.document.ignore:
            return
        held_out = [batch for split in planner.rows if split != "train" for batch in _texts(audit, split)]
        overlap = _Overlap([text for batch in held_out for text in batch.texts])
        if not len(overlap.passages.hashes):
            return
        for batch in _texts(audit, "train"):
            overlap.add_train(batch)
        named: set[int] = set()
        for batch in held_out:
            for position, other, length, passage in overlap.found_in(batch):
                if position not in named:
                    named.add(position)
                    split, record = list(planner.rows)[audit.splits[position]], audit.record_name(other)
                    quote = passage if len(passage) <= _LONGEST_QUOTE else f"{passage[:_LONGEST_QUOTE]}..."
                    message = f"this {split} text shares {length:,} words in a row with {record} in train: {quote!r}"
                    fault = planner.table.fault(position, "contamination", message)
                    yield Problem.of(fault, position, other, severity="warning", passage=passage)


class _Grams:
    """The distinct n-grams of one size in the held-out texts, and which records have each."""

    def __init__(self, texts: Sequence[str], size: int) -> None:
        self.size = size
        found = [self._once_in_each(Words.of(texts[part]))[0] for part in batches(texts)]
        self.hashes, counts = np.unique(np.concatenate(found), return_counts=True)
        self.is_common = counts >= _FEWEST_WITH_BOILERPLATE
        # How many train records have each, and the position of one of them.
        self.in_train, self.holder = np.zeros((2, len(self.hashes)), np.int32)
        self._shift = np.uint64(64 - (_PLACES_PER_GRAM * (len(self.hashes) + 1)).bit_length())
        self._is_taken = np.zeros(2 ** (64 - int(self._shift)), bool)
        self._is_taken[self.hashes >> self._shift] = True

    def _once_in_each(self, words: Words) -> tuple[np.ndarray, np.ndarray]:
        hashes, firsts = words.grams(self.size)
        return _distinct_pairs(hashes, words.owners[firsts])

    def find(self, words: Words) -> tuple[np.ndarray, np.ndarray]:
        """For each of these words' n-grams that is held: its index here, and the number of its first word."""
        hashes, firsts = words.grams(self.size)
        may_be_held = self._is_taken[hashes >> self._shift]
        hashes, firsts = hashes[may_be_held], firsts[may_be_held]
        indices = np.searchsorted(self.hashes, hashes)
        is_held = self.hashes.take(indices, mode="clip") == hashes
        return indices[is_held], firsts[is_held]

    def add_train(self, words: Words, positions: np.ndarray) -> None:
        indices, firsts = self.find(words)
        indices, owners = _distinct_pairs(indices, words.owners[firsts])
        distinct, earliest, counts = np.unique(indices, return_index=True, return_counts=True)
        is_new = self.in_train[distinct] == 0
        self.holder[distinct[is_new]] = positions[owners[earliest[is_new]]]
        self.in_train[distinct] += counts.astype(np.int32)


def _distinct_pairs(values: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value once for each of its owners, which come in order."""
    order = np.argsort(values, kind="stable")
    values, owners = values[order], owners[order]
    is_new = np.ones(len(values), bool)
    is_new[1:] = (values[1:] != values[:-1]) | (owners[1:] != owners[:-1])
    return values[is_new], owners[is_new]


class _Overlap:
    """What the held-out texts have in common with the train records that have been added."""

    def __init__(self, held_out: Sequence[str]) -> None:
        distinct = list(dict.fromkeys(held_out))
        self.passages, self._phrases = _Grams(distinct, _PASSAGE), _Grams(distinct, _PHRASE)
        self._train_texts = 0

    def add_train(self, batch: _Batch) -> None:
        words = Words.of(batch.texts)
        self.passages.add_train(words, batch.positions)
        self._phrases.add_train(words, batch.positions)
        self._train_texts += len(batch.texts)

    def found_in(self, batch: _Batch) -> Iterator[tuple[int, int, int, str]]:
        """For each text's longest shared passage: the two records' positions, its length in words, and a quote."""
        words = Words.of(batch.texts)
        indices, firsts = self.passages.find(words)
        boilerplate_before = np.concatenate([[0], np.cumsum(self._is_boilerplate(words))])
        is_own = boilerplate_before[firsts + _PASSAGE] == boilerplate_before[firsts]
        is_shared = is_own & (self.passages.in_train[indices] > 0)
        firsts, holders = firsts[is_shared], self.passages.holder[indices[is_shared]]
        if not len(firsts):
            return
        starts = np.flatnonzero(np.concatenate([[True], (np.diff(firsts) != 1) | (np.diff(holders) != 0)]))
        lasts = firsts[np.append(starts[1:], len(firsts)) - 1] + _PASSAGE - 1
        firsts, holders = firsts[starts], holders[starts]
        weight_before = np.concatenate([[0], np.cumsum(np.where(words.is_slight, _SLIGHT_WEIGHT, 1))])
        weights = weight_before[lasts + 1] - weight_before[firsts]
        # A dict keeps the last of each, which is then the longest.
        longest = {int(words.owners[firsts[run]]): run for run in np.argsort(weights) if weights[run] >= _PASSAGE}
        for number, run in sorted(longest.items()):
            quote = _quote(batch.texts[number], words.starts[firsts[run]], words.ends[lasts[run]])
            yield int(batch.positions[number]), int(holders[run]), int(lasts[run] - firsts[run]) + 1, quote

    def _is_boilerplate(self, words: Words) -> np.ndarray:
        indices, firsts = self._phrases.find(words)
        in_train = self._phrases.in_train[indices]
        is_usual = self._phrases.is_common[indices] | (in_train > self._train_texts / 2)
        firsts = firsts[is_usual & (in_train >= _FEWEST_WITH_BOILERPLATE)]
        is_boilerplate = np.zeros(len(words.hashes), bool)
        is_boilerplate[firsts[:, None] + np.arange(_PHRASE)] = True
        return is_boilerplate


def _quote(text: str, start: int, end: int) -> str:
    """The places are those in the folded text, and hold for the text itself unless folding has moved them."""
    plain = folded(text)
    passage = text[start:end] if folded(text[start:end]) == plain[start:end] else plain[start:end]
    return " ".join(passage.split())[: Problem.LONGEST_PASSAGE]


def _texts(audit: AuditContext, split: str) -> Iterator[_Batch]:
    """The texts of the records that the split keeps."""
    engine = Engine(audit.planner)
    plan, table = audit.planner.plan(split), audit.planner.table
    readers = [(engine, 0)]
    if isinstance(table, MixedTable) and any(map(_tokenized, plan.parts.values())):
        readers = [(engine.of_part(name), table.firsts[name]) for name in plan.parts]
    # A bad file or record would stop the reading, and has been reported already.
    is_sound = not audit.unreadable and not (table.scan and table.scan().faults)
    may_read = is_sound or audit.planner.spec.document.on_error == "skip"
    for reader, first in readers:
        for positions, texts in _read(reader, split, may_read=may_read):
            kept = np.flatnonzero(audit.splits[first + positions] >= 0)
            texts = [texts[number] for number in kept.tolist()]
            yield from (_Batch(first + positions[kept][part], texts[part]) for part in batches(texts))


def _read(engine: Engine, split: str, *, may_read: bool) -> Iterator[_Batch]:
    """What the first step that makes tokens is given. With no such step, the fields of text before any batch."""
    planner = engine.planner
    plan = planner.plan(split)
    stops = _tokenized(plan) or [it.id for it in plan.nodes if it.traits.kind in ("batch", "other")]
    count = next((place for place, listed in enumerate(planner.steps) if listed.id in stops), len(planner.steps))
    up_to_texts = functools.partial(planner.plan, steps=planner.steps[:count])
    before = up_to_texts(split)
    made_from = {name for node in plan.nodes for kind in _token_kinds(node.written().values()) for name in kind.follows}
    fields = {name: it for name, it in before.result.schema.fields.items() if it.is_text and it.kind == VALUE}
    labels = set(label_fields(planner))
    names = [name for name in fields if name in made_from] or [name for name in fields if name not in labels]
    if not names or before.result.batch:
        return
    if before.pending or not is_indexed(before, names):
        # An audit runs a user's function only if the texts to tokenize depend on it.
        if not may_read or (not made_from and any(node.step.user_function for node in before.nodes)):
            return
        before = engine.resolved_plan(up_to_texts, split)
    for block in each_record_once(before, names, engine.program):
        texts = [text_of(values) for values in zip(*(block[name] for name in names), strict=True)]
        yield _Batch(before.result.source_positions(block[KEY] & POSITION_MASK), texts)


def _tokenized(plan: Plan) -> list[str]:
    """The ids of the plan's own nodes that write tokens."""
    nodes = plan.nodes[1:] if plan.parts else plan.nodes
    return [node.id for node in nodes if _token_kinds(node.written().values())]


def _token_kinds(fields: Iterable[Field]) -> list[Tokens]:
    return [field.kind for field in fields if isinstance(field.kind, Tokens)]
