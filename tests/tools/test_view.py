# ruff: noqa: F811
import json
import re
import signal
import subprocess
import threading
from urllib.parse import urlencode

import numpy as np
import pytest
from harness import HOLD_OUT, PENGUINS, PIPE, SALES, inline, noise, numbers, read_csv
from viewing import Viewer, links_in, main_of, text_of, viewer  # noqa: F401

from pipeline_cli.core.threads import Stopped
from pipeline_cli.learning.reports.previews import records_in
from pipeline_cli.tools.view import jobs
from pipeline_cli.tools.view.epochs import Epoch, Search
from pipeline_cli.tools.view.finding import search_for
from pipeline_cli.tools.view.pages import Visit
from pipeline_cli.tools.view.reading import Records
from pipeline_cli.tools.view.subject import Subject, Version
from pipeline_cli.tools.view.timing import times_of
from pipeline_cli.tools.view.tracing import trace

TABLE = inline(x=list(range(41)), label=["a", "a", "b"] * 13 + ["b", "a"])
LISTS = inline(x=list(range(17)), items=[list(range(10 * n, 10 * n + n % 4 + 1)) for n in range(17)])
TEXTS = inline(text=["abc", "defghijkl", "m", "nopq", "rs"])
# Only running can answer it.
RUNNING_FILTER = {"filter": "sum(items) % 3 != 0"}
PACK = [{"tokenize": {"unit": "char", "pad": False}}, "shuffle", {"pack": {"length": 4, "end_id": 1}}]
ON_X = {"numpy": True, "inputs": "x", "outputs": {"x": "int64"}}
BAD_PHOTO = "photos/a/2.png"


def visit_of(path, **query):
    return Visit(Version(Subject(str(path))), "/", {name: str(it) for name, it in query.items()})


def epoch_at(visit, stop, number=0):
    return Epoch(stop, Records(stop.engine, stop.plan), number, visit.orders, visit.progress)


def all_pages(epoch, search=None, size=7):
    shown, cursor = [], 0
    while True:
        page = epoch.page(cursor, size, search or Search())
        shown, cursor = [*shown, *page.shown], page.end
        if page.end == page.total:
            return shown


def loaded(pipeline, split="train", epoch=0, depth=0):
    return list(records_in(list(pipeline.loader(split, epoch=epoch)), depth))


def traced(visit, position, step="source", epoch=0):
    stops = visit.own_stops("train").stops
    start = next(it for it in stops if it.id == step)
    return {it.stop.id: it for it in trace(stops, start, position, epoch, visit.orders, visit.progress)}


def values(passage, name):
    return [np.asarray(it.record[name]).tolist() for it in passage.shown]


def mix_of(*transforms):
    parts = {"few": {"source": numbers(5), "transforms": list(transforms)}, "many": {"source": numbers(20)}}
    return {"type": "mix", "parts": parts}


def cells(page, column=0):
    rows = re.findall(r'<th scope="row">.*?</tr>', page, re.S)
    return [text_of(re.findall("<td.*?</td>", row, re.S)[column]) for row in rows]


