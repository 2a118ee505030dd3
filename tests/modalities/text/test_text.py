"""Tokens, batches by length, and models of text."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from harness import CSV, HOLD_OUT, REVIEWS, ROOT, check, inline, read_csv
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline_cli
from pipeline_cli.core.fields import Field
from pipeline_cli.modalities.text.encoders.encoding import Encoder
from pipeline_cli.modalities.text.encoders.fitting import TextSplitter
from pipeline_cli.modalities.text.kinds import Tokens
from pipeline_cli.modalities.text.networks.backbone import load_text_backbone
from pipeline_cli.modalities.text.networks.embeddings import bag_of_tokens, embedded

DISTILBERT = "hf://distilbert/distilbert-base-uncased"
TWO_FILES = {"type": "csv", "path": {"train": "train.csv", "test": "test.csv"}}


def tokens(pipeline, split="train"):
    return [record["tokens"].tolist() for record in pipeline.loader(split)]


def test_the_vocabulary_is_that_of_train_by_frequency(project):
    project.write("train.csv", "text,n\nb A b,1\nB c a café,2\n,3\n")
    project.write("test.csv", "text,n\nzebra CAFE\u0301 \uff41 b b b,1\n")
    pipeline = project.load(TWO_FILES, "tokenize")
    assert tokens(pipeline) == [[2, 3, 2, 0], [2, 4, 3, 5], [0, 0, 0, 0]]
    assert tokens(pipeline, "test") == [[1, 5, 3, 2, 2, 2]]
    for options in ({"min_count": 2}, {"vocabulary": 2}):
        assert tokens(project.load(TWO_FILES, {"tokenize": options | {"pad": False}})) == [[2, 3, 2], [2, 1, 3, 1], []]


@pytest.mark.parametrize(
    ("text", "unit", "pieces"),
    [
        ("Don't  pay £1.50!\n", "word", "don|'|t|pay|£|1|.|50|!"),
        ("我爱NLP。", "word", "我|爱|nlp|。"),
        ("สวัสดี", "word", "ส|วั|ส|ดี"),
        ("नमस्ते दुनिया", "word", "नमस्ते|दुनिया"),
        ("İSTANBUL 👍👍 co\u00adop [UNK]", "word", "istanbul|👍|👍|coop|[|unk|]"),
        (" A\tb ", "char", "a| |b"),
    ],
)
def test_how_text_is_cut(text, unit, pieces):
    cutting = TextSplitter(unit, lowercase=True)
    encoder = Encoder(cutting.definition(list(cutting.counted([[text]])[0])))
    assert "|".join(encoder.pieces(encoder.encode([text])[0])) == pieces


@settings(max_examples=150)
@given(
    st.lists(st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs", "Cn"])), min_size=1), st.booleans()
)
def test_counting_and_encoding_cut_alike(texts, by_word):
    cutting = TextSplitter("word" if by_word else "char", lowercase=True)
    counts, longest = cutting.counted([texts])
    ids, lengths = Encoder(cutting.definition(list(counts))).encode(texts)
    assert np.bincount(ids, minlength=2).tolist() == [0, 0, *counts.values()] and lengths.max() == longest


def test_tokens_after_a_batch_and_from_the_store(project):
    first = check(project.load(REVIEWS, {"batch": 50}, {"tokenize": {"length": 9}}))
    stored = project.load(REVIEWS, {"tokenize": {"length": 9}}, {"batch": 50})
    np.testing.assert_equal(check(stored), first)
    assert "tokenize" in project.pipe("cache").stdout


@pytest.mark.parametrize("lengths", [(3, 3), (3, 4), (0, 0), (600, 2)], ids=str)
@pytest.mark.parametrize("pad", [True, False])
def test_texts_of_any_length_come_back_from_the_store(project, lengths, pad):
    pipeline = project.load(
        inline(text=["a " * it for it in lengths] * 200), {"tokenize": {"pad": pad}}, {"cache": "disk"}
    )
    width = min(max(*lengths, 1), 512) if pad else 0
    expected = [[2] * it + [0] * (width - it) for it in lengths] * 200
    assert tokens(pipeline) == expected and "tokenize" in project.pipe("cache").stdout
    assert tokens(pipeline) == expected


def test_checking_a_spec_loads_no_tokenizer(project):
    project.spec(REVIEWS, {"tokenize": {"tokenizer": "hf://nobody/nothing", "length": 8}}, train={"target": "verdict"})
    code = "import sys, pipeline_cli; print(pipeline_cli.load().count().records, 'tokenizers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "240 False\n"


def test_batches_by_length(project):
    lengths = np.random.default_rng(0).integers(0, 60, 203).tolist()
    source, tokenize = inline(text=["a " * it for it in lengths], n=list(range(203))), {"tokenize": {"pad": False}}
    pipeline = project.load(source, tokenize, "shuffle", {"batch": {"size": 10, "by_length": "tokens"}})
    batches = check(pipeline)
    assert (pipeline.count().elements, pipeline.count().exact) == (21, True)
    assert sorted(
        (n, it.sum() / 2) for batch in batches for n, it in zip(batch["n"], batch["tokens"], strict=True)
    ) == [*enumerate(lengths)]
    widths = [batch["tokens"].shape[1] for batch in batches[:-1]]
    assert sum(batch["tokens"].size for batch in batches) < 1.1 * sum(lengths) and widths != sorted(widths)
    assert (
        "pad: false"
        in project.fault(source, {"tokenize": {"length": 9}}, {"batch": {"size": 10, "by_length": "tokens"}}).hint
    )


@pytest.mark.parametrize(
    ("steps", "features", "expected"),
    [
        ([], None, {"price": 1}),
        ([], ["text", "price"], {"text": 2, "price": 1}),
        ([{"drop": "price"}], None, {"text": 2}),
        (["tokenize"], None, {"price": 1, "tokens": 2}),
        (["tokenize"], ["text"], {"tokens": 2}),
        ([{"batch": {"size": 4, "by_length": "text"}}], ["text"], {"text": 2}),
        ([{"batch": 4}, {"map": {"fields": {"text": "upper(text)"}}}], ["text"], {"text": 2}),
        ([{"map": {"fields": {"text": "'a few words' if price > 9 else 'some others'"}}}], ["text"], {"text": 1}),
    ],
)
def test_which_text_is_tokenised(project, steps, features, expected):
    pipeline = project.load(REVIEWS, *steps, train={"target": "verdict", "features": features})
    found, _ = next(iter(pipeline.loader(supervised=True)))
    assert {name: values.ndim for name, values in found.items()} == expected


def test_the_default_model_reads_pairs_of_words_and_the_run_keeps_its_vocabulary(project):
    shutil.copy(REVIEWS["path"], "t.csv")
    project.spec(CSV, split=HOLD_OUT, train={"target": "verdict", "features": ["text", "price"], "epochs": 8})
    assert project.json("run", "--output", "run")["validation"]["accuracy"] > 0.95
    (project.root / "t.csv").unlink()
    project.write("new.csv", "text,price\nit is not good at all,9\nIT IS NOT BAD AT ALL,9\n,9\n未知,9\n")
    alone = pipeline_cli.load_run("run").predict("new.csv")
    assert list(alone.prediction[:2]) == ["poor", "good"] and alone.probability.notna().all()
    assert "serve" in project.pipe("export", "run").stdout


@pytest.mark.parametrize(
    "model",
    ["cnn", {"type": "layers", "layers": ["GlobalAveragePooling1D"]}, "linear"],
    ids=["cnn", "layers", "linear"],
)
def test_other_models_take_texts_of_any_length(project, model):
    steps = [{"tokenize": {"pad": False, "unit": "char"}}, "shuffle", {"batch": {"size": 16, "by_length": "tokens"}}]
    project.spec(REVIEWS, *steps, train={"target": "verdict", "model": model, "epochs": 2})
    first, second = project.json("run", "--output", "run")["history"]
    assert second["loss"] < first["loss"]
    project.pipe("predict", "run", REVIEWS["path"], "--output", "said.csv")
    assert [int(row["row"]) for row in read_csv("said.csv") if row["prediction"]] == list(range(2, 242))
    run, texts = pipeline_cli.load_run("run"), pd.DataFrame({"text": ["", "it came late and broke"], "price": 9})
    assert run.predict(texts[:1]).probability[0] == pytest.approx(run.predict(texts).probability[0], abs=1e-5)


def test_class_folders_from_init_to_predictions(project):
    shutil.copytree(ROOT / "sample_data/notes", "notes")
    project.write("notes/good/empty.txt", "")
    project.write("notes/good/.DS_Store", b"\0\xff")
    project.pipe("init", "notes")
    shown = project.pipe("inspect", "--take", "1", "--set", "transforms=[decode: text, tokenize]").stdout
    assert " ".join((project.root / "notes/good/0.txt").read_text().lower().split()[:3]) in shown
    project.pipe("run", "--output", "run", "--set", "train.epochs=1")
    assert len(project.pipe("predict", "run", "notes/poor").stdout.splitlines()) == 13

    project.write("notes/poor/old.txt", "fine\ncafé".encode("cp1252"))
    [problem] = [it for it in project.json("audit", status=1)["problems"] if it["code"] == "unreadable-file"]
    assert problem["file"] == "notes/poor/old.txt" and "line 2" in problem["message"]
    source = {"type": "files", "path": "notes/poor/old.txt"}
    assert project.columns(source, {"decode": {"format": "text", "encoding": "cp1252"}})["data"] == ["fine\ncafé"]


def test_an_audit_counts_what_is_cut_and_unknown(project):
    project.write("train.csv", "text,n\na b,1\na b a b,2\n,3\na,4\n")
    project.write("test.csv", "text,n\na x y z,1\n")
    project.spec(TWO_FILES, {"tokenize": {"length": 3}})
    found = project.json("audit")
    keys = ("split", "count", "empty", "longest", "cut", "lost", "unknown")
    assert [tuple(map(it.get, keys)) for it in found["texts"]] == [
        ("train", 4, 1, 4, 0.25, 1 / 7, 0),
        ("test", 1, 0, 4, 1, 0.25, 0.75),
    ]
    assert [it["code"] for it in found["problems"]] == ["text-cut", "text-cut", "unknown-tokens"]
    assert "75.0%" in project.pipe("audit").stdout


def test_with_no_length_nothing_is_cut_and_a_huge_text_widens_only_its_own_batch(project):
    project.write("train.csv", "text,n\n" + "a b,1\n" * 3 + "a " * 3000 + ",2\n")
    project.write("test.csv", "text,n\n" + "b " * 5000 + ",1\n")
    pipeline = project.load(TWO_FILES, "tokenize")
    assert tokens(pipeline) == [[2, 3] + [0] * 510] * 3 + [[2] * 3000]
    assert tokens(pipeline, "test") == [[3] * 5000]
    for steps in (["tokenize", {"batch": 2}], [{"batch": 2}, "tokenize"]):
        short, long = (batch["tokens"] for batch in check(project.load(TWO_FILES, *steps)))
        assert (short.shape, long.shape) == ((2, 512), (2, 3000))
        assert np.count_nonzero(long, axis=1).tolist() == [2, 3000]
    assert [(it["length"], it["lost"]) for it in project.json("audit")["texts"]] == [(None, 0)] * 2


def publish(project, words, **files):
    """A folder with a tokenizer whose ids are the words' places, and which was saved to cut at 3 tokens."""
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 3, "direction": "Right", "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": {it: n for n, it in enumerate(words.split())}},
    }
    project.write("published/tokenizer.json", json.dumps(definition))
    for name, content in files.items():
        project.write(f"published/{name}.json", json.dumps(content))
    return {"tokenize": {"tokenizer": "published"}}


