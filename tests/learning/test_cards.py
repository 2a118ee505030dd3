"""The HTML that the viewer and the report show for records, read back with other decoders."""

import base64
import io
import json
import re
import wave
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import FIXTURES, encoded, inline, noise, tarred
from markupsafe import Markup
from PIL import Image
from viewing import text_of

from pipeline_cli.api import open_planner
from pipeline_cli.engine.engine import Engine
from pipeline_cli.extend import Line, Picture, Preview, Sample, Sound, Text
from pipeline_cli.learning.reports.cards import card, has_cards, table
from pipeline_cli.learning.reports.previews import records_in, registered_previews

CONFIGS = FIXTURES.parents[1] / "configs"
HOSTILE = '"><script>alert(1)</script>'


def shown(spec, steps=None, count=1, skip=0):
    """The first records after so many of the plan's steps."""
    engine = Engine(open_planner(str(spec), ()))
    plan, train = engine.plan("train"), engine.planner.spec.document.train
    nodes = plan.nodes[:steps]
    flow = nodes[-1].after if nodes else plan.source
    elements = engine.first(replace(plan, nodes=nodes, result=flow), skip + count, optimize=False)
    records = list(records_in(elements, len(flow.batch)))[skip : skip + count]
    sample = Sample(records, flow, train.targets if train else {}, plan)
    if has_cards(sample):
        return "".join(card(record, sample) for record in records)
    return str(table(sample, [("", "/")] * len(records)))


def media(page, kind):
    return [io.BytesIO(base64.b64decode(it)) for it in re.findall(rf'"data:{kind};base64,([^"]*)"', page)]


def pictures(page):
    return [np.asarray(Image.open(file)).astype(int) for file in media(page, "image/jpeg")]


def sound(page):
    [file] = media(page, "audio/wav")
    with wave.open(file) as reader:
        return np.frombuffer(reader.readframes(-1), "<i2") / 32767, reader.getframerate()


def tags_and_attributes(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *(name for name, _ in attributes)])
    parser.feed(page)
    return found


def test_a_photo_looks_the_same_as_a_path_and_as_the_model_gets_it(project):
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[:, :20], pixels[:, 20:] = (200, 40, 40), (20, 90, 160)
    project.image("photos/cat/a.png", pixels)
    scaling = {"rescale": {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.1]}}
    steps = "decode", scaling, "channels_first", {"categorize": "label"}, {"batch": 1}
    spec = project.spec({"type": "image_folder", "path": "photos"}, *steps)
    for count in range(len(steps) + 1):
        [picture] = pictures(page := shown(spec, count))
        assert np.abs(picture[4::8, 4::8] - pixels).max() < 8
        assert "label cat" in text_of(page) and "a.png" in text_of(page)


def test_bytes_are_shown_and_a_bad_file_hides_no_other(project):
    project.write("photos/a/0.png", "no image")
    project.write("photos/a/1.png", encoded(noise(8, 8)))
    page = shown(project.spec({"type": "image_folder", "path": "photos"}), count=2)
    assert len(pictures(page)) == 1 and page.count("cannot be shown") == 1
    project.write("a.tar", tarred({"0.png": encoded(noise(8, 8))}))
    assert len(pictures(shown(project.spec({"type": "webdataset", "path": "a.tar"})))) == 1


@pytest.mark.parametrize("steps", [0, None], ids=["as files", "decoded"])
def test_a_mask_has_a_legend_of_its_colours(project, steps):
    project.image("images/a.png", np.zeros((10, 10, 3), np.uint8))
    project.image("masks/a.png", np.repeat([[0] * 5 + [2] * 5], 10, 0).astype(np.uint8))
    source = {"type": "files", "path": "images", "beside": {"mask": "../masks/{stem}.png"}}
    train = {"target": "mask", "classes": ["sky", "road", "tree"]}
    page = shown(project.spec(source, "decode", {"decode": {"format": "mask", "field": "mask"}}, train=train), steps)
    legend = {name: list(bytes.fromhex(color)) for color, name in re.findall(r'fill="#(\w+)"/></svg>(\w+)', page)}
    _, tinted = pictures(page)
    assert list(legend) == ["sky", "tree"]
    assert np.abs(tinted[100, [50, 250]] - 0.6 * np.array(list(legend.values()))).max() < 6


def test_boxes_are_counted_by_class_without_their_padding(project):
    first = shown(CONFIGS / "coco.yaml", 0, 8)
    spec = project.write("pipe.yaml", f"extends: {CONFIGS / 'coco.yaml'}\n")
    spec.write_text(spec.read_text() + "transforms: [decode, resize: 64, categorize: classes, batch: 8]")
    counts = [re.findall(r"</svg>([^<]+: \d+)", page) for page in (first, shown(spec, count=8))]
    assert counts[0] == counts[1] and len(counts[0]) >= 8


def test_a_class_of_boxes_has_one_colour_on_every_page(project):
    pages = "".join(shown(CONFIGS / "coco.yaml", 0, skip=number) for number in range(4))
    colors, names = zip(*set(re.findall(r'fill="#(\w+)"/></svg>(\w+):', pages)), strict=True)
    assert len(colors) == len(set(colors)) == len(set(names)) == 3


