"""Tokens, batches by length, and models of text."""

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
from pipeline_cli.schema import Field
from pipeline_cli.texts.encoding import Encoder
from pipeline_cli.texts.fitting import TextSplitter
from pipeline_cli.training.models.pretrained import load_text_backbone

DISTILBERT = "hf://distilbert/distilbert-base-uncased"
TWO_FILES = {"type": "csv", "path": {"train": "train.csv", "test": "test.csv"}}


def tokens(pipeline, split="train"):
    return [record["tokens"].tolist() for record in pipeline.loader(split)]


def test_the_vocabulary_is_that_of_train_by_frequency(project):
    project.write("train.csv", "text,n\nb A b,1\nB c a café,2\n,3\n")
    project.write("test.csv", "text,n\nzebra CAFE\u0301 \uff41 b b b,1\n")
    pipeline = project.load(TWO_FILES, "tokenize")
    assert tokens(pipeline) == [[2, 3, 2, 0], [2, 4, 3, 5], [0, 0, 0, 0]]
    assert tokens(pipeline, "test") == [[1, 5, 3, 2]]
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
    encoder = Encoder(cutting.tokenizer(list(cutting.counted([[text]])[0])))
    assert "|".join(encoder.pieces(encoder.encode([text])[0])) == pieces


@settings(max_examples=150)
@given(
    st.lists(st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs", "Cn"])), min_size=1), st.booleans()
)
def test_counting_and_encoding_cut_alike(texts, by_word):
    cutting = TextSplitter("word" if by_word else "char", lowercase=True)
    counts, longest = cutting.counted([texts])
    ids, lengths = Encoder(cutting.tokenizer(list(counts))).encode(texts)
    assert np.bincount(ids, minlength=2).tolist() == [0, 0, *counts.values()] and lengths.max() == longest


def test_tokens_after_a_batch_and_from_the_store(project):
    first = check(project.load(REVIEWS, {"batch": 50}, {"tokenize": {"length": 9}}))
    stored = project.load(REVIEWS, {"tokenize": {"length": 9}}, {"batch": 50})
    np.testing.assert_equal(check(stored), first)
    assert "tokenize" in project.pipe("cache").stdout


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
    keys = ("split", "count", "empty", "longest", "cut", "unknown")
    assert [tuple(map(it.get, keys)) for it in found["texts"]] == [
        ("train", 4, 1, 4, 0.25, 0),
        ("test", 1, 0, 4, 1, 0.75),
    ]
    assert [it["code"] for it in found["problems"]] == ["text-cut", "unknown-tokens"]
    assert "75.0%" in project.pipe("audit").stdout


def test_an_encoder_from_a_folder_is_stored_frozen_and_fine_tuned(project):
    import keras_hub

    keras_hub.models.DistilBertBackbone(64, 1, 1, 8, 8, 0.0).save_to_preset("tiny")
    TextSplitter("word", lowercase=True).tokenizer(["not", "good", "bad", "cheap", "solid"]).save("tiny/tokenizer.json")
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
    encoder = keras.Model(given, load_text_backbone(DISTILBERT, trainable=False).features(given, Field(blank=0)))
    vectors = encoder(np.array(ids)).numpy()
    np.testing.assert_allclose(encoder(np.array([ids[0][:4]]))[0], vectors[0], atol=1e-4)
    assert np.corrcoef(vectors)[1, 2] > np.corrcoef(vectors)[1, 3]