@pytest.mark.parametrize(
    ("files", "padding"),
    [
        ({"tokenizer_config": {"pad_token": "fill", "model_max_length": 4}, "config": {"pad_token_id": 0}}, 3),
        ({"tokenizer_config": {"pad_token": None}, "special_tokens_map": {"pad_token": {"content": "fill"}}}, 3),
        ({"config": {"pad_token_id": 3, "eos_token_id": 4}}, 3),
        ({"tokenizer_config": {"eos_token": "end"}, "config": {"pad_token_id": -1}}, 4),
        ({}, 6),
    ],
)
def test_a_published_tokenizer_pads_as_its_files_say_and_cuts_nothing(project, files, padding):
    step, source = publish(project, "a b ? fill end </s>", **files), inline(text=["a b a b a", "b"])
    expected = [[0, 1, 0, 1, 0], [1, *[padding] * 4]]
    assert tokens(project.load(source, step)) == expected
    assert tokens(project.load(source, {"tokenize": {"tokenizer": "published/tokenizer.json"}})) == expected


def test_a_token_that_is_also_the_padding_reaches_the_model(project):
    step = publish(project, "a b ? end", tokenizer_config={"pad_token": "end"})
    source = inline(text=["a b end", "a b"] * 16, y=["ended", "open"] * 16)
    project.spec(source, step, {"batch": 4}, train={"target": "y", "features": ["text"], "epochs": 5})
    project.pipe("run", "--output", "run")
    said = pipeline_cli.load_run("run").predict(pd.DataFrame({"text": ["a b end", "a b"]}))
    assert list(said.prediction) == ["ended", "open"]


