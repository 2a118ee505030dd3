"""Packed rows, a language model's batches, and the counts of their tokens."""

import itertools
import json

import numpy as np
import pytest
from chat_styles import STYLES, json_lines, plain, turns, write_tokenizer
from harness import check

import pipeline_cli
from pipeline_cli.modalities.text.encoders.encoding import Encoder
from pipeline_cli.modalities.text.packing.arrangements import best_fitted

END = 9
TOKENIZE = {"tokenize": {"tokenizer": "words"}}


def jsonl(project, records, name="t.jsonl"):
    project.write(name, json_lines(records))
    return {"type": "jsonl", "path": name}


def made_up(count=60, longest=40, first=10):
    """Each text has ids of its own, and a random mask."""
    rng = np.random.default_rng(count)
    ends = np.cumsum([first, *rng.integers(1, longest, count)])
    texts = [list(range(start, end)) for start, end in itertools.pairwise(ends)]
    return [{"tokens": text, "loss_mask": rng.integers(0, 2, len(text)).tolist()} for text in texts]


def pack(length=16, mode="concat"):
    return {"pack": {"length": length, "mode": mode, "end_id": END}}


def words(project, *texts):
    """A source of these texts, and a tokenizer that gives 0 to 3 for `end a b c`. It pads with its end mark."""
    model = {"type": "WordLevel", "unk_token": "c", "vocab": {"end": 0, "a": 1, "b": 2, "c": 3}}
    definition = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    project.write("words/tokenizer.json", json.dumps(definition))
    project.write("words/tokenizer_config.json", json.dumps({"eos_token": "end"}))
    return jsonl(project, [{"text": text} for text in texts])


def pieces(rows, name="tokens"):
    return [row[name][row["segments"] == n].tolist() for row in rows for n in range(1, row["segments"].max() + 1)]


def lists(records):
    return [{name: values.tolist() for name, values in record.items()} for record in records]


def test_concat_ends_each_text_once_and_cuts_across_rows(project):
    source = words(project, "a b", "", "c end", "a b c a b c", "b")
    assert lists(project.records(source, TOKENIZE, {"pack": 4})) == [
        {"tokens": [1, 2, 0, 3], "loss_mask": [1, 1, 1, 1], "positions": [0, 1, 2, 0], "segments": [1, 1, 1, 2]},
        {"tokens": [0, 1, 2, 3], "loss_mask": [1, 1, 1, 1], "positions": [0, 0, 1, 2], "segments": [1, 2, 2, 2]},
        {"tokens": [1, 2, 3, 0], "loss_mask": [1, 1, 1, 1], "positions": [0, 1, 2, 3], "segments": [1, 1, 1, 1]},
        {"tokens": [2, 0, 0, 0], "loss_mask": [1, 1, 0, 0], "positions": [0, 1, 0, 0], "segments": [1, 1, 0, 0]},
    ]


@pytest.mark.parametrize("length", [1, 7, 16, 5000])
def test_concat_carries_the_mask_along(project, length):
    records = made_up(700, 9)
    rows = list(project.load(jsonl(project, records), pack(length)).loader())
    assert np.concatenate(pieces(rows)).tolist() == [id_ for it in records for id_ in [*it["tokens"], END]]
    mask = np.concatenate(pieces(rows, "loss_mask")).tolist()
    assert mask == [b for it in records for b in [*it["loss_mask"], it["loss_mask"][-1]]]
    assert all(row["segments"].all() for row in rows[:-1])


@pytest.mark.parametrize("length", [1, 16, 64])
@pytest.mark.parametrize("before", [[], ["shuffle"]])
def test_best_fit_cuts_only_what_is_longer_than_a_row(project, length, before):
    records = made_up()
    rows = list(project.load(jsonl(project, records), *before, pack(length, "best_fit")).loader())
    expected = [
        (it["tokens"][start : start + length], it["loss_mask"][start : start + length])
        for it in records
        for start in range(0, len(it["tokens"]), length)
    ]
    assert sorted(zip(pieces(rows), pieces(rows, "loss_mask"), strict=True)) == expected
    assert pieces(rows, "positions") == [list(range(len(piece))) for piece in pieces(rows)]
    assert not any((row["loss_mask"] | row["positions"])[row["segments"] == 0].any() for row in rows)


@pytest.mark.parametrize("count", [1300, 200_000])
def test_best_fit_leaves_little_padding(count):
    lengths = np.random.default_rng(0).lognormal(5.3, 0.3, count).astype(np.int32)
    texts, _, sizes, per_row = best_fitted(lengths, 1024)
    assert np.array_equal(np.bincount(texts, sizes), lengths)
    assert np.add.reduceat(sizes, np.cumsum(per_row) - per_row).max() <= 1024
    assert lengths.sum() / (len(per_row) * 1024) > 0.99