@pytest.mark.parametrize(
    ("source", "steps"),
    [
        (
            TABLE,
            [
                {"filter": "x != 4"},
                "shuffle",
                {"take": 20},
                {"repeat": 2},
                {"batch": 6},
                {"map": {"fields": {"y": "x * 2"}}},
            ],
        ),
        (TABLE, [{"balance": "label"}, {"batch": {"size": 4, "drop_remainder": True}}, "shuffle", "unbatch"]),
        (TABLE, [{"shuffle": 5}, "cache", {"batch": 3}]),
        (LISTS, [RUNNING_FILTER, {"shuffle": 4}, {"skip": 1}, {"batch": {"size": 3, "pad_shapes": True}}]),
        (LISTS, ["shuffle", {"batch": {"size": 3, "pad_shapes": True}}]),
        (LISTS, [{"explode": "items"}, "shuffle", {"batch": 5}]),
        (TEXTS, [*PACK, {"batch": 2}]),
        (mix_of({"map": {"fields": {"x": "x + 100"}}}), ["shuffle", {"batch": 4}]),
        (SALES, [{"take": 30}, {"window": {"size": 3, "fields": ["sold"], "order_by": "day", "group": "shop"}}]),
        (
            None,
            [
                "decode",
                {"resize": 8},
                "random_flip",
                "mosaic",
                "rescale",
                "shuffle",
                {"batch": 4},
                {"mixup": {"targets": "label"}},
            ],
        ),
    ],
)
def test_the_pages_after_each_step_are_what_the_loader_of_those_steps_gives(project, source, steps):
    source = source or project.photos(10)
    if "mosaic" in steps:
        steps = [{"categorize": {"fields": ["label"], "one_hot": True}}, *steps]
    shares = HOLD_OUT | ({"order_by": "day"} if source is SALES else {})
    visit = visit_of(project.spec(source, *steps, split=shares))
    for count in range(len(steps) + 1):
        pipeline = project.load(source, *steps[:count], split=shares, file="cut.yaml")
        for split, number in (("train", 3), ("validation", 0)):
            stops = [it for it in visit.own_stops(split).stops if not it.part]
            own = [it for it in stops if it.node and it.node.number is not None and it.node.number < count]
            stop = (own or stops[:1])[-1]
            expected = loaded(pipeline, split, number, len(stop.flow.batch))
            np.testing.assert_equal([it.record for it in all_pages(epoch_at(visit, stop, number))], expected)


def test_the_last_step_that_train_adds_gives_what_the_model_gets(project):
    pipeline = project.load(PENGUINS, "shuffle", split=HOLD_OUT, train={"target": "species"})
    visit = visit_of("pipe.yaml")
    stop = visit.added_stops("train").stops[-1]
    features, targets = next(iter(pipeline.loader(supervised=True, epoch=1)))
    page = epoch_at(visit, stop, 1).page(0, len(targets), Search())
    for name, expected in {**features, "species": targets}.items():
        np.testing.assert_equal([it.record[name] for it in page.shown], expected)


def test_a_far_page_reads_its_own_records_alone(project, opened):
    visit = visit_of(
        project.spec(project.photos(40), "decode", {"resize": 8}, "shuffle", {"batch": 16}, on_error="skip")
    )
    epoch = epoch_at(visit, visit.stop)
    opened.clear()
    page = epoch.page(35, 3, Search())
    assert sorted(opened) == sorted(it.record["path"].decode() for it in page.shown)
    assert len(opened) == 3


def test_going_back_through_a_search_gives_the_pages_before(project):
    visit = visit_of(project.spec(LISTS, "shuffle"))
    epoch, search = epoch_at(visit, visit.stop), search_for(["sum(items) % 2 == 0"], visit.stop)
    expected = [it["x"] for it in loaded(project.load(LISTS, "shuffle")) if sum(it["items"]) % 2 == 0]
    assert [it.record["x"] for it in all_pages(epoch, search, 3)] == expected
    last = epoch.page(17, 3, search, backwards=True)
    before = epoch.page(last.start, 3, search, backwards=True)
    assert [it.record["x"] for it in (*before.shown, *last.shown)] == expected[-6:]


def test_a_search_that_fails_on_a_record_says_so_in_place(project, viewer):
    page = viewer(project.spec(LISTS)).get("/?where=items[3]>0")
    assert "it fails on a record" in text_of(page.partition('id="mistake"')[2])


@pytest.mark.parametrize("later", [[], [{"batch": {"size": 4, "pad_shapes": True}}]])
def test_a_search_counts_the_records_that_it_could_not_read(project, viewer, later):
    source = project.photos(6, (8, 8))
    project.write(BAD_PHOTO, b"no image")
    served = viewer(project.spec(source, "decode", *later, on_error="skip", max_errors=1))
    page = main_of(served.get("/?" + urlencode({"where": "mean(image) >= 0"})))
    assert page.count("<img") == 5 and "passed over 1 record that could not be read" in page
    assert "passed over" not in served.get()


def test_a_card_says_what_its_values_are_and_a_page_that_its_step_is_gone(project, viewer):
    project.image("photos/daisy/dup.png", noise(4, 6))
    served = viewer(project.spec({"type": "image_folder", "path": "photos"}, "decode", {"categorize": "label"}))
    text = text_of(served.get("/?step=categorize%231"))
    assert "label 0 (daisy)" in text and "path …/dup.png" in text and "4 high, 6 wide" in text
    assert "no step" not in text
    for page in ("/?", "/record?id=0&"):
        assert "no step “resize#1” in this plan, so categorize" in served.get(f"{page}step=resize%231")


