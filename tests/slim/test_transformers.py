"""pipe beside transformers, which holds tokenizers below 1.0."""

import json
import subprocess

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from harness import FIXTURES, ROOT, inline
from tokenizers import pre_tokenizers

from pipeline_cli.modalities.text.encoders.encoding import Encoder
from pipeline_cli.modalities.text.encoders.fitting import TextSplitter
from pipeline_cli.modalities.text.steps.tokenize import Tokenize

TEXTS = [
    "Don't  pay £1.50!\n",
    " İstanbul, 我爱NLP。 👍🏽",
    "สวัสดี नमस्ते ΟΔΟΣ co\u00adop",
    "<s>a</s> [SEP] <|im_end|>\tb",
    "one",
    "many words " * 40,
]
# Byte pairs, word pieces and unigrams.
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased", "google-t5/t5-small"]
# Gives the ids of each text, and the tokenizer as this release saves it.
IN_RELEASE_1 = """
import json, sys, tokenizers
definition, texts = json.load(sys.stdin)
tokenizer = tokenizers.Tokenizer.from_str(definition)
print(json.dumps([[it.ids for it in tokenizer.compile().encode_batch(texts)], tokenizer.to_str()]))
"""


def in_release_1(definition):
    command = [ROOT / ".venv/bin/python", "-c", IN_RELEASE_1]
    return json.loads(subprocess.check_output(command, input=json.dumps([definition, TEXTS]), text=True))


def encoded(definition):
    ids, lengths = Encoder(definition).encode(TEXTS)
    return [it.tolist() for it in np.split(ids, np.cumsum(lengths)[:-1])]


def ids_of(project, **options):
    pipeline = project.load(inline(text=TEXTS), {"tokenize": {"pad": False, **options}})
    return [record["tokens"].tolist() for record in pipeline.loader()]


@pytest.mark.network
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_tokenizer_gives_the_ids_of_transformers_and_of_release_1(project, name):
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    whole, cut = theirs(TEXTS)["input_ids"], theirs(TEXTS, truncation=True, max_length=6)["input_ids"]
    assert ids_of(project, tokenizer=f"hf://{name}") == whole
    assert ids_of(project, tokenizer=f"hf://{name}", length=6) == cut
    theirs.backend_tokenizer.no_truncation()
    later_ids, saved = in_release_1(theirs.backend_tokenizer.to_str())
    project.write("saved/tokenizer.json", saved)
    assert json.loads(saved)["version"] == "2.0"
    assert ids_of(project, tokenizer="saved") == later_ids == whole


@pytest.mark.parametrize("unit", ["word", "char"])
def test_a_fitted_tokenizer_gives_the_ids_of_release_1(project, unit):
    splitter = TextSplitter(unit, lowercase=True)
    definition = splitter.definition(list(splitter.counted([TEXTS])[0]))
    later_ids, saved = in_release_1(definition)
    assert encoded(definition) == encoded(saved) == later_ids
    assert min(map(min, later_ids)) > 1


@pytest.mark.parametrize(
    "splitting",
    [
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
        pre_tokenizers.Metaspace(prepend_scheme="never"),
    ],
)
def test_each_way_to_mark_words_survives_being_saved_by_release_1(splitting):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitting
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        TEXTS, tokenizers.trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=alphabet)
    )
    later_ids, saved = in_release_1(tokenizer.to_str())
    assert encoded(saved) == later_ids == [it.ids for it in tokenizer.encode_batch(TEXTS)]


def test_a_released_runs_vocabulary_gives_its_ids():
    fit = json.loads((FIXTURES / "jobs/text/run/fitted.json").read_text())["train:tokenize#1"]
    ids, _ = Tokenize().encoder(fit).encode(["Box 0 came fine and sturdy!"], 6)
    assert ids.tolist() == [4, 1, 5, 9, 3, 10]


@pytest.mark.parametrize("text", ["{}", "[]", "not JSON", '{"version": "2.0"}'])
def test_a_broken_tokenizer_is_named(project, text):
    project.write("broken/tokenizer.json", text)
    project.spec(inline(text=TEXTS), {"tokenize": {"tokenizer": "broken"}})
    assert "bad-model" in project.refusal("inspect")


def test_a_model_learns_from_a_loaders_batches(project):
    source = inline(text=["good", "very good", "bad", "very bad"], label=[1, 1, 0, 0])
    loader = project.load(source, "tokenize", {"drop": ["text"]}, "shuffle", {"batch": 4}).loader(framework="torch")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=5, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    model = transformers.BertForSequenceClassification(config).eval()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        (batch,) = loader
        result = model(batch["tokens"], attention_mask=batch["tokens"] != 0, labels=batch["label"].long())
        optimizer.zero_grad()
        result.loss.backward()
        optimizer.step()
    assert result.logits.argmax(1).tolist() == batch["label"].tolist() and result.loss < 0.2
