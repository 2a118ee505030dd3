"""The audit's page of `pipe view`."""

import re

import numpy as np
from harness import inline, noise
from PIL import Image
from viewing import links_in, main_of, text_of, viewer  # noqa: F401

from pipeline_cli.tools.audit import report


def audited(view):
    [version] = re.findall(r'name="of" value="(\w+)"', view.get("/audit"))
    return main_of(view.get(f"/audit?of={version}"))


def pairs(page):
    """For each problem, the names and splits of the records beside each other."""
    sections = re.findall(r"<section.*?</section>", page, re.DOTALL)
    return [[text_of(it) for it in re.findall(r"<header>(.*?)</header>", section)] for section in sections]


def test_copies_are_shown_beside_each_other_once_an_audit_is_asked_for(project, viewer, monkeypatch):  # noqa: F811
    for number in range(14):
        project.image(f"train/a/{number}.png", noise(8, 8, seed=number))
        project.image(f"test/a/copy{number}.png", noise(8, 8, seed=number))
    photo = Image.fromarray(noise(6, 6, seed=99)).resize((96, 96), Image.Resampling.BICUBIC)
    project.image("train/a/large.png", photo)
    project.image("test/a/small.png", np.asarray(photo.reduce(2)))
    project.write("train/a/<i>.png", "no image")
    spec = project.spec({"type": "image_folder", "path": {"train": "train", "test": "test"}}, "decode")
    runs, audit = [], report.audit
    monkeypatch.setattr(report, "audit", lambda *given: runs.append(1) or audit(*given))
    view = viewer(spec)
    assert "Run the audit" in view.get("/audit") and not runs

    page = audited(view)
    assert ["small.png test", "large.png train"] in pairs(page) and page.count("<img") == 2 * (4 + 1)
    assert "<i>.png" in text_of(page) and "<i>" not in page and "15 errors and 1 warning" in page
    leaks = next(url for url in links_in(page, "/audit") if "split-leak" in url)
    first, second = (pairs(view.get(f"{leaks}&page={number}")) for number in (1, 2))
    assert len(first) == 12 and sorted(first + second) == sorted(
        [f"copy{n}.png test", f"{n}.png train"] for n in range(14)
    )
    assert runs == [1]

    spec.write_text(spec.read_text() + "seed: 5\n")
    assert "Run the audit" in view.get(leaks) and runs == [1]


def test_an_audit_stays_when_its_page_is_opened_again_or_reloaded(project, viewer):  # noqa: F811
    view = viewer(project.spec(inline(x=[1, 2, 3])))
    assert "What was read" in audited(view) and "What was read" in view.get("/audit")
    version = view.ask("/version")[1]
    view.ask("/audit", **{"Cache-Control": "max-age=0", "Sec-Fetch-User": "?1"})
    assert view.ask("/version")[1] != version and "What was read" in view.get("/audit")


def test_a_shared_passage_is_marked_in_both_texts(project, viewer):  # noqa: F811
    passage = " ".join(f"word{letter}" for letter in "abcdefghijklmn")
    texts = ["filler " * 500 + f"{passage} <b>end", f"Quote: {passage.upper()}, they said"]
    page = audited(viewer(project.spec(inline(text=texts), "tokenize", split={"train": 0.5, "test": 0.5})))
    assert sorted(re.findall("<mark>(.*?)</mark>", page)) == [passage.upper(), passage]
    assert "&lt;b&gt;end" in page
