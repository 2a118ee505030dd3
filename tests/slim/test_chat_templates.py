"""`chat` gives the ids of `apply_chat_template`, and the mask that a template's generation blocks would give."""

import json

import pytest
import transformers
from chat_styles import RECORDS, STYLES, WITH_TOOLS, json_lines, marked, plain, turns, write_tokenizer

USUAL = STYLES["default system"]


def from_pipe(project, records, tokenizer="model", **options):
    project.write("chats.jsonl", json_lines(records))
    pipeline = project.load({"type": "jsonl", "path": "chats.jsonl"}, {"chat": {"tokenizer": tokenizer, **options}})
    return [(record["tokens"].tolist(), record["loss_mask"].tolist()) for record in pipeline.loader()]


def from_transformers(records, tokenizer="model", **options):
    loaded = transformers.AutoTokenizer.from_pretrained(tokenizer)
    found = [
        loaded.apply_chat_template(it["messages"], it.get("tools"), return_assistant_tokens_mask=True, **options)
        for it in records
    ]
    return [(it["input_ids"], it["assistant_masks"]) for it in found]


@pytest.mark.parametrize("in_bytes", [True, False], ids=["bytes", "sentencepiece"])
@pytest.mark.parametrize("style", STYLES)
def test_a_template_with_no_generation_block(project, style, in_bytes):
    write_tokenizer(project, plain(STYLES[style]), in_bytes=in_bytes)
    expected = from_transformers(RECORDS, chat_template=marked(STYLES[style]))
    for got, wanted in zip(from_pipe(project, RECORDS), expected, strict=True):
        assert got == wanted


@pytest.mark.parametrize(
    ("in_bytes", "settings"),
    [
        (True, {"tokenizer_class": "GPT2Tokenizer", "unk_token": "</s>"}),
        (False, {"tokenizer_class": "LlamaTokenizer", "unk_token": "</s>"}),
        (False, {"tokenizer_class": "LlamaTokenizerFast", "unk_token": "</s>", "legacy": True}),
        (True, {"added_tokens_decoder": {"272": {"content": "<call>", "special": False}}}),
    ],
)
def test_a_tokenizer_that_transformers_changes_as_it_loads(project, in_bytes, settings):
    write_tokenizer(project, marked(USUAL), in_bytes=in_bytes, **settings)
    assert from_pipe(project, RECORDS) == from_transformers(RECORDS)


def test_jinja_is_set_up_alike(project):
    head = """
        {% for n in range(9) %}
            {% if n == 1 %}{% continue %}{% elif n == 3 %}{% break %}{% endif %}
          {{ dict(z='é<', a=n * 2 ** 2) | tojson }}{{ strftime_now('%Y') }}{{ image_token }}{{ mood }}{{ documents }}
        {% endfor %}
        {% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{% set kept | upper %}{{ twice(x='a') }}{% endset %}{{ kept }}
    """
    write_tokenizer(project, "the file comes first", image_token="<|bot|>")
    project.write("model/chat_template.jinja", head + marked(USUAL) + "\n")
    assert from_pipe(project, RECORDS, variables={"mood": "calm"}) == from_transformers(RECORDS, mood="calm")


@pytest.mark.parametrize("in_files", [True, False])
def test_named_templates(project, in_files):
    named = {"default": marked(USUAL), "tool_use": "T" + marked(USUAL), "brief": "B" + marked(USUAL)}
    write_tokenizer(project, [{"name": name, "template": source} for name, source in named.items()])
    if in_files:
        transformers.AutoTokenizer.from_pretrained("model").save_pretrained("model")
        assert "chat_template" not in json.loads((project.root / "model/tokenizer_config.json").read_text())
    records = [RECORDS[0], WITH_TOOLS]
    assert from_pipe(project, records) == from_transformers(records)
    assert from_pipe(project, records, template="brief") == from_transformers(records, chat_template="brief")


@pytest.mark.network
def test_a_published_model(project):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    records = [*RECORDS[:-1], {"messages": turns("Add:\n\n1 and  22", "\n 23", system="Count.")}]
    got = from_pipe(project, records, f"hf://{name}")
    assert [ids for ids, _ in got] == [ids for ids, _ in from_transformers(records, name)]
    ids, mask = got[1]
    learnt = [token for token, is_learnt in zip(ids, mask, strict=True) if is_learnt]
    assert transformers.AutoTokenizer.from_pretrained(name).decode(learnt) == "yes<|im_end|>" * 2
