"""Clips in the steps for images, and in the commands."""

import numpy as np
import pytest
from harness import GEOMETRY, ROOT, read_csv
from PIL import Image
from video_kit import FOLDER, clip, decoded, pictures, video

MOVES = ROOT / "sample_data/moves"
TONES = ["random_color", {"random_color": {"hue": 0.2}}, "rand_augment", {"random_erase": 1}, "channels_first"]
TONES += ["random_blur", {"random_grayscale": {"chance": 0.5}}, {"random_affine": {"chance": 0.5}}]
STANDARDIZED = {"rescale": {"mean": [0.4, 0.5, 0.6], "std": 0.2}}


def arrays(pipeline, field):
    return np.stack([record[field] for record in pipeline.loader("train")])


@pytest.fixture
def videos(project):
    """Four videos of three frames, and for each of those frames a folder with it as an image."""
    for number in range(4):
        content = video(list(pictures(12))[3 * number :][:3])
        project.write(f"clips/{'ab'[number // 2]}/{number}.mp4", content)
        for place, frame in enumerate(decoded(content)):
            project.image(f"frame{place}/{'ab'[number // 2]}/{number}.png", frame)


@pytest.mark.parametrize(
    "steps",
    [
        *([step] for step in (*GEOMETRY, *TONES)),
        [{"resize": 24}, {"random_resized_crop": 16}, "random_flip", "random_color", STANDARDIZED, "channels_first"],
        ["channels_first", "channels_last", {"random_crop": 9}],
        *(
            [
                {"resize": 16},
                {"categorize": {"fields": "label", "one_hot": True}},
                {"batch": 4},
                {name: {"targets": "label"}},
            ]
            for name in ("mixup", "cutmix")
        ),
    ],
    ids=str,
)
def test_each_frame_becomes_what_that_image_would(project, videos, steps):
    found = arrays(project.load(FOLDER, clip(3), *steps), "video")
    for place in range(3):
        images = project.load({"type": "image_folder", "path": f"frame{place}"}, "decode", *steps)
        np.testing.assert_array_equal(found.take(place, -4), arrays(images, "image"))


def test_the_schema_holds_and_optimising_changes_nothing(project):
    steps = [{"random_resized_crop": 16}, "random_flip", "rescale", "channels_first", "shuffle", {"batch": 12}]
    batches = project.records({"type": "video_folder", "path": str(MOVES)}, clip(3, 2), *steps)
    assert [batch["video"].shape for batch in batches] == [(12, 3, 3, 16, 16)] * 2


def test_a_mask_follows_all_frames(project):
    frame = next(pictures(1))
    project.write("clips/1.mp4", video([frame] * 2, codec="libx264rgb", options={"qp": "0"}, pix_fmt="rgb24"))
    project.image("masks/1.png", frame[..., 0] // 4)
    source = {"type": "files", "path": "clips", "beside": {"mask": "../masks/{stem}.png"}}
    mask = {"decode": {"format": "mask", "field": "mask"}}
    (record,) = project.load(source, clip(2), mask, {"random_crop": 9}, {"random_flip": "both"}).loader("train")
    assert (record["video"][..., 0] // 4 == record["mask"].reshape(9, 9)).all()


def test_mistakes_are_found_before_a_run(project, videos):
    project.spec(FOLDER, clip(), {"resize": 16}, {"center_crop": 20}, "random_flip")
    assert project.codes() == ["shape-mismatch"]
    project.write("clips/a/turned.mp4", video(3, setup=lambda stream: stream.set_display_rotation(90)))
    project.spec(FOLDER, clip(), {"batch": 2})
    assert "turned.mp4 is 48 x 32" in project.refusal("validate")


def test_a_plot_shows_the_first_frame_and_the_last(project):
    greys = np.linspace(20, 230, 8).astype(np.uint8)
    project.write("clips/a/1.mp4", video(np.broadcast_to(greys[:, None, None, None], (8, 32, 32, 3)).copy()))
    project.spec(FOLDER, clip(8), "rescale", "channels_first")
    project.pipe("inspect", "--plot", "plot.png")
    plot = np.asarray(Image.open("plot.png"))
    np.testing.assert_allclose([plot[50, 50, 0], plot[130, 130, 0]], [20, 230], atol=4)


def test_what_init_writes_learns_which_way_a_shape_moves(project):
    project.pipe("init", MOVES)
    assert "format: video, frames: 8" in (project.root / "pipe.yaml").read_text()
    project.pipe("run", "--output", "run", "--set", "train.epochs=25", "--set", "train.early_stopping=null")
    project.pipe("predict", "run", MOVES, "--output", "found.csv")
    is_right = [f"/{row['prediction']}/" in row["path"] for row in read_csv("found.csv")]
    assert len(is_right) == 24
    assert np.mean(is_right) > 0.9


def test_a_network_for_images_gives_a_clip_the_mean_of_its_frames():
    import keras

    from pipeline_cli.core.fields import Field
    from pipeline_cli.modalities.image.networks.backbone import ImageBackbone
    from pipeline_cli.modalities.video.kinds import Video

    given = keras.Input((None, None, 3))
    network = keras.Model(given, keras.layers.Conv2D(5, 3, activation="relu")(given))
    backbone, field = (
        ImageBackbone(network, None, np.full(3, 0.01), np.zeros(3)),
        Field("uint8", (3, 32, 48, 3), Video()),
    )
    given, clips = keras.Input(field.shape, dtype="uint8"), np.stack(list(pictures(6))).reshape(2, 3, 32, 48, 3)
    encoder = backbone.frozen(keras.Model(given, backbone.features(given, field)), field)
    expected = [np.mean(network(frames * 0.01), (0, 1, 2)) for frames in clips]
    np.testing.assert_allclose(encoder.encode(clips), expected, atol=1e-4)