@pytest.mark.parametrize(("rate", "seconds"), [(8000, 0.5), (48000, 45), (1000, 1)])
def test_a_sound_plays_at_its_pitch_for_at_most_ten_seconds(project, rate, seconds):
    project.sound("sounds/a/0.wav", 0.5 * np.sin(2 * np.pi * 200 * np.arange(rate * seconds) / rate), rate)
    spec = project.spec({"type": "audio_folder", "path": "sounds"}, {"decode": "audio"}, "spectrogram")
    for steps in range(3):
        samples, played_at = sound(page := shown(spec, steps))
        assert 3000 <= played_at <= 16000 and len(samples) / played_at == pytest.approx(min(seconds, 10), abs=0.01)
        assert np.abs(np.fft.rfft(samples)).argmax() * played_at / len(samples) == pytest.approx(200, abs=2)
        assert len(pictures(page)) == 1 and len(page) < 500_000


def test_the_report_plays_the_sound_that_was_mistaken(project):
    # The two test sounds are the same, so any model gets one of them wrong.
    tone = 0.5 * np.sin(np.arange(1600) / 4)
    for name in ("train/a/0", "train/b/0", "test/a/0", "test/b/0"):
        project.sound(f"{name}.wav", tone if name.startswith("test") else tone[::-1] * (0.1 if "/a/" in name else 0.2))
    source = {"type": "audio_folder", "path": {"train": "train", "test": "test"}}
    train = {"target": "label", "epochs": 1, "model": "linear"}
    project.spec(source, {"decode": {"format": "audio", "seconds": 0.2}}, "spectrogram", {"batch": 2}, train=train)
    project.pipe("run", "--output", "run")
    page = (project.root / "run/report.html").read_text("utf-8")
    samples, rate = sound(page)
    assert rate == 8000 and np.abs(samples - tone).max() < 1e-3 and len(pictures(page)) == 1


def test_a_clip_plays_its_frames(project):
    [file] = media(shown(CONFIGS / "video.yaml"), "image/webp")
    assert Image.open(file).n_frames == 4


def test_tokens_are_shown_as_their_text_and_padding_is_counted(project):
    page = shown(project.spec(inline(text=["tea for two", "two for tea"]), {"tokenize": {"length": 8}}))
    assert re.findall(r'<span class="\w+">([^<]*)', page) == [" tea", " for", " two", "5 of padding"]


@pytest.mark.parametrize("later", [[], [{"batch": 1}, "causal_lm"]])
def test_trained_tokens_are_marked_and_packed_pieces_numbered(project, later):
    texts = [{"tokens": [5, 6, 7], "loss_mask": [0, 1, 1]}, {"tokens": [8, 7], "loss_mask": [0, 1]}]
    project.write("t.jsonl", "\n".join(map(json.dumps, texts)))
    pack = {"pack": {"length": 8, "mode": "best_fit", "end_id": 7}}
    page = shown(project.spec({"type": "jsonl", "path": "t.jsonl"}, pack, *later))
    spans = ", ".join(f"{style} {text.strip()}" for style, text in re.findall(r'<span class="(\w+)">([^<]*)', page))
    assert spans == "label piece 1, faint 5, marked 6, marked 7, label piece 2, faint 8, marked 7, label 3 of padding"


def test_a_window_goes_on_with_its_future(project):
    window = {"window": {"size": 3, "target": "x", "horizon": 2}}
    page = shown(project.spec(inline(x=[0.0, 10.0, 20.0, 30.0, 40.0]), window))
    future, past = (re.findall(r"[ML]([\d.]+) ([\d.]+)", path) for path in re.findall(r' d="([^"]*)"', page))
    assert [float(x) for x, _ in past + future] == [0, 25, 50, 50, 75, 100]
    assert set(np.diff([float(y) for _, y in past + future[1:]])) == {-23}
    assert "0 to 40" in page and "x_next" not in page


def test_a_table_has_the_distributions_of_the_split_and_not_of_its_page(project):
    rows = "".join(f"{n % 4 if n % 10 else ''},{'ab'[n >= 300]}\n" for n in range(400))
    spec = project.spec({"type": "csv", "path": project.write("a.csv", "n,kind\n" + rows).name})
    page = shown(spec)
    assert "in 400 records, 40 missing" in text_of(page) and "a 75% b 25%" in text_of(page)
    assert re.findall(r'width=".85" height="([\d.]+)"', page) == ["0.8", "1.0", "0.8", "1.0"]


def test_the_largest_numbers_have_a_histogram(project):
    rows = "".join(f'{{"x": {it}}}\n' for it in (-1.7e308, 1.7e308, 0.5, 1.5))
    page = shown(project.spec({"type": "jsonl", "path": project.write("a.jsonl", rows).name}))
    assert [it for it in re.findall(r'width=".85" height="([\d.]+)"', page) if float(it)] == ["0.5", "1.0", "0.5"]


def test_neither_data_nor_a_plugin_can_add_markup_or_make_a_card_large(project, monkeypatch):
    class Careless(Preview):
        def shows(self, name, field):
            return name == HOSTILE

        def looks(self, name, record, sample):
            markup, large = Markup(record[name].decode()), Image.new("RGB", (2000, 1000))
            yield Picture(large, legend={markup: (1, 2, 3)}, note=markup)
            yield Text([(markup, markup)] * 100_000, note=markup)
            yield Line(np.arange(10**6), note=markup)
            yield Sound(np.ones(10**6), 8000)

    spec = project.spec(inline(**{HOSTILE: [HOSTILE] * 2, "long": [HOSTILE * 2000] * 2}))
    as_table = shown(spec)
    monkeypatch.setitem(registered_previews.by_name, "careless", Careless())
    as_card = shown(spec)
    assert "<audio" in as_card and "cannot be shown" not in as_card
    for page in (as_table, as_card):
        assert not {"script", "style"} & tags_and_attributes(page) and HOSTILE in text_of(page) and len(page) < 300_000
