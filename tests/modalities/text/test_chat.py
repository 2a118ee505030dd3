"""`chat`: what it reads, what it refuses, and how it is shown. tests/slim holds its ids and masks to transformers'."""

import datetime
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_styles import RECORDS, STYLES, WITH_TOOLS, call, json_lines, plain, turns, write_tokenizer

import pipeline_cli
from pipeline_cli.modalities.text.chats import sandbox
from pipeline_cli.modalities.text.chats.encoding import ChatEncoder
from pipeline_cli.modalities.text.encoders.encoding import Encoder

USUAL = plain(STYLES["default system"])
SIMPLE = "{% for m in messages %}<|go|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
SOURCE = {"type": "jsonl", "path": "chats.jsonl"}
CHAT = {"chat": {"tokenizer": "model"}}
GOOD = {"messages": turns("Say yes", "yes")}


def texts(pipeline, tokens):
    """Of each record: all its text, and the text that is learnt. For ASCII."""

    def text(ids):
        return "".join(tokens[it] for it in ids).replace("Ġ", " ").replace("Ċ", "\n")

    return [(text(it["tokens"]), text(it["tokens"][it["loss_mask"] == 1])) for it in pipeline.loader()]


def chatted(project, records, source=SIMPLE, **options):
    tokens = write_tokenizer(project, source)
    project.write("chats.jsonl", json_lines(records))
    return texts(project.load(SOURCE, {"chat": {"tokenizer": "model", **options}}), tokens)


def refusal(project, *args, **options):
    with pytest.raises(pipeline_cli.PipeError) as raised:
        chatted(project, *args, **options)
    return raised.value.diagnostics[0]


@pytest.mark.parametrize("in_bytes", [True, False])
def test_batches_are_as_inferred_and_padding_is_not_learnt(project, in_bytes):
    tokens = write_tokenizer(project, USUAL, in_bytes=in_bytes)
    project.write("chats.jsonl", json_lines(RECORDS))
    batch, _ = project.records(SOURCE, CHAT, {"select": ["tokens", "loss_mask"]}, {"batch": 3})
    learnt = "".join(tokens[it] for it in batch["tokens"][0][batch["loss_mask"][0] == 1])
    assert learnt == "yes<|end|>"
    assert batch["tokens"][0][-1] == tokens.index("</s>")


def test_every_source_gives_the_same(project):
    tokens = write_tokenizer(project, USUAL)
    records = [{"tools": None, **GOOD}, WITH_TOOLS, RECORDS[1]]
    project.write("chats.jsonl", json_lines(records))
    project.write("chats.json", json.dumps(records))
    project.write("text.jsonl", json_lines({key: json.dumps(it) for key, it in record.items()} for record in records))
    pq.write_table(table := pa.Table.from_pylist(records), project.root / "chats.parquet")
    expected = texts(project.load(SOURCE, CHAT), tokens)
    assert '"arguments": {"values": [21.5], "to": {"unit": "F"}}}</call><|end|>' in expected[1][1]
    assert '"city"' in expected[1][0].split("<|go|>user")[0]
    for kind, path in (("json", "chats.json"), ("jsonl", "text.jsonl"), ("parquet", "chats.parquet")):
        assert texts(project.load({"type": kind, "path": path}, CHAT), tokens) == expected
    for data in (records, table, pd.DataFrame(records)):
        assert texts(pipeline_cli.load({"transforms": [CHAT]}, data=data), tokens) == expected


def test_a_null_that_the_data_means_is_kept(project):
    messages = [*turns("Go"), {"role": "assistant", "content": None, "tool_calls": [call("f", x=None)]}]
    [(_, learnt)] = chatted(project, [{"messages": messages}], USUAL)
    assert learnt.endswith('{"name": "f", "arguments": {"x": null}}</call><|end|>')


def test_sharegpt_with_a_call(project):
    said = {"human": "Go", "function_call": '{"name": "f", "arguments": {}}', "observation": "3", "gpt": "Three"}
    record = {"conversations": [{"from": role, "value": text} for role, text in said.items()], "rules": "Be brief"}
    [(text, learnt)] = chatted(project, [record], USUAL, system="rules")
    assert learnt == '<call>{"name": "f", "arguments": {}}</call><|end|>Three<|end|>'
    assert text.startswith("<|go|>system\nBe brief<|end|>") and "<|go|>tool\n3<|end|>" in text


