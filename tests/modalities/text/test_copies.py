"""Near `dedupe` of texts, and the audit's `contamination`."""

import numpy as np
import pytest

import pipeline_cli
from tests.steps.test_dedupe import given, jsonl

CHINESE = [chr(code) for code in range(0x4E00, 0x5600)]


def words(count, seed):
    return [f"w{number}" for number in np.random.default_rng(seed).integers(0, 5000, count)]


def prose(count, seed):
    return " ".join(words(count, seed))


def kept(texts, near=0.8, **more):
    data = {"text": texts, "n": list(range(len(texts))), **more}
    return given(pipeline_cli.load({"transforms": [{"dedupe": {"fields": ["text", *more], "near": near}}]}, data=data))


def jaccard(first, second):
    one, other = ({tuple(it[start : start + 3]) for start in range(len(it) - 2)} for it in (first, second))
    return len(one & other) / len(one | other)


@pytest.mark.parametrize("near", [0.5, 0.8])
def test_near_goes_by_the_share_of_word_triples(project, near):
    originals = [words(100, seed) for seed in range(300)]
    edited = [it[: 100 - seed % 60] + words(seed % 60, 1000 + seed) for seed, it in enumerate(originals)]
    left = set(kept([" ".join(it) for it in originals + edited], near))
    assert left >= set(range(300))
    for number, pair in enumerate(zip(originals, edited, strict=True), 300):
        if abs(jaccard(*pair) - near) > 0.1:
            assert (number in left) == (jaccard(*pair) < near)


def test_short_texts_and_scripts_without_spaces(project):
    short = ["Yes", "yes!", "no", "no way", "way no", "", "", "?", "!", "a 😀", "a 😡", "Straße  x", "STRASSE\nX"]
    assert kept(short) == [0, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    one, other = ("".join(np.random.default_rng(seed).choice(CHINESE, 80)) for seed in (0, 1))
    assert kept([one, one[:40] + "的" + one[41:], one[:40] + other[40:], other[:20]]) == [0, 2, 3]
    assert len(kept([f"word{number}" for number in range(20_000)])) == 20_000


def test_a_large_family_leaves_one_of_each_group(project):
    texts = [f"{prose(80, 0)} {number}" for number in range(5000)]
    assert kept(texts, group=[number % 3 for number in range(5000)]) == [0, 1, 2]


def chat(question, answer):
    turns = ("system", prose(300, 99)), ("user", question), ("assistant", answer)
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def test_a_system_prompt_makes_no_conversations_alike(project):
    chats = [chat(prose(10, n), prose(10, 50 + n)) | {"n": n} for n in range(4)]
    chats.append(chat(prose(10, 0).upper(), prose(10, 50)) | {"n": 4})
    assert given(project.load(jsonl(project, train=chats), {"dedupe": {"near": 0.8}})) == [0, 1, 2, 3]


def contaminated(project, *steps, **splits):
    project.spec(jsonl(project, **splits), *steps)
    return {it["row"]: it["message"] for it in project.json("audit")["problems"] if it["code"] == "contamination"}


def test_contamination_names_both_records_and_quotes_the_passage(project):
    passage = prose(15, 100).upper()
    train = [{"text": prose(40, n)} for n in range(10)]
    train[6]["text"] += "\n" + passage.lower().replace(" ", ",\t")
    texts = [prose(40, 20), f"{prose(9, 21)} {passage} {prose(9, 22)}", " ".join(words(40, 3)[:12] + words(9, 23))]
    found = contaminated(project, "tokenize", train=train, test=[{"text": text} for text in texts])
    assert found == {2: f"this test text shares 15 words in a row with train.jsonl:7 in train: '{passage}'"}


@pytest.mark.parametrize("held_out", [2, 6])
def test_boilerplate_is_no_contamination(project, held_out):
    def record(number):
        return {"prompt": f"{prose(30, 99)} What is {prose(8, number)}", "response": prose(8, 500 + number)}

    train, test = [record(n) for n in range(20)], [record(n) for n in range(19, 19 + held_out)]
    assert list(contaminated(project, train=train, test=test)) == [1]
    assert not contaminated(project, "dedupe", train=train, test=test)


def test_contamination_of_chats(project):
    train = [chat("\n".join(words(20, n)), prose(5, 50 + n)) for n in range(2)]
    test = [chat(prose(20, 7), "a"), chat("b", prose(20, 1))]
    assert list(contaminated(project, train=train, test=test)) == [2]


def test_a_phrase_of_chinese_is_no_long_passage(project):
    texts = ["".join(np.random.default_rng(seed).choice(CHINESE, 60)) for seed in range(3)]
    test = [{"text": texts[0][:15] + texts[1]}, {"text": texts[2] + texts[0][20:]}]
    assert list(contaminated(project, train=[{"text": texts[0]}], test=test)) == [2]
