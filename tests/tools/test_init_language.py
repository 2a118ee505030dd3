"""`pipe init --tokenizer`: each spec is run, and its batches are decoded again."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import pipeline_cli

END = 128
TEMPLATE = "{% for it in messages %}[{{ it.role }}]{{ it.content }}<end>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"
COUNT = 20


@pytest.fixture(autouse=True)
def ascii_tokenizer(project):
    """Each character's id is its code."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    model = {"type": "BPE", "vocab": {chr(code): code for code in range(END)} | {"<end>": END}, "merges": []}
    definition = {"version": "1.0", "added_tokens": [{"id": END, "content": "<end>", **flags}], "model": model}
    project.write("tiny/tokenizer.json", json.dumps(definition))
    settings = {"chat_template": TEMPLATE, "eos_token": "<end>", "model_max_length": 512}
    project.write("tiny/tokenizer_config.json", json.dumps(settings))


def jsonl(project, make, count=COUNT):
    return project.write("data.jsonl", "".join(json.dumps(make(number)) + "\n" for number in range(count)))


def init(project, data):
    """The spec, which lies in another folder than the tokenizer, and what the command said."""
    Path("specs").mkdir()
    said = project.pipe("init", data, "--tokenizer", "tiny", "--output", "specs/a.yaml").output
    spec = yaml.safe_load(Path("specs/a.yaml").read_text())
    assert "train" not in spec
    return spec, said


def decoded(name, splits=("train", "validation")):
    """All that is in this field of the batches, with | for the end mark."""
    pipeline = pipeline_cli.load("specs/a.yaml")
    batches = [batch[name] for split in splits for batch in pipeline.loader(split)]
    assert {batch.shape[1] for batch in batches} == {512}
    return "".join("|" if it == END else chr(it) for batch in batches for it in batch.ravel().tolist() if it >= 0)


def turns(number, role="role", content="content", speakers=("user", "assistant")):
    return [{role: speakers[0], content: f"Q{number}"}, {role: speakers[1], content: f"A{number}"}]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"messages": turns(n)},
        lambda n: {"talk": turns(n, "from", "value", ("human", "gpt")), "label": n % 2},
        lambda n: {"prompt": f"Q{n}", "completion": f"A{n}"},
        lambda n: {"Question": f"Q{n}", "Answer": f"A{n}", "text": "the same, in another template"},
        lambda n: {"problem": f"Q{n}", "answer": n, "solution": f"A{n}"},
        lambda n: {"prompt": turns(n)[:1], "completion": turns(n)[1:]},
        lambda n: {"prompt": f"Q{n}", "rejected": turns(-1), "chosen": turns(n)},
    ],
)
@pytest.mark.parametrize("is_parquet", [False, True])
def test_only_the_answers_are_learnt(project, make, is_parquet):
    pq.write_table(pa.Table.from_pylist([make(number) for number in range(COUNT)]), "data.parquet")
    init(project, "data.parquet" if is_parquet else jsonl(project, make))
    assert sorted(decoded("labels").split("|")) == sorted(["", *(f"A{number}" for number in range(COUNT))])
    assert "[user]Q7|[assistant]A7|" in decoded("input_ids")


def test_every_part_of_a_prompt_is_kept_and_other_columns_are_named(project):
    def make(n):
        parts = {"system": "Be brief", "instruction": f"Do {n}", "input": f"with {n}" if n % 2 else ""}
        return parts | {"output": f"A{n}" if n != 5 else "", "origin": "web"}

    _, said = init(project, jsonl(project, make))
    text = decoded("input_ids")
    assert "[system]Be brief|[user]Do 3\n\nwith 3|[assistant]A3|" in text and "[user]Do 4|[assistant]A4|" in text
    assert "Do 5" not in text and "never sees origin" in said


@pytest.mark.parametrize(
    ("files", "data", "unit"),
    [
        ({"a.txt": "".join(f"line {n}\n" for n in range(COUNT))}, "a.txt", "line"),
        ({"wiki.raw": "".join(f"line {n}\nand on\n\n" for n in range(COUNT))}, "wiki.raw", "paragraph"),
        ({f"docs/{n}.txt": f"line {n}\n\nand on" for n in range(COUNT)} | {"docs/info.json": "{}"}, "docs", "file"),
        ({"a.csv": "id,text\n" + "".join(f"{n},line {n}\n" for n in range(COUNT))}, "a.csv", None),
    ],
)
def test_a_corpus_is_learnt_whole(project, files, data, unit):
    for name, text in files.items():
        project.write(name, text)
    spec, _ = init(project, data)
    assert spec["source"].get("unit") == unit
    text = decoded("input_ids")
    assert sorted(it.split("\n")[0] for it in text.split("|") if it) == sorted(f"line {n}" for n in range(COUNT))


def test_a_corpus_keeps_its_own_splits(project):
    project.write("wiki/train.txt.gz", gzip.compress(b"one\ntwo\n"))
    project.write("wiki/valid.txt.gz", gzip.compress(b"three\n"))
    init(project, "wiki")
    assert decoded("input_ids", ["validation"]).rstrip("|") == "three"