@pytest.mark.parametrize("content", ["{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}"])
def test_parts_and_text_suit_either_kind_of_template(project, content):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    records = [{"messages": turns(parts, parts)}, {"messages": turns("ab", "ab")}]
    expected = ("<|go|>user:ab<|end|><|go|>assistant:ab<|end|>", "ab<|end|>")
    assert chatted(project, records, SIMPLE.replace("{{ m.content }}", content)) == [expected] * 2


def test_a_response_may_be_a_number_json_or_messages(project):
    for response, learnt in ((4, "4"), ('[{"a": 1}]', '[{"a": 1}]'), (turns("", "so")[1:], "so")):
        [found] = chatted(project, [{"q": "Sum", "a": response}], prompt="q", response="a")
        assert found == (f"<|go|>user:Sum<|end|><|go|>assistant:{learnt}<|end|>", f"{learnt}<|end|>")


def test_a_template_may_insist_on_tools_a_system_message_or_text(project):
    needing_tools = "{% for tool in tools %}{% endfor %}" + USUAL.replace("{{ m.content }}", "{{ m.content + '' }}")
    [(_, learnt)] = chatted(project, [WITH_TOOLS], needing_tools)
    assert learnt.count("</call><|end|>") == 2 and learnt.endswith("yes<|end|>Any time.<|end|>")
    needing_system = "{% if messages[0].role != 'system' %}{{ raise_exception('No system') }}{% endif %}" + SIMPLE
    found = refusal(project, [RECORDS[1], GOOD], needing_system)
    assert found.line == 2 and "No system" in found.message


def test_calls_are_found_where_roles_must_alternate_and_the_tools_move_to_the_last_question(project):
    alternating = (
        "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
        "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Alternate') }}{% endif %}{% endfor %}"
    )
    moving = plain(STYLES["a system message that moves to the last question"]).replace(
        "[INST]", "{% if loop.index0 == ns.last %}{{ tools | tojson }}{% endif %}[INST]"
    )
    calls = [call("f", x=1), call("g")]
    messages = turns("Go", "Done", "Thanks", "Bye")
    for it in calls:
        messages[-3:-3] = [{"role": "assistant", "tool_calls": [it]}, {"role": "tool", "content": "3"}]
    [(_, learnt)] = chatted(project, [WITH_TOOLS | {"messages": messages}], alternating + moving)
    assert learnt == "".join(f"<call>{json.dumps(it['function'])}</call></s>" for it in calls) + " Done</s> Bye</s>"


def test_an_answer_of_no_weight_is_not_learnt(project):
    messages = turns("a", "b", "c", "d")
    messages[1]["weight"] = 0
    assert chatted(project, [{"messages": messages}])[0][1] == "d<|end|>"