def test_a_bag_of_very_long_texts_gives_the_same_sums_as_one_of_short_ones():
    texts = np.array([[2, 3, 2, 3], [0, 0, 0, 0], [3, 2, 3, 0], [0, 0, 0, 0]], np.int32)
    given, field = keras.Input([None], dtype="int32"), Field("int32", (None,), Tokens(vocabulary=4))
    short, long = (
        keras.Model(given, bag_of_tokens(given, field, [np.pad(texts, [(0, 0), (0, more)])])) for more in (0, 5000)
    )
    long.set_weights(short.get_weights())
    assert not any(isinstance(layer, keras.layers.Dot) for layer in long.layers)
    np.testing.assert_allclose(long(texts), short(texts), atol=1e-7)


def test_recurrent_layers_pass_over_any_padding_id():
    given = keras.Input([None], dtype="int32")
    model = keras.Model(given, keras.layers.GRU(3)(embedded(given, Field(kind=Tokens(blank=2, vocabulary=4)))))
    np.testing.assert_allclose(model(np.array([[0, 3, 2, 2]])), model(np.array([[0, 3]])), atol=1e-6)
    assert not np.allclose(model(np.array([[0, 3]])), model(np.array([[3]])), atol=1e-6)


def test_a_vocab_txt_alone_gives_berts_ids(project):
    project.write("bert/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n[PAD]\ncafe\n##s\n!\nCafé\n")
    source, step = inline(text=["Cafés!", ""]), {"tokenize": {"tokenizer": "bert"}}
    assert tokens(project.load(source, step)) == [[1, 4, 5, 6, 2], [1, 2, 3, 3, 3]]
    project.write("bert/tokenizer_config.json", '{"do_lower_case": false}')
    assert tokens(project.load(source, step))[0] == [1, 7, 5, 6, 2]