def test_a_held_out_text_is_not_learnt_under_another_address(project):
    for split, numbers in {"train": range(COUNT), "validation": [3, 99]}.items():
        records = [{"text": f"a sentence that is long enough, number {n}.", "site": split} for n in numbers]
        project.write(f"web/{split}.jsonl", "\n".join(map(json.dumps, records)))
    spec, _ = init(project, "web")
    assert [step for step in spec["transforms"] if "dedupe" in step] == [{"dedupe": {"fields": ["text"]}}]
    assert [decoded("input_ids", ["train"]).count(f"number {n}.") for n in (2, 3)] == [1, 0]


def test_a_tokenizer_with_no_template_is_warned_of(project):
    project.write("tiny/tokenizer_config.json", "{}")
    assert "no chat template" in init(project, jsonl(project, lambda n: {"messages": turns(n)}))[1]


def test_the_notes_beside_photos_are_no_corpus(project):
    project.photos()
    project.write("photos/LICENSE.txt", "Free to use.\n")
    assert "not clear" in project.refusal("init", "photos", "--tokenizer", "tiny")


def test_what_cannot_be_told_is_refused(project):
    jsonl(project, lambda n: {"english": f"a few words, {n}", "french": f"quelques mots, {n}"})
    assert "english, french" in project.refusal("init", "data.jsonl", "--tokenizer", "tiny")
    assert "bad-model" in project.refusal("init", "data.jsonl", "--tokenizer", "./absent")
    project.pipe("init", "data.jsonl", "--tokenizer", "tiny", "--target", "french", status=2)
    assert not Path("pipe.yaml").exists()


def test_chats_and_corpora_get_a_hint_without_a_tokenizer(project):
    assert "--tokenizer" in project.refusal("init", project.write("book.txt", "Once upon a time\n"))
    assert "--tokenizer" in project.refusal("init", project.write("books/a.txt", "Once\n").parent)
    assert "--tokenizer" in project.refusal("init", jsonl(project, lambda n: {"messages": turns(n) * (1 + n % 2)}))
    assert "--tokenizer" in project.pipe("init", jsonl(project, lambda n: {"id": n, "messages": turns(n)})).output


@pytest.mark.parametrize(
    ("suffix", "answers"),
    [
        ("csv", ["2.50", "1234567.89", "3", ""]),
        ("csv", ["true", "FALSE"]),
        ("jsonl", ["2.5", "1234567.89", "3", ""]),
        ("jsonl", ["true", "false"]),
    ],
)
def test_answers_that_are_no_words_are_learnt_as_written(project, suffix, answers):
    rows = [(f"Q{number}", answers[number % len(answers)]) for number in range(COUNT)]
    project.write("data.csv", "question,answer\n" + "".join(f"{question},{answer}\n" for question, answer in rows))
    project.write(
        "data.jsonl", "".join(f'{{"question": "{it}", "answer": {answer or "null"}}}\n' for it, answer in rows)
    )
    init(project, f"data.{suffix}")
    assert sorted(decoded("labels").split("|")) == sorted(["", *(answer for _, answer in rows if answer)])


def test_conversations_that_all_come_three_times_are_in_one_split(project):
    question = "What is the best month to sow runner beans outside? " * 2
    init(
        project,
        jsonl(project, lambda n: {"id": f"c{n}", "prompt": f"{question}{n // 3}", "response": f"A{n // 3}"}, 120),
    )
    train, validation = (set(decoded("labels", [split]).split("|")) for split in ("train", "validation"))
    assert train & validation == {""} and len(train | validation) == 41


def test_audit_compares_a_part_of_chats_with_a_part_of_text(project):
    passage = " ".join(f"word{letter}" for letter in "abcdefghijklmnop")
    for split, question, text in [("train", passage, "Peas."), ("validation", "Why?", f"Beans. {passage}")]:
        project.write(f"{split}.jsonl", json.dumps({"prompt": question, "response": split}) + "\n")
        project.write(f"{split}.txt", text)
    chat = {"chat": {"prompt": "prompt", "response": "response", "tokenizer": "tiny"}}
    steps = {"jsonl": chat, "txt": {"tokenize": {"tokenizer": "tiny"}}}
    parts = {
        suffix: {
            "source": {"type": kind, "path": {split: f"{split}.{suffix}" for split in ("train", "validation")}},
            "transforms": [steps[suffix], {"pack": {"length": 512}}],
        }
        for suffix, kind in [("jsonl", "jsonl"), ("txt", "text")]
    }
    project.spec({"type": "mix", "parts": parts}, {"batch": 1}, "causal_lm")
    found = project.json("audit")
    assert [it["code"] for it in found["problems"]] == ["contamination"] and not found["missing"]


@pytest.mark.parametrize("header", ["id,messages", "prompt,chosen"])
def test_messages_as_python_prints_them_are_not_learnt_as_plain_text(project, header):
    printed = [
        [{"role": "user", "content": f"Say {n}"}, {"role": "assistant", "content": str(n)}] for n in range(COUNT)
    ]
    project.write("data.csv", header + "".join(f'\nq{n},"{it}"' for n, it in enumerate(printed)))
    assert "`json.dumps`" in project.pipe("init", "data.csv", "--tokenizer", "tiny", status=1).output
