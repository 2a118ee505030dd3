"""Arrow reads lists of objects, such as a chat's messages, into the JSON texts that Python's `json` would write."""

import json

import pytest

from pipeline_cli.sources.json import base as json_base

TEXTS = ["", 'a "b" \\ \\n /', "é 我 👍🏽 \u2028 \x7f", "".join(map(chr, range(32))), '{"content": "a", "role": "b"}']
USUAL = '{"role": "a", "content": "b"}'


def read(project, monkeypatch, lists):
    """Checks the texts, and gives how many lines Python has parsed."""
    monkeypatch.setattr(json_base, "_CHUNK_CHARACTERS", 1000)
    project.write("a.jsonl", "".join(f'{{"said": {it}}}\n' for it in lists))
    expected = [[json.dumps(item, ensure_ascii=False) for item in json.loads(it) or []] for it in lists]
    parsed, parse = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **rest: parsed.append(text) or parse(text, **rest))
    found = project.load({"type": "jsonl", "path": "a.jsonl"}).loader()
    assert [[text.decode() for text in it["said"].tolist()] for it in found] == expected
    return sum(str(text).startswith('{"said"') for text in parsed)


@pytest.mark.parametrize("sizes", [[2], [1, 3], [2, 0]], ids=["even", "uneven", "some empty"])
@pytest.mark.parametrize(
    ("style", "filler"),
    [({}, ""), ({"ensure_ascii": False, "separators": (",", ":")}, "long " * 50)],
    ids=["short", "long and compact"],
)
def test_usual_objects_are_not_parsed_one_by_one(project, monkeypatch, sizes, style, filler):
    lists = [
        json.dumps([{"role": f"{n}.{m}", "content": filler + TEXTS[(n + m) % 5]} for m in range(size)], **style)
        for n, size in enumerate(sizes * 40)
    ]
    assert read(project, monkeypatch, lists) < 20


@pytest.mark.parametrize(
    "odd",
    [
        '[{"content": "\\"", "role": "a"}]',
        '[{"\\u0063ontent": "b", "role": "a"}]',
        '[{"role": "a"}]',
        '[{"role": "a", "content": null}]',
        '[{"role": "a", "content": 1}]',
        '[{"role": "a", "role": "c", "content": "b"}]',
        f"[{USUAL}, null]",
        "null",
    ],
)
def test_what_arrow_would_forget_is_kept(project, monkeypatch, odd):
    read(project, monkeypatch, [*[f"[{USUAL}]"] * 60, odd, f"[{USUAL}]"])
