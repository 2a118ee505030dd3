import numpy as np
from harness import noise
from PIL import Image

from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import closest_copies, look_of


def picture(seed, size=(120, 90)):
    return Image.fromarray(noise(6, 8, seed=seed)).resize(size, Image.Resampling.BICUBIC)


def test_audit_names_a_resized_copy_only_across_splits(project):
    for seed in range(4):
        project.image(f"train/a/{seed}.png", picture(seed))
    project.image("train/a/again.jpg", picture(3, (60, 45)))
    project.image("test/a/small.jpg", picture(1, (60, 60)), quality=60)
    project.image("test/a/same.png", picture(2))
    project.image("test/a/other.png", picture(9))
    for split, level in (("train", 0), ("test", 1)):
        project.image(f"{split}/a/blank.png", np.full((40, 40, 3), level, np.uint8))
    project.spec({"type": "image_folder", "path": {"train": "train", "test": "test"}}, "decode")
    problems = project.json("audit", status=1)["problems"]
    assert [(it["code"], it["file"]) for it in problems] == [
        ("split-leak", "test/a/same.png"),
        ("near-duplicate", "test/a/small.jpg"),
    ]
    assert "train/a/1.png in train" in problems[1]["message"]


def test_copies_are_found_among_thousands_of_alike_images():
    base = noise(6, 8, 1, seed=10**6)[..., 0] // 2
    images = [Image.fromarray(base + noise(6, 8, 1, seed)[..., 0] // 2).resize((64, 48)) for seed in range(3000)]
    sought = [*(image.resize((40, 30)) for image in images[:200]), *images[2800:]]
    looks = ([look_of(np.asarray(image)) for image in side] for side in (sought, images[:2800]))
    assert closest_copies(*looks) == [(number, number) for number in range(200)]