def test_an_endless_stream_has_pages(project, viewer):
    page = viewer(project.spec(numbers(3), "repeat")).get("/?from=101")
    assert cells(page)[:4] == ["1", "2", "0", "1"]


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("pads", [False, True])
def test_a_bad_record_is_named_among_the_good_ones(project, on_error, pads):
    source = project.photos(6, (8, 8))
    project.write(BAD_PHOTO, b"no image")
    steps = ["decode", {"resize": 8}, {"batch": {"size": 4, "pad_shapes": pads}}]
    visit = visit_of(project.spec(source, *steps, on_error=on_error, max_errors=1))
    shown = all_pages(epoch_at(visit, visit.stop))
    assert [it.fault.file for it in shown if it.fault] == [str(project.root / BAD_PHOTO)]
    assert [it.record["image"].shape for it in shown if not it.fault] == [(8, 8, 3)] * 5


def test_bad_rows_and_a_failed_fit_leave_the_other_records_in_view(project, viewer):
    project.write("rows.csv", "x,y\n1,2\n3\n5,6\n")
    page = viewer(project.spec({"type": "csv", "path": "rows.csv"})).get()
    assert cells(page) == ["1", "5"]
    assert "Bad record rows.csv:3" in text_of(page)
    source = project.photos(6)
    project.write(BAD_PHOTO, b"no image")
    page = main_of(viewer(project.spec(source, "decode", {"resize": 8}, {"normalize": "image"}, file="b.yaml")).get())
    assert f"Bad record {BAD_PHOTO}" in text_of(page)
    assert page.count("<img") == 5


def test_a_record_is_followed_to_where_it_is_dropped(project):
    visit = visit_of(
        project.spec(TABLE, {"map": {"fields": {"y": "x + 1"}}}, {"filter": "x != 4"}, {"take": 9}, {"batch": 4})
    )
    assert [(step, it.count) for step, it in traced(visit, 4).items()] == [("source", 1), ("map#1", 1), ("filter#1", 0)]
    assert list(traced(visit, 10))[-1] == "take#1"
    [last] = traced(visit, 9)["batch#1"].shown
    assert (last.record["y"], last.place, last.batch) == (10, 8, 2)


def test_a_record_is_followed_into_its_children_and_back(project):
    visit = visit_of(project.spec(LISTS, {"explode": "items"}, {"filter": "items != 21"}))
    forth = traced(visit, 2)
    assert values(forth["explode#1"], "items") == [20, 21, 22]
    assert values(forth["filter#1"], "items") == [20, 22]
    back = traced(visit, forth["filter#1"].shown[1].position, "filter#1")
    assert [values(it, "items") for it in back.values()] == [[[20, 21, 22]], [22], [22]]


def test_a_packed_row_leads_to_all_its_texts_and_a_text_to_all_its_rows(project):
    visit = visit_of(project.spec(TEXTS, *PACK[::2]))
    rows = traced(visit, 1)["pack#1"]
    # With its end mark, the first text fills a row. The second fills two, and shares a third with "m".
    assert rows.count == 3
    assert values(traced(visit, rows.shown[2].position, "pack#1")["source"], "text") == [b"defghijkl", b"m"]


def test_a_record_of_a_mix_is_followed_through_its_own_part(project):
    visit = visit_of(project.spec(mix_of({"map": {"fields": {"x": "x + 100"}}})))
    assert {step: values(it, "x")[0] for step, it in traced(visit, 3).items()} == {
        "few/source": 3,
        "few/map#1": 103,
        "source": 103,
    }
    position = traced(visit, 7, "many/source")["source"].shown[0].position
    assert list(traced(visit, position)) == ["many/source", "source"]
    assert values(traced(visit, position)["many/source"], "x") == [7]