def test_only_a_pretrained_model_brings_its_limit(project):
    step = publish(project, "a b ? [PAD]", config={"max_position_embeddings": 4})
    source, train = inline(text=["a b a b a b", "b a"], y=["p", "q"]), {"target": "y", "features": ["text"]}
    assert tokens(project.load(source, step, train=train))[0] == [0, 1, 0, 1, 0, 1]
    train["model"] = {"type": "pretrained", "name": "published"}
    assert tokens(project.load(source, step, train=train)) == [[0, 1, 0, 1], [1, 0, 3, 3]]
    project.spec(source, train=train)
    [cut] = [it["message"] for it in project.json("audit")["problems"] if it["code"] == "text-cut"]
    assert cut.startswith("25% of the tokens") and "50% of its texts" in cut
    project.spec(source, {"tokenize": {"tokenizer": "published", "length": 5}}, train=train)
    assert "at most 4 tokens" in project.refusal("inspect")


def test_a_run_gives_the_share_of_text_that_it_loses(project):
    source, train = inline(text=["a b a b a b", "b a"], y=["p", "q"]), {"target": "y", "model": "linear", "epochs": 1}
    project.spec(source, {"tokenize": {"length": 4}}, {"drop": "text"}, train=train)
    assert "warning[text-cut]: 25% of the tokens of 'text' in train are lost" in project.pipe("run").stderr


