"""Sounds, against the samples that were written, and spectrograms against tf.signal."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import tensorflow as tf
from harness import FEW_WHISTLES, WHISTLES, check, inline, read_csv, tarred

import pipeline_cli
from pipeline_cli.io.locations.contents import Part

FILES = {"type": "files", "path": "sounds"}


def tone(rate=8000, seconds=0.5, hertz=440, level=0.5):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def decode(**options):
    return {"decode": {"format": "audio", **options}}


def values(project, source, *steps, field="audio", **rest):
    return [record[field] for record in project.load(source, *steps, **rest).loader()]


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "error"),
    [
        ("a.wav", 16000, 1, "PCM_16", 1e-4),
        ("a.wav", 16000, 2, "PCM_16", 1e-4),
        ("a.wav", 8000, 1, "PCM_U8", 0.01),
        ("a.wav", 44100, 6, "PCM_24", 1e-4),
        ("a.wav", 48000, 1, "PCM_32", 1e-4),
        ("a.wav", 22050, 1, "DOUBLE", 1e-4),
        ("a.wav", 8000, 1, "ULAW", 0.01),
        ("a.flac", 96000, 2, None, 1e-4),
        ("a.ogg", 32000, 1, None, 0.02),
        ("a.mp3", 44100, 2, None, 0.02),
    ],
)
def test_every_format_gives_the_tone(project, name, rate, channels, subtype, error):
    path = project.sound(f"sounds/{name}", np.tile(tone(rate)[:, None], channels), rate, subtype=subtype)
    path.rename(path.with_name("named wrongly.raw"))
    [padded], [cut] = (values(project, FILES, decode(sample_rate=16000, seconds=it)) for it in (1, 0.25))
    assert padded.dtype == np.float32 and (padded.shape, cut.shape) == ((16000,), (4000,)) and not padded[8000:].any()
    assert np.abs(padded[:8000] - tone(16000)).mean() < error
    np.testing.assert_allclose(cut, padded[:4000], atol=1e-4)


def test_channels_are_averaged_and_lengths_may_vary(project):
    project.sound("sounds/a.wav", np.stack([tone(), np.zeros(4000)], 1))
    project.sound("sounds/b.wav", tone(seconds=0.1))
    [batch] = check(project.load(FILES, decode(), "spectrogram", {"batch": 2}))
    np.testing.assert_allclose(batch["audio"], [tone() / 2, np.pad(tone(seconds=0.1), (0, 3200))], atol=1e-4)
    assert batch["spectrogram"][1, -1] == pytest.approx(np.log(1e-6))


def test_opposed_channels_do_not_cancel(project):
    project.sound("sounds/a.wav", np.stack([tone(), -tone()], 1))
    project.sound("sounds/b.wav", np.stack([tone(level=0.3) + 0.4, 0.4 - tone()], 1))
    project.sound("sounds/c.wav", np.stack([tone(), tone(hertz=700)], 1))
    unrelated = (tone() + tone(hertz=700)) / 2
    np.testing.assert_allclose(values(project, FILES, decode()), [tone(), tone(level=0.4), unrelated], atol=1e-4)
    assert project.json("audit")["problems"] == []
    assert np.abs(values(project, FILES, decode(downmix="mean"))[0]).max() < 1e-4


def variable_rate_mp3(samples):
    """The file, and the same without its first frame, which holds the Xing header."""
    soundfile.write(file := io.BytesIO(), samples, 44100, format="MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    content = file.getvalue()
    return content, content[content.index(content[:2], 200) :]


@pytest.mark.parametrize("is_noise_first", [True, False], ids=["guessed short", "guessed long"])
def test_an_mp3_with_no_length_header_is_read_to_its_end(project, is_noise_first):
    noise, quiet = np.random.default_rng(0).normal(0, 0.15, 44100), np.zeros(44100)
    samples = np.concatenate([noise, quiet, quiet, tone(44100, 1)] if is_noise_first else [quiet, noise, noise, noise])
    whole, bare = variable_rate_mp3(samples)
    project.write("sounds/a.mp3", bare)
    project.write("a.tar", tarred({"a.mp3": b"ID3\3\0\0\0\0\1\0" + bytes(128) + bare}))
    [found] = values(project, FILES, decode())
    # With no header, nothing tells a decoder to leave out the encoder's delay.
    np.testing.assert_allclose(found[1105:][: len(samples)], soundfile.read(io.BytesIO(whole))[0], atol=1e-4)
    source = inline(path=["sounds/a.mp3", "a.tar/a.mp3"], start=[3.5, 3.1])
    parts = values(project, source, decode(seconds=0.25, offset="start"))
    np.testing.assert_allclose(parts, [found[154_350:][:11025], found[136_710:][:11025]], atol=1e-4)
    project.spec(FILES, decode(seconds=2))
    sounds = project.json("audit")["sounds"]
    assert (sounds["longest"], sounds["cut"]) == (pytest.approx(4, abs=0.06), 1)


@pytest.mark.parametrize("kind", ["mp3", "ogg"])
def test_files_joined_end_to_end_are_read_whole(project, kind):
    first, second = (project.sound(f"a.{kind}", tone(44100, 1, it), 44100).read_bytes() for it in (300, 900))
    project.write(f"sounds/a.{kind}", first + second)
    [found] = values(project, FILES, decode())
    assert len(found) / 44100 == pytest.approx(2, abs=0.12)
    assert np.abs(np.fft.rfft(found[-44100:])).argmax() == 900


def test_mixed_rates_need_a_sample_rate_even_past_those_looked_at(project):
    for number in range(130):
        project.sound(f"sounds/{number}.wav", tone(seconds=0.01), 16000 if number == 1 else 8000)
    with pytest.raises(pipeline_cli.PipeError, match=r"sounds/1.wav.*16,000 Hz.*sample_rate"):
        values(project, FILES, decode(seconds=0.01))
    assert "sample_rate" in project.fault({"type": "files", "path": "sounds/?.wav"}, decode()).hint
    assert [it["rate"] for it in project.json("audit", status=1)["sounds"]["rates"]] == [8000, 16000]


def test_only_the_wanted_seconds_are_read(project, monkeypatch):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 8000 * 600)
    project.write("long.tar", tarred({"long.wav": project.sound("long.wav", samples).read_bytes()}))
    sizes, read = [], Part.read
    monkeypatch.setattr(Part, "read", lambda self, start, end: sizes.append(end - start) or read(self, start, end))
    for path in ("long.wav", "long.tar/long.wav"):
        found = values(project, inline(path=[path] * 2, start=[0.0, 300.5]), decode(seconds=1, offset="start"))
        np.testing.assert_allclose(found, [samples[:8000], samples[2_404_000:2_412_000]], atol=1e-4)
    assert 0 < sum(sizes) < len(samples) / 4
    with pytest.raises(pipeline_cli.PipeError, match="lasts 600 s"):
        values(project, inline(path=["long.wav"]), decode(offset=601))


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("a.ogg", None), ("a.flac", None), ("a.wav", "GSM610")])
def test_a_part_is_what_it_is_within_the_whole(project, name, subtype):
    # Bursts make an MP3 frame borrow from those before it.
    samples = tone(44100, 14) + np.random.default_rng(0).normal(0, 0.1, 44100 * 14) * (tone(44100, 14, hertz=3) > 0.25)
    whole, starts = soundfile.read(project.sound(name, samples, 44100, subtype=subtype))[0], [0.3, 2.1, 7.7, 13.5, 13.8]
    found = values(project, inline(path=[name] * 5, start=starts), decode(seconds=0.1, offset="start"))
    np.testing.assert_allclose(found, [whole[round(it * 44100) :][:4410] for it in starts], atol=1e-3)


@pytest.mark.parametrize("kind", ["wav", "aiff", "au", "flac", "ogg", "mp3"])
def test_half_a_file_is_no_sound(project, kind):
    content = project.sound(f"sounds/a.{kind}", np.random.default_rng(0).normal(0, 0.1, 80000)).read_bytes()
    project.write(f"sounds/a.{kind}", content[: len(content) // 2])
    with pytest.raises(pipeline_cli.PipeError, match=r"cut short|lost sync"):
        values(project, FILES, decode())


def test_bad_sounds_are_named_and_an_audit_finds_the_poor_ones(project):
    for name, samples in {
        "good": tone(),
        "full": tone(hertz=50, level=1),
        "clipped": tone(level=2).clip(-1, 1),
    }.items():
        project.sound(f"sounds/{name}.wav", samples)
    project.sound("sounds/silent.flac", np.zeros(12000))
    project.sound("sounds/none.wav", np.zeros(0))
    project.sound("sounds/nan.wav", tone() * np.nan, subtype="FLOAT")
    project.sound("sounds/huge.wav", tone() * 30000, subtype="FLOAT")
    for name in ("short.wav", "short.flac"):
        project.write(f"sounds/{name}", project.sound(f"sounds/{name}", tone(hertz=999)).read_bytes()[:900])
    project.write("sounds/empty.wav", "")
    project.write("sounds/page.mp3", "<html>" * 99)
    with pytest.raises(pipeline_cli.PipeError, match=r"empty.wav: the file is empty"):
        values(project, FILES, decode(seconds=1))
    assert len(values(project, FILES, decode(seconds=1), on_error="skip", max_errors=7)) == 4
    found = project.json("audit", status=1)
    bad = ("none.wav", "nan.wav", "huge.wav", "short.wav", "short.flac", "empty.wav", "page.mp3")
    assert {it["file"].removeprefix("sounds/"): it["code"] for it in found["problems"]} == {
        "silent.flac": "silent-sound",
        "clipped.wav": "clipped-sound",
        **dict.fromkeys(bad, "unreadable-file"),
    }
    assert [found["sounds"][key] for key in ("count", "shortest", "longest", "cut")] == [4, 0.5, 1.5, 0.25]
    assert project.json("count")["splits"]["train"] | {"elements": 4} == {
        "records": 4, "elements": 4, "infinite": False, "exact": True,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("rate", "seconds", "options"),
    [(16000, 1, {}), (8000, 9, {"mels": 13, "min_hz": 100, "max_hz": 3000}), (44100, 1, {"mels": 128, "window": 0.05})],
)
def test_spectrograms_are_those_of_tf_signal(project, rate, seconds, options):
    project.sound("sounds/a.wav", tone(rate, seconds) + np.random.default_rng(0).normal(0, 0.05, rate * seconds), rate)
    [record] = project.records(FILES, decode(seconds=seconds), {"spectrogram": options})
    power = np.abs(tf.signal.stft(record["audio"], round(options.get("window", 0.025) * rate), rate // 100)) ** 2
    edges = options.get("min_hz", 0), options.get("max_hz", rate / 2)
    bands = tf.signal.linear_to_mel_weight_matrix(options.get("mels", 40), power.shape[1], rate, *edges).numpy()
    np.testing.assert_allclose(record["spectrogram"], np.log(power @ bands + 1e-6)[..., None], atol=0.02)


def test_a_sound_shorter_than_a_frame_gives_one(project):
    project.sound("sounds/a.wav", [0.5] * 9)
    assert values(project, FILES, decode(), "spectrogram", field="spectrogram")[0].shape == (1, 40, 1)


def test_what_the_augmentations_do(project):
    project.sound("sounds/a.wav", tone(level=0.1) + 0.2, subtype="FLOAT")

    def changed(*steps, field="audio"):
        return np.array(values(project, FILES, decode(), *steps, {"repeat": 40}, field=field))

    plain = changed()[0]
    gains = 20 * np.log10(changed({"random_gain": 6}) / plain)
    assert np.ptp(gains, axis=1).max() < 1e-4 and -6 <= gains.min() < -4 and 4 < gains.max() <= 6
    noise = changed({"random_noise": [20, 20]}) - plain
    assert 10 * np.log10(np.mean(plain**2) / np.mean(noise**2, 1)) == pytest.approx(20, abs=0.5)
    assert len(np.unique(noise[:, 0])) == 40
    moves = [int((it[:2000] == 0).sum() - (it[2000:] == 0).sum()) for it in changed({"random_shift": 0.1})]
    assert -800 <= min(moves) < -400 and 400 < max(moves) <= 800
    for move, shifted in zip(moves, changed({"random_shift": 0.1}), strict=True):
        np.testing.assert_array_equal(shifted[shifted != 0], np.roll(plain, move)[shifted != 0])

    unmasked = changed("spectrogram", field="spectrogram")[0]
    is_masked = (changed("spectrogram", {"random_mask": 1}, field="spectrogram") != unmasked)[..., 0]
    assert (is_masked.all(2).sum(1).max(), is_masked.all(1).sum(1).max()) == (4, 6)
    before, after = (
        changed(*it, field="spectrogram") for it in (["random_gain", "spectrogram"], ["spectrogram", "random_gain"])
    )
    np.testing.assert_allclose(before, after, atol=0.02)


def test_class_folders_from_init_to_predictions(project):
    shutil.copytree(WHISTLES["path"], "whistles")
    project.write("whistles/level/notes.txt", "taken outdoors")
    project.pipe("init", "whistles")
    project.pipe("inspect", "--plot", "grid.png")
    assert (project.root / "grid.png").stat().st_size > 10_000
    smaller = ["--set", "transforms=[decode: audio, shuffle, batch: 8]", "--set", "train.epochs=10"]
    assert project.json("run", "--output", "run", *smaller)["validation"]["accuracy"] > 0.9
    assert "decode + spectrogram" in project.pipe("cache").stdout
    times = np.arange(13000) / 44100
    project.sound(
        "new/up.flac",
        0.4 * np.sin(2 * np.pi * (1800 * times + 1500 * times**2)) + np.random.default_rng(0).normal(0, 0.05, 13000),
        44100,
    )
    project.write("new/cover.jpg", "")
    project.pipe("predict", "run", "new", "--output", "said.csv")
    assert [(row["path"], row["prediction"]) for row in read_csv("said.csv")] == [("new/up.flac", "rising")]
    # The padding that a longer sound brings changes nothing.
    project.sound("new/very long.wav", tone(seconds=3))
    beside = pipeline_cli.load_run("run").predict("new").probability[0]
    assert beside == pytest.approx(float(read_csv("said.csv")[0]["probability"]), abs=1e-5)


def test_init_finds_sounds_that_a_table_names_or_holds(project):
    names = [project.sound(f"audio/{number}.wav", tone(hertz=300 + number)).name for number in range(4)]
    pd.DataFrame({"file": names, "label": list("abab")}).to_csv("clips.csv", index=False)
    content = io.BytesIO()
    soundfile.write(content, tone(), 8000, format="FLAC")
    pd.DataFrame({"sound": [content.getvalue()] * 4, "label": list("abab")}).to_parquet("clips.parquet")
    for data in ("clips.csv", "clips.parquet"):
        project.pipe("init", data, "--output", f"{data}.yaml")
        assert project.json("inspect", f"{data}.yaml")["schema"]["spectrogram"]["shape"] == [None, 48, 40, 1]


def test_init_labels_a_flat_folder_and_finds_the_starts_of_segments(project):
    for number in range(10):
        project.sound(f"flat/{['dog', 'cat'][number % 2]}_{number}.wav", tone(seconds=2))
    project.pipe("init", "flat")
    assert pipeline_cli.load().classes() == ["cat", "dog"]
    project.write("parts.csv", "file,start,end,label\nflat/dog_0.wav,0,0.5,a\nflat/dog_0.wav,1,1.5,b\n")
    project.pipe("init", "parts.csv", "--output", "parts.yaml")
    assert "offset: start, sample_rate: 8000, seconds: 0.5" in (project.root / "parts.yaml").read_text()


def test_sounds_and_steps_that_do_not_fit(project):
    assert "decode: audio" in project.fault(FEW_WHISTLES, {"spectrogram": {"field": "path"}}).hint
    assert "4000 Hz" in project.fault(FEW_WHISTLES, decode(), {"spectrogram": {"max_hz": 8000}}).message
    assert "format: audio" in project.fault(FEW_WHISTLES, {"decode": {"seconds": 1}}).hint