def test_new_draws_are_those_of_the_loader_in_that_pass_and_a_mosaic_names_its_partners(project):
    steps = ["decode", {"random_crop": 6}, {"repeat": 2}]
    project.image("photos/a/0.png", noise(20, 20))
    expected = loaded(project.load({"type": "image_folder", "path": "photos"}, *steps), epoch=1)[1]
    passages = traced(visit_of("pipe.yaml"), 0, epoch=3)
    assert values(passages["random_crop#1"], "image") == values(passages["repeat#1"], "image")
    assert values(passages["repeat#1"], "image") == [expected["image"].tolist()]
    for shade in range(12):
        project.image(f"shades/{shade:02}.png", np.full((8, 8, 3), shade, np.uint8))
    mosaic = traced(visit_of(project.spec({"type": "files", "path": "shades"}, "decode", "mosaic")), 5)["mosaic#1"]
    assert set(np.unique(values(mosaic, "image"))) & {*range(1, 12)} == {
        5,
        *(it.position for it in mosaic.partners),
    } - {0}


def test_finding_by_class_and_by_expression(project, viewer):
    served = viewer(project.spec(PENGUINS, train={"target": "species"}))
    birds = [it for it in read_csv(PENGUINS["path"]) if it["species"] == "Gentoo"]
    heavy = [f"{it['body_mass_g']}.0" for it in birds if it["body_mass_g"] != "NA" and int(it["body_mass_g"]) > 5900]
    page = served.get("/?" + urlencode({"class": "Gentoo", "where": "body_mass_g > 5900"}))
    assert cells(page, 5) == heavy
    assert f"Gentoo {len(birds)}" in text_of(page)
    assert set(cells(served.get("/?class=Gentoo&step=train:categorize"))) == {"2 (Gentoo)"}
    for where, message in {
        "bodymass_g > 1": "Did you mean 'body_mass_g'?",
        "__import__('os').getcwd()": "invalid-expression",
        "year": "one true or false",
    }.items():
        page = served.get("/?" + urlencode({"where": where}))
        assert message in text_of(page.partition('id="mistake"')[2])


def test_the_plan_has_counts_moves_times_and_each_warning_at_its_step(project, viewer):
    steps = ["decode", {"resize": 8}, "rescale", "random_flip", {"batch": 4}, "shuffle"]
    served = viewer(project.spec(project.photos(8), *steps, split=HOLD_OUT, train={"target": "label"}))

    def rows(url):
        side = served.get(url, whole=True).partition('<ol class="stops">')[2].partition("</ol>")[0]
        return {text.split()[0]: text for text in map(text_of, re.findall('<li class="stop.*?</li>', side, re.S))}

    train = rows("/")
    assert list(train) == ["source", "decode", "resize", "rescale", "random_flip", "batch", "shuffle", *list(train)[7:]]
    assert "categorize" in train
    assert re.search(r" 6 image uint8\[8, 8, 3\] stored \d+%", train["resize"])
    assert "on the model's device" in train["rescale"]
    assert "2 batches" in train["batch"]
    assert [name for name, text in train.items() if "shuffle-after-batch" in text] == ["shuffle"]
    assert "not in validation" in rows("/?split=validation")["random_flip"]


def test_a_step_is_named_with_the_options_that_the_spec_gives_it(project):
    visit = visit_of(project.spec(TEXTS, *PACK))
    assert visit.stop.options == "4 end_id=1"


def test_steps_in_parts_and_before_a_pack_have_times_of_their_own(project):
    source = project.photos(4)
    project.write(BAD_PHOTO, b"no image")
    assert times_of(visit_of(project.spec(source, "decode")).stop, print).keys() == {"source", "decode#1"}
    assert "tokenize#1" in times_of(visit_of(project.spec(TEXTS, *PACK)).stop, print)
    mix = project.spec(mix_of({"map": {"fields": {"x": "x + 100"}}}))
    assert times_of(visit_of(mix).stop, print).keys() == {"few/source", "few/map#1", "many/source", "source"}


def test_saving_a_base_or_a_function_makes_a_new_version(project, viewer):
    code = "def more(x):\n    return x + %d\n"
    project.write("own.py", code % 10)
    step = {"map": {"function": "own:more", **ON_X}}
    project.spec(numbers(2), step, file="base.yaml")
    served = viewer(project.write("pipe.yaml", "extends: base.yaml\n"))
    assert cells(served.get()) == ["10", "11"]
    version = served.ask("/version")[1]
    assert served.ask("/version")[1] == version
    project.write("own.py", code % 200)
    assert served.ask("/version")[1] != version
    assert cells(served.get()) == ["200", "201"]
    project.spec(numbers(1), step, file="base.yaml")
    assert cells(served.get()) == ["200"]