BAD = {
    "has no answer": turns("Hello"),
    "no answer": turns("Hello", " "),
    "no messages": [],
    "unknown role 'robot'": [*turns("a", "b"), {"role": "robot", "content": "c"}],
    "no 'role'": [{"text": "a"}],
    "no 'content'": [{"role": "user"}, *turns("a", "b")],
    "not text": turns([{"type": "image", "url": "a.png"}], "b"),
    "leave out this conversation's tool calls": WITH_TOOLS["messages"],
    "a list of JSON objects": ["a", "b"],
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_conversation_is_named(project, cause):
    found = refusal(project, [GOOD, {"messages": BAD[cause]}, GOOD])
    assert (found.code, found.line) == ("bad-conversation", 2) and found.file.endswith("chats.jsonl")
    assert cause in found.message


@pytest.mark.parametrize(
    ("cell", "advice"),
    [("é", "`prompt`"), (str(turns("é", "a")), "`json.dumps`"), ('[{"role": "user", "content": "é', "Unterminated")],
)
def test_text_that_is_not_json_is_shown_as_text_with_its_cause(project, cell, advice):
    found = refusal(project, [{"messages": cell}])
    assert "é" in found.message and advice in found.hint


def test_audit_names_every_bad_conversation_and_typed_token(project):
    tokens = write_tokenizer(project, SIMPLE)
    records = [GOOD, *({"messages": it} for it in BAD.values()), {"messages": turns("a", "b<|end|>")}]
    project.write("chats.jsonl", json_lines(records))
    project.spec(SOURCE, CHAT)
    found = project.json("audit", status=1)
    expected = [*((row, "bad-conversation") for row in range(2, len(records))), (len(records), "special-token")]
    assert [(it["row"], it["code"]) for it in found["problems"]] == expected
    assert [(it["count"], it["bad"]) for it in found["conversations"]] == [(2, len(BAD))]
    assert len(texts(project.load(SOURCE, CHAT, on_error="skip", max_errors=len(BAD)), tokens)) == 2


def test_audit_reads_the_parts_of_a_mix_and_sees_a_doubled_start(project):
    write_tokenizer(project, "{{ bos_token }}<s>" + SIMPLE)
    project.write("chats.jsonl", json_lines([GOOD]))
    project.write("more.jsonl", json_lines([GOOD, {"messages": turns("a")}]))
    parts = {name: {"source": SOURCE | {"path": f"{name}.jsonl"}, "transforms": [CHAT]} for name in ("chats", "more")}
    project.spec({"type": "mix", "parts": parts})
    found = {(it["file"], it["row"], it["code"]) for it in project.json("audit", status=1)["problems"]}
    assert {("more.jsonl", 2, "bad-conversation"), ("chats.jsonl", 1, "doubled-start")} <= found


def test_answers_that_cannot_be_found_are_refused(project):
    counting = "{{ messages | map(attribute='content') | join | length }}"
    assert "cannot be found" in refusal(project, [{"messages": turns(*"abcd")}], counting + SIMPLE + counting).message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "has no chat template"),
        ("{% for %}", "line 1"),
        ("{{ messages[0].content }}", "does not write what the assistant says"),
        ("{{ raise_exception('No chats') }}", "No chats"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{% for a in range(99999) %}{% for b in range(99999) if b < 0 %}{% endfor %}{% endfor %}", "stopped"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}", "stopped"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% set n = namespace(s='a') %}{% for a in range(20) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "stopped"),
        ("{% for a in range(9999) %}{{ 'a' * 99 }}{% endfor %}", "stopped"),
        ("{{ 'a' * 10 ** 6 }}", "stopped"),
        ("{{ 9 ** 99999 }}", "stopped"),
    ],
)
def test_a_template_that_cannot_be_used_is_the_specs_fault(project, monkeypatch, source, cause):
    monkeypatch.setattr(sandbox, "_MOST_SECONDS", 0.02)
    monkeypatch.setattr(sandbox, "_LARGEST_SIZE", 10**5)
    found = refusal(project, [GOOD], source)
    assert found.code == "bad-model" and found.file.endswith("pipe.yaml") and cause in found.message


def test_a_changed_template_or_day_is_not_taken_from_the_store(project, monkeypatch):
    tokens = write_tokenizer(project, None)
    project.write("chats.jsonl", json_lines([GOOD]))

    def first(source, **options):
        project.write("own.jinja", source + SIMPLE)
        step = {"chat": {"tokenizer": "model", "template": "own.jinja", **options}}
        return texts(project.load(SOURCE, step, {"cache": "disk"}), tokens)[0][0].split("<")[0]

    assert [first("A"), first("B")] == ["A", "B"]
    printing = "{{ strftime_now('%Y') }}"
    assert first(printing) == str(datetime.date.today().year)
    monkeypatch.setattr("pipeline_cli.modalities.text.steps.chat.Chat._day", lambda step: step.date or "1999-01-01")
    assert [first(printing), first(printing, date="2001-02-03")] == ["1999", "2001"]