def test_a_shuffle_before_it_arranges_once_and_orders_each_epoch(project):
    source = jsonl(project, made_up())

    def epochs(*steps, **rest):
        loader = project.load(source, *steps, **rest).loader()
        return [[row["tokens"].tolist() for row in loader] for _ in range(2)]

    first, second = epochs("shuffle", pack())
    assert first != second and sorted(first) == sorted(second)
    assert sorted(first) not in (sorted(epochs(pack())[0]), sorted(epochs("shuffle", pack(), seed=1)[0]))
    repeated = epochs("shuffle", pack(), {"repeat": 2})[0]
    assert repeated[: len(first)] != repeated[len(first) :] and sorted(repeated) == sorted(first * 2)


@pytest.mark.parametrize(
    "before, kept",
    [({"shard": {"count": 3, "index": 1}}, slice(1, None, 3)), ({"take": 5}, slice(5))],
)
def test_it_packs_only_the_texts_that_reach_it(project, before, kept):
    records = made_up()
    pipeline = project.load(jsonl(project, records), before, "shuffle", pack(64, "best_fit"))
    assert sorted(pieces(list(pipeline.loader()))) == [it["tokens"] for it in records[kept]]


def test_a_filter_on_the_tokens_may_come_before_it(project):
    source = words(project, "a", "a b c", "b b", "c c c c")
    rows = project.records(source, TOKENIZE, {"filter": "len(tokens) > 2"}, {"pack": 32})
    assert pieces(rows) == [[1, 2, 3, 0], [3, 3, 3, 3, 0]]


def test_texts_with_no_tokens_give_no_rows(project):
    count = project.load(words(project, " ", " "), TOKENIZE, {"pack": 4}).count()
    assert (count.elements, count.tokens, count.padding) == (0, 0, 0)


@pytest.mark.parametrize(
    "steps, hint",
    [
        ([TOKENIZE, "shuffle", {"take": 1}, {"pack": 4}], "Move `take` after `pack`"),
        ([TOKENIZE, {"repeat": 2}, {"pack": 4}], "Move `repeat` after `pack`"),
        ([TOKENIZE, {"batch": 2}, {"pack": 4}], "before `batch`"),
        ([TOKENIZE, {"pack": 4}, {"pack": 8}], "Remove this `pack`"),
        ([{"pack": 4}], "Put `tokenize` or `chat` before it"),
        ([TOKENIZE, {"pack": 4}, {"select": "tokens"}, "causal_lm"], "Keep those fields"),
        ([TOKENIZE, "causal_lm", "causal_lm"], "Remove one"),
        ([TOKENIZE, {"batch": 2}, {"select": "tokens"}, "causal_lm"], "Move it before `batch`"),
    ],
)
def test_a_step_out_of_place_is_refused(project, steps, hint):
    assert hint in project.fault(words(project, "a", "b", "c"), *steps).hint


def test_concat_needs_an_end_mark_and_a_fitted_vocabulary_gets_one(project):
    project.spec(jsonl(project, made_up()), {"pack": 8})
    assert "end_id" in project.refusal("count")
    assert pieces(project.records(words(project, "a a", "b"), "tokenize", {"pack": 8})) == [[2, 2, 4], [3, 4]]


@pytest.mark.parametrize("bad", [{"tokens": [4, -1], "loss_mask": [1, 1]}, {"tokens": [4, 5], "loss_mask": [1]}])
def test_a_bad_record_is_named_or_left_out(project, bad):
    records = made_up()
    source = jsonl(project, [*records[:20], bad, *records[20:]])
    project.spec(source, pack())
    assert "t.jsonl:21" in project.refusal("count")
    rows = list(project.load(source, pack(64, "best_fit"), on_error="skip").loader())
    assert sorted(pieces(rows)) == [it["tokens"] for it in records]


def test_tokens_are_made_and_stored_once_in_the_narrowest_type(project, monkeypatch):
    source, encoded, encode = words(project, *["a b c " * 300] * 100), [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda it, texts, *rest: encoded.extend(texts) or encode(it, texts, *rest))
    for options in ({"length": 1000}, {"length": 900, "mode": "best_fit"}):
        assert list(project.load(source, TOKENIZE, {"pack": options}).loader())
    assert len(list(filter(None, encoded))) == 100
    entries = [it for it in project.json("cache")["entries"] if "tokenize" in it["holds"]]
    assert len(entries) == 1 and 90_100 < entries[0]["bytes"] < 95_000


