# ruff: noqa: F811
import csv
import html
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from viewing import links_in, main_of, text_of, viewer  # noqa: F401

import pipeline_cli
from pipeline_cli.learning.reports import mistakes

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSES = ["<b>low", "mid", "top"]
# Every 15th record has the label of the next class.
LABELS = [CLASSES[(n // 100 + (n % 15 == 7)) % 3] for n in range(300)]
TREES = {"type": "trees", "rounds": 12, "learning_rate": 0.5}
SPLIT = {"train": 0.6, "validation": 0.3, "test": 0.1}


def write_rows(project, labels=LABELS):
    project.write("rows.csv", "n,x,y\n" + "".join(f"{n},{n // 100},{it}\n" for n, it in enumerate(labels)))


def train(project, *options):
    write_rows(project)
    train = {"target": "y", "features": ["x"], "model": TREES}
    project.spec({"type": "csv", "path": "rows.csv"}, split=SPLIT, train=train)
    project.pipe("run", "--output", "run", *options)


def cards_in(page):
    """Each card's captions, which are the run's verdict and the record's own fields."""
    pairs = (re.findall(r"<dt>(.*?)</dt>\s*<dd[^>]*>(.*?)</dd>", it) for it in main_of(page).split("<article")[1:])
    return [{name: html.unescape(value) for name, value in it} for it in pairs]


def numbers_in(page):
    return [int(card["n"]) for card in cards_in(page)]


def test_cells_mistakes_and_suspects_show_their_own_records(project, viewer):
    train(project, "--folds", "2")
    view, pipeline = viewer("run"), pipeline_cli.load("pipe.yaml")
    for split in ("validation", "test"):
        held = [int(record["n"]) for record in pipeline.loader(split)]
        expected = Counter((LABELS[n], CLASSES[n // 100]) for n in held)
        page = view.get(f"/run?split={split}")
        assert "<b>low" not in page
        cells = [url for url in links_in(page, "/run") if re.search(r"show=\d", url)]
        assert len(cells) == len(expected)
        found = []
        for url in cells:
            row, column = (CLASSES[int(it)] for it in re.search(r"show=(\d)-(\d)", url).groups())
            pages = range(1, 2 + (expected[row, column] - 1) // 24)
            for card in (card for number in pages for card in cards_in(view.get(f"{url}&page={number}"))):
                assert (card["true"], card["y"], card["predicted"].split()[0]) == (row, row, column)
                found.append(int(card["n"]))
        assert sorted(found) == sorted(held)
        assert sorted(numbers_in(view.get(f"/run?split={split}&show=worst"))) == sorted(n for n in held if n % 15 == 7)
    with open("run/suspect_labels.csv") as file:
        suspects = [int(row["row"]) - 2 for row in csv.DictReader(file)]
    assert suspects
    assert numbers_in(view.get("/run?show=suspects&page=999")) == suspects
    metrics, text = json.loads(Path("run/metrics.json").read_text()), text_of(view.get("/run?show=9-9"))
    figures = metrics["test"]["loss"], *metrics["interval"]["test"]["loss"], metrics["baseline"]["test"]["loss"]
    assert "{:.4g} {:.4g} to {:.4g} {:.4g}".format(*figures) in text


def test_a_run_keeps_few_records_and_never_shows_those_of_other_data(project, viewer, monkeypatch):
    monkeypatch.setattr(mistakes, "_MOST_IN_CELLS", 12)
    train(project)
    cells = json.loads(Path("run/mistakes.json").read_text())["splits"]["validation"]["targets"]["y"]["cells"].values()
    assert (sum(it["count"] for it in cells), sum(len(it["kept"]) for it in cells)) == (90, 12)
    view = viewer("run")
    assert "--folds" in view.get("/run")
    suspects = numbers_in(view.get("/run?show=suspects"))
    assert suspects
    assert all(n % 15 == 7 for n in suspects)

    def assert_no_records(page, cause):
        assert cause in text_of(page)
        assert {tuple(card) for card in cards_in(page)} == {("true", "predicted")}

    shutil.copy("rows.csv", "moved.csv")
    write_rows(project, LABELS[::-1])
    assert_no_records(view.get("/run?show=worst"), "a file has changed")
    assert_no_records(viewer("run").get("/run"), "changed: rows.csv")
    Path("rows.csv").unlink()
    assert_no_records(viewer("run").get("/run"), "The records are not shown")
    Path("elsewhere").mkdir()
    shutil.move("moved.csv", "elsewhere/rows.csv")
    moved = f"source.path={project.root}/elsewhere/rows.csv"
    assert numbers_in(viewer("run", overrides=[moved]).get("/run?show=suspects")) == suspects
    Path("run/mistakes.json").write_text('{"format_version": 1, "splits": 3}')
    assert "mistakes.json is damaged" in viewer("run").get("/run")


def test_each_target_has_its_worst_mistakes_and_a_part_is_shown_as_itself(project, viewer):
    amounts = np.random.default_rng(0).integers(0, 100, (60, 2))
    rows = ({"x": n % 2, "amount": it, "y": "ab"[n % 3 % 2]} for n, it in enumerate(amounts.tolist()))
    project.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    train = {"target": {"y": {}, "amount": {"task": "regression"}}, "features": ["x"], "model": TREES}
    project.spec({"type": "jsonl", "path": "rows.jsonl"}, {"explode": "amount"}, split=SPLIT, train=train)
    project.pipe("run", "--output", "run")
    cards = cards_in(viewer("run").get("/run?target=amount&show=worst"))
    assert len(cards) == 24
    assert [card["true"] for card in cards] == [card["amount"] for card in cards]
    errors = [abs(float(card["true"]) - float(card["predicted"])) for card in cards]
    assert errors == pytest.approx(sorted(errors, reverse=True), abs=0.02)


def test_a_poisson_loss_blames_the_wrong_count_and_not_the_small_ones(project, viewer):
    counts = [400 if n == 77 else (4, 100, 900)[n % 3] + (2, 10, 30)[n % 3] * (n % 2) for n in range(300)]
    project.write("rows.csv", "n,x,y\n" + "".join(f"{n},{n % 3},{it}\n" for n, it in enumerate(counts)))
    options = {"target": "y", "task": "regression", "features": ["x"], "loss": "poisson", "epochs": 1}
    project.spec({"type": "csv", "path": "rows.csv"}, train=options | {"model": TREES | {"rounds": 80}})
    project.pipe("run", "--output", "run", "--folds", "2")
    view = viewer("run")
    assert numbers_in(view.get("/run?show=worst"))[0] == 77
    assert numbers_in(view.get("/run?show=suspects")) == [77]


def test_the_curves_of_an_unfinished_run_grow(tmp_path, viewer):
    run = shutil.copytree(FIXTURES / "release/stopped", tmp_path / "run")
    view, metrics = viewer(run), json.loads((run / "metrics.json").read_text())
    page, version = view.get("/run"), view.ask("/version")[1]
    assert "1 epoch so far" in page
    metrics["history"].append(metrics["history"][0] | {"epoch": 2})
    (run / "metrics.json").write_text(json.dumps(metrics))
    assert view.ask("/version")[1] != version
    assert view.get("/run").count("<circle") == 2 * page.count("<circle") > 0


@pytest.mark.parametrize("name", ["v1/run", "v2/run", "v3/search/best", "jobs/folds/run", "jobs/forecast/run"])
def test_an_earlier_run_shows_its_scores_and_curves(name, viewer):
    page = main_of(viewer(FIXTURES / name).get("/run"))
    assert f"{json.loads((FIXTURES / name / 'metrics.json').read_text())['validation']['loss']:.4g}" in page
    assert "<polyline" in page
    assert "Train it again" in page


def test_a_saved_run_shows_the_mistakes_that_it_kept(viewer):
    page = main_of(viewer(FIXTURES / "jobs/future/run").get("/run"))
    # The worst window ends on line 18 of the data, and the next two lines have 36 and 46.
    assert "sales.csv:18" in page and "36, 46" in page