def test_secrets_are_on_no_page(project, viewer, monkeypatch):
    for name, value in {"FOLDER": "private-folder", "KEY": "sesame-1234" * 9, "LIMIT": "731"}.items():
        monkeypatch.setenv(name, value)
    project.image("private-folder/a/0.png")
    project.write("own.py", "def note(label, key, password, secret_key):\n    return key\n")
    spec = """source: {type: image_folder, path: "${FOLDER}"}
# url: postgresql://me:hunter22@db/shop
transforms:
  - take: ${LIMIT}
  - map:
      function: own:note
      numpy: true
      inputs: label
      outputs: {note: string}
      args: {key: "${KEY}", password: letmein, secret_key: letmein}
  - select: [note]
"""
    served = viewer(project.write("pipe.yaml", spec))
    pages = "".join(served.get(url, whole=True) for url in ("/", "/?step=map%231", "/record?id=0", "/spec"))
    assert "note ${KEY}" in text_of(pages)
    assert not re.search("private-folder|sesame|hunter22|letmein", pages)
    assert "take ${LIMIT}" in text_of(pages)


def test_it_answers_only_its_own_pages_and_serves_no_file(project, viewer):
    served = viewer(project.spec(numbers(3)))
    assert served.ask("/", Host="elsewhere.example")[0].status == 403
    assert served.ask("/", Origin="http://elsewhere.example")[0].status == 403
    assert served.ask("/", "POST")[0].status == 405
    assert [served.ask(path)[0].status for path in ("/pipe.yaml", "/view.css/../pipe.yaml")] == [404, 404]
    assert "default-src 'none'" in served.ask("/")[0].getheader("Content-Security-Policy")
    assert cells(served.get(f"/?split=no&step=no&epoch=-1&from={'9' * 5000}&class=no")) == ["0", "1", "2"]
    assert "there is no record 3" in served.get("/record?id=3")


def test_a_page_that_nobody_waits_for_is_given_up(monkeypatch):
    monkeypatch.setattr(jobs, "_UNWATCHED_SECONDS", 0)
    ended = threading.Event()

    def endless(progress):
        with pytest.raises(Stopped):
            while True:
                progress("Searching")
        ended.set()

    jobs.Jobs().page("/", endless)
    assert ended.wait(30)


def test_a_run_shows_its_own_fitted_values_and_its_code_needs_trust(project, viewer):
    project.write("rows.csv", "x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(40)))
    project.write("own.py", "def same(x):\n    return x\n")
    steps = [{"map": {"function": "own:same", **ON_X}}, {"normalize": "x"}]
    project.spec(
        {"type": "csv", "path": "rows.csv"}, *steps, train={"target": "y", "task": "classification", "model": "trees"}
    )
    project.pipe("run", "--output", "run")
    project.write("rows.csv", "x,y\n" + "".join(f"{n + 1000},{n % 2}\n" for n in range(40)))
    assert float(cells(viewer("run").get())[0]) == pytest.approx((1000 - 19.5) / np.arange(40).std(), rel=1e-3)
    facts = json.loads((project.root / "run/run.json").read_text())
    project.write("run/run.json", json.dumps(facts | {"code_signature": "another user's"}))
    assert "--trust-code" in project.refusal("view", "run")
    assert not cells(viewer("run").get())
    assert len(cells(viewer("run", trust_code=True).get())) == 40


def test_the_command_serves_photos_without_tensorflow_and_ends_on_a_signal(project):
    assert "no such spec" in project.refusal("view", "missing.yaml")
    project.spec(project.photos(3), "decode", {"resize": 8}, train={"target": "label"})
    project.write("tensorflow.py", "raise SystemExit('TensorFlow was imported')")
    with subprocess.Popen([*PIPE, "view", "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.fullmatch(r"Viewing at (http://127\.0\.0\.1:\d+)\n", process.stdout.readline())[1]
            page = Viewer(url).get(whole=True)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert len(links_in(page, "/record")) == page.count("<img") == 3
    assert "Added by train" in page
    assert "Bars are shares" in page