def test_a_loader_resumes_on_other_ranks_but_not_on_other_tokens(project):
    records, steps = made_up(), ("shuffle", pack(), {"batch": 4}, "causal_lm")
    pipeline = project.load(jsonl(project, records), *steps)
    batches = iter(loader := pipeline.loader())
    next(batches)
    state, half = loader.state_dict(), pipeline.loader(rank=1, world_size=2)
    half.load_state_dict(state)
    assert np.array_equal(next(iter(half))["labels"], next(batches)["labels"][2:])
    records[7]["tokens"][0] += 1
    with pytest.raises(ValueError, match="this state is of a loader with"):
        project.load(jsonl(project, records), *steps).loader().load_state_dict(state)


@pytest.mark.parametrize("steps", [["causal_lm", {"batch": 2}], [{"batch": 2}, "causal_lm"]])
def test_causal_lm_on_packed_rows(project, steps):
    records = [{"tokens": [4, 5, 6], "loss_mask": [1, 0, 1]}, {"tokens": [7, 8], "loss_mask": [1, 1]}]
    assert lists(project.records(jsonl(project, records), pack(5), *steps)) == [
        {
            "input_ids": [[4, 5, 6, END, 7], [8, END, 0, 0, 0]],
            "labels": [[-100, -100, 6, END, -100], [-100, END, -100, -100, -100]],
            "position_ids": [[0, 1, 2, 3, 0], [0, 1, 0, 0, 0]],
        }
    ]


@pytest.mark.parametrize("steps", [["causal_lm", {"batch": 3}], [{"batch": 3}, "causal_lm"]])
@pytest.mark.parametrize("length", [None, 5])
def test_causal_lm_tells_padding_from_a_token_of_the_same_id(project, steps, length):
    source, more = words(project, "a end", "b end c", ""), (length or 3) - 3
    pipeline = project.load(source, {"tokenize": {"tokenizer": "words", "length": length}}, *steps)
    expected = {
        "input_ids": [[1, 0, 0], [2, 0, 3], [0, 0, 0]],
        "labels": [[-100, 0, -100], [-100, 0, 3], [-100, -100, -100]],
        "position_ids": [[0, 1, 0], [0, 1, 2], [0, 0, 0]],
        "attention_mask": [[1, 1, 0], [1, 1, 1], [0, 0, 0]],
    }
    blanks = {name: [-100 if name == "labels" else 0] * more for name in expected}
    assert lists(check(pipeline)) == [{name: [row + blanks[name] for row in rows] for name, rows in expected.items()}]
    count = pipeline.count()
    assert (count.tokens, count.trained_tokens, count.padding) == (5, 3, pytest.approx(1 - 5 / (9 + 3 * more)))


def test_a_chat_keeps_its_mask_in_batches_and_in_counts(project):
    write_tokenizer(project, plain(STYLES["default system"]))
    source = jsonl(project, [{"messages": turns("so " * n, "yes " * (5 - n))} for n in range(1, 5)])
    chat = {"chat": {"tokenizer": "model"}}
    alone = list(project.load(source, chat).loader())
    (batch,) = project.load(source, chat, {"batch": 4}, "causal_lm").loader()
    for labels, record in zip(batch["labels"], alone, strict=True):
        assert labels[labels != -100].tolist() == record["tokens"][record["loss_mask"] == 1].tolist()
    count, tokens = project.load(source, chat, {"batch": 4}).count(), sum(len(it["tokens"]) for it in alone)
    assert (count.tokens, count.trained_tokens) == (tokens, sum(it["loss_mask"].sum() for it in alone))
    assert count.padding == pytest.approx(1 - tokens / batch["labels"].size) and count.padding > 0


@pytest.mark.parametrize(
    "later",
    [
        [],
        ["shuffle", {"batch": {"size": 7, "drop_remainder": True}}, {"take": 3}],
        [{"filter": "max(segments) > 1"}],
        [{"map": {"fields": {"loss_mask": "segments == 1"}}}],
    ],
)
def test_counts_are_those_of_what_comes(project, later):
    source = jsonl(project, made_up())
    pipeline = project.load(source, pack(32, "best_fit"), *later)
    rows = list(pipeline.loader())
    segments, mask = (np.concatenate([row[name] for row in rows], axis=None) for name in ("segments", "loss_mask"))
    found = project.json("count")["splits"]["train"]
    assert (found["tokens"], found["trained_tokens"]) == (np.count_nonzero(segments), mask.sum())
    assert found["padding"] == pytest.approx((segments == 0).mean())
    labelled = project.load(source, pack(32, "best_fit"), *later, "causal_lm")
    assert labelled.count().trained_tokens == sum((row["labels"] != -100).sum() for row in labelled.loader())