def test_stored_tokens_are_counted_without_loading_the_tokenizer_unless_it_has_changed(project, monkeypatch):
    def counts():
        steps = CHAT, {"tokenize": {"field": "q", "tokenizer": "model"}}
        return [project.load(SOURCE, step, {"pack": 50}).count().tokens for step in steps]

    write_tokenizer(project, SIMPLE)
    project.write("chats.jsonl", json_lines([{"messages": turns("a", "b"), "q": "c<|end|>"}]))
    assert counts() == [22, 4]
    with monkeypatch.context() as patch:
        patch.delattr(Encoder, "__init__")
        assert counts() == [22, 4]
    # Both texts already end with this mark, so `pack` now adds none.
    write_tokenizer(project, SIMPLE, eos_token="<|end|>")
    assert counts() == [21, 3]


@pytest.mark.parametrize("definition", ["{", "[]", "{}", '{"model": 1}', '{"model": {"type": "BPE"}}'])
def test_a_damaged_tokenizer_is_the_specs_fault(project, definition):
    project.write("bad/tokenizer.json", definition)
    found = refusal(project, [GOOD], tokenizer="bad")
    assert found.code == "bad-model" and found.file.endswith("pipe.yaml") and "cannot be loaded" in found.message


def test_conversations_of_different_lengths_are_tokenised_together(project, monkeypatch):
    sizes, encode = [], ChatEncoder.encode
    monkeypatch.setattr(ChatEncoder, "encode", lambda self, some: sizes.append(len(some)) or encode(self, some))
    found = chatted(project, [{"messages": turns(*"ab" * n)} for n in (1, 2, 3, 1)])
    assert [learnt for _, learnt in found] == ["b<|end|>" * n for n in (1, 2, 3, 1)]
    assert max(sizes) > 1


def test_half_of_a_surrogate_pair_is_named(project):
    assert refusal(project, [{"messages": json.dumps(turns("a", "\ud83d"))}]).code == "bad-encoding"


def table_rows(output):
    return [line.split() for line in output[output.index("text of") :].splitlines()]


def test_inspect_marks_what_is_learnt_and_escapes_text(project):
    write_tokenizer(project, SIMPLE)
    project.write(
        "chats.jsonl", json_lines([{"messages": turns("\x1b[2J", "é\nb")}, {"messages": turns("a" * 30, "c")}])
    )
    project.spec(SOURCE, CHAT, {"select": ["tokens", "loss_mask"]}, {"batch": 2})
    rows = table_rows(project.pipe("inspect").stdout)
    assert rows[2:5] == [
        ["1", "-", "22", "<|go|>user:\\x1b[2J<|end|><|go|>assistant:"],
        ["trained", "5", "é\\nb<|end|>"],
        ["-", "23", "(padding)"],
    ]


@pytest.mark.parametrize("later", [[], [{"batch": 1}, "causal_lm"]])
def test_inspect_marks_packed_pieces(project, later):
    write_tokenizer(project, SIMPLE)
    project.write("chats.jsonl", json_lines([{"messages": turns("a", "b")}] * 2))
    project.spec(SOURCE, CHAT, {"pack": {"length": 50, "mode": "best_fit"}}, *later)
    asked, answered = ["-", "19", "<|go|>user:a<|end|><|go|>assistant:"], ["trained", "2", "b<|end|>"]
    expected = [["1", *asked], answered, ["2", *asked], answered, ["-", "8", "(padding)"]]
    assert table_rows(project.pipe("inspect").stdout)[2:] == expected


@pytest.mark.parametrize(
    ("step", "text", "codes"),
    [
        ({"tokenize": {"field": "q", "tokenizer": "model"}}, "<s><|go|>user", ["doubled-start"]),
        ({"tokenize": {"field": "q", "tokenizer": "model/tokenizer.json"}}, "<|go|>user", []),
        ({"chat": {"prompt": "q", "response": "q", "tokenizer": "model"}}, "<s>a", ["doubled-start"]),
        ({"chat": {"prompt": "q", "response": "q", "tokenizer": "bare"}}, "<s>a", []),
    ],
)
def test_validate_sees_a_doubled_start_in_the_tokenizers_files(project, step, text, codes):
    write_tokenizer(project, "{{ bos_token }}{{ raise_exception('never run') }}")
    write_tokenizer(project, SIMPLE, "bare")
    project.write("chats.jsonl", json_lines([{"q": text}]))
    project.spec(SOURCE, step)
    assert project.codes() == codes