def test_a_model_that_flattens_texts_asks_for_a_length(project):
    train = {"target": "y", "features": ["text"], "model": {"type": "layers", "layers": ["Flatten"]}, "epochs": 1}
    project.spec(inline(text=["a b a b a b", "b a"], y=["p", "q"]), "tokenize", train=train)
    assert "give `tokenize` a `length`" in project.refusal("run")


@pytest.mark.parametrize(
    "step",
    [
        {"fields": {"y": "tokens[:-1]"}},
        {"fields": {"y": "tokens > 0"}},
        {"function": "steps:first"},
    ],
    ids=str,
)
def test_a_plan_that_waits_for_its_vocabulary_can_be_checked_and_explained(project, step):
    project.write("steps.py", "def first(record):\n    return {'y': record['tokens'][0]}\n")
    later = [{"shuffle": {"splits": ["train", "eval"]}}, {"map": {"fields": {"z": "y + 1"}}}]
    project.spec(REVIEWS, "tokenize", {"map": step}, *later, split=HOLD_OUT)
    is_valid = step != {"fields": {"y": "tokens[:-1]"}}
    assert set(project.codes()) == {"random-in-eval"} | (set() if is_valid else {"invalid-expression"})
    project.pipe("explain", status=0 if is_valid else 1)


@pytest.mark.slow
def test_an_encoder_from_a_folder_is_stored_frozen_and_fine_tuned(project):
    import keras_hub

    keras_hub.models.DistilBertBackbone(64, 1, 1, 8, 8, 0.0).save_to_preset("tiny")
    words = ["not", "good", "bad", "cheap", "solid"]
    project.write("tiny/tokenizer.json", TextSplitter("word", lowercase=True).definition(words))
    model = {"type": "pretrained", "name": "tiny"}
    project.spec(REVIEWS, {"take": 40}, split=HOLD_OUT, train={"target": "verdict", "model": model, "epochs": 2})
    stored = project.json("run", "--output", "run")
    assert "tokenize + pretrained" in project.pipe("cache").stdout
    assert stored["validation"]["loss"] == pytest.approx(stored["history"][-1]["val_loss"], rel=1e-4)
    project.pipe("run", "--output", "tuned", "--set", "train.model.fine_tune={after: 1, learning_rate: 0.01}")
    frozen, tuned = (keras.models.load_model(f"{it}/model.keras").get_layer("backbone") for it in ("run", "tuned"))
    assert not np.allclose(frozen.get_weights()[0], tuned.get_weights()[0])
    assert "model-mismatch" in project.codes("--set", "transforms=[tokenize]")
    shutil.rmtree("tiny")
    assert len(pipeline_cli.load_run("run").predict(REVIEWS["path"]).dropna()) == 240


def test_steps_that_would_lose_the_tokens_are_refused(project):
    assert "`into`" in project.fault(REVIEWS, "tokenize", {"tokenize": "verdict"}).hint
    assert "no amounts" in project.fault(REVIEWS, "tokenize", {"normalize": "tokens"}).message


def test_a_tokenizer_that_cannot_be_loaded_is_named(project):
    project.write("bad.json", "{}")
    for name in ("bad.json", "nowhere"):
        project.spec(REVIEWS, {"tokenize": {"tokenizer": name}})
        said = project.refusal("inspect")
        assert name in said and "bad-model" in said


@pytest.mark.network
def test_distilbert_gives_its_published_ids_and_tells_meanings_apart(project):
    texts = ["Hello world", "The film was great.", "I loved this movie!", "Interest rates rose."]
    ids = tokens(project.load(inline(text=texts), {"tokenize": {"tokenizer": DISTILBERT, "length": 12}}))
    assert ids[0][:5] == [101, 7592, 2088, 102, 0]
    given = keras.Input([None], dtype="int32")
    encoder = keras.Model(given, load_text_backbone(DISTILBERT, trainable=False).features(given, Field(kind=Tokens())))
    vectors = encoder(np.array(ids)).numpy()
    np.testing.assert_allclose(encoder(np.array([ids[0][:4]]))[0], vectors[0], atol=1e-4)
    assert np.corrcoef(vectors)[1, 2] > np.corrcoef(vectors)[1, 3]