def test_count_tells_of_rows_with_nothing_to_learn(project, caplog):
    source = jsonl(project, [{"input_ids": [5] * 20, "loss_mask": [0] * 18 + [1] * 2}])

    def steps(length):
        return {"pack": {"length": length, "field": "input_ids", "mode": "best_fit"}}

    project.load(source, steps(32), "causal_lm").count()
    project.load(source, steps(8), {"filter": "sum(loss_mask) > 0"}, "causal_lm").count()
    assert "no trained token" not in caplog.text
    short = project.load(source, steps(8), "causal_lm")
    assert short.count().trained_tokens == 2 and sum((it["labels"] == -100).all() for it in short.loader()) == 2
    assert "2 of the rows of train have no trained token" in caplog.text


def test_tokenize_alone_is_counted_only_when_running_is_asked_for(project):
    project.spec(
        words(project, "a end", "b"), {"tokenize": {"tokenizer": "words", "length": 4}}, {"batch": 2}, "repeat"
    )
    assert project.json("count")["splits"]["train"].keys() == {"records", "elements", "infinite", "exact"}
    found = project.json("count", "--exact")["splits"]["train"]
    assert (found["tokens"], found["padding"]) == (3, 5 / 8)


def mix(project, *steps):
    short, long = jsonl(project, made_up(200, 4), "a.jsonl"), jsonl(project, made_up(20, 90, 10_000), "b.jsonl")
    parts = {"short": {"source": short, "weight": 3}, "long": {"source": long, "weight": 1}}
    return {
        "type": "mix",
        "records": 40,
        "parts": {name: it | {"transforms": list(steps)} for name, it in parts.items()},
    }


def test_weights_of_packed_parts_are_shares_of_tokens(project):
    pipeline = project.load(mix(project, "shuffle", pack()), "shuffle", {"batch": 4}, "causal_lm")
    ids = np.concatenate([batch["input_ids"] for batch in check(pipeline)])
    is_long, parts = ids.max(axis=1) >= 10_000, project.json("count")["splits"]["train"]["parts"]
    assert is_long.sum() == 10 and len(ids) == 40
    assert [parts[name]["tokens"] for name in ("short", "long")] == [(ids[it] > 0).sum() for it in (~is_long, is_long)]
    assert "train: long" in project.pipe("count").stdout
    assert "shares of tokens" in project.fault(mix(project), pack()).hint


def test_causal_lm_after_a_mix_of_texts(project):
    part = {"source": words(project, "a end", "b"), "weight": 1, "transforms": [TOKENIZE]}
    pipeline = project.load({"type": "mix", "parts": {"one": part}}, {"batch": 2}, "causal_lm")
    (batch,) = pipeline.loader()
    assert sorted(batch["attention_mask"].tolist()) == [[1, 0], [1, 1]] and pipeline.count().parts["one"].tokens == 3


def test_a_programs_own_ids_are_packed_with_nothing_stored(project):
    records = [{"input_ids": np.array(it["tokens"])} for it in made_up()]
    steps = [{"pack": {"length": 64, "mode": "best_fit", "field": "input_ids"}}]
    rows = list(pipeline_cli.load({"transforms": steps}, data=records).loader())
    assert sorted(pieces(rows)) == [it["input_ids"].tolist() for it in records]
    assert not list(project.store.glob("*/entry.json"))


def test_written_rows_are_still_known_to_be_packed(project):
    source = jsonl(project, made_up())
    expected = lists(project.load(source, pack(), "causal_lm").loader())
    project.spec(source, pack())
    project.pipe("write", "--to", "parquet", "--output", "out")
    assert lists(project.load({"type": "shards", "path": "out"}, "causal_lm").loader()) == expected


@pytest.mark.parametrize(
    "steps, codes",
    [
        ([{"batch": 16}], ["heavy-padding"]),
        ([{"batch": {"size": 16, "by_length": "tokens"}}], []),
        ([{"pack": 64}, {"batch": 16}], []),
    ],
)
def test_batches_of_very_unequal_texts_are_warned_of(project, steps, codes):
    project.spec(words(project, *["a b"] * 90, *["a b " * 200] * 10), TOKENIZE, *steps, "causal_lm")
    assert project.codes() == codes
