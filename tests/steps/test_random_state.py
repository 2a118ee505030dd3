"""A user's random function: the way that the docs show is reproducible, and the usual other ways get a warning."""

import re
import sys
import time
import types

import numpy as np
import pytest
from harness import ROOT, numbers


class Compose:
    """Keeps its generator as Albumentations does, and lets other threads run before it draws."""

    def __init__(self, transforms):
        self.random_generator = np.random.default_rng()

    def set_random_seed(self, seed):
        self.random_generator = np.random.default_rng(seed)

    def __call__(self, image):
        time.sleep(0.01)
        return {"image": self.random_generator.integers(0, 256, image.shape, np.uint8)}


def test_the_way_in_the_docs_gives_the_same_on_any_number_of_threads(project, monkeypatch, caplog):
    library = types.ModuleType("albumentations")
    vars(library).update(Compose=Compose, HorizontalFlip=object, RandomBrightnessContrast=object, GaussNoise=object)
    monkeypatch.setitem(sys.modules, "albumentations", library)
    page = (ROOT / "docs/loops.md").read_text(encoding="utf-8")
    project.write("augment.py", re.search(r"```python\n(# augment.py.*?)```", page, re.DOTALL)[1])
    step = {"function": "augment:augment", "numpy": True, "random": True, "inputs": "image"}
    step["outputs"] = {"image": {"dtype": "uint8", "shape": [4, 4, 3]}}
    pipeline = project.load(project.photos(24, (4, 4)), "decode", {"map": step})

    def images(threads, epoch):
        monkeypatch.setenv("PIPE_THREADS", threads)
        return [record["image"].tobytes() for record in pipeline.loader(epoch=epoch)]

    first = images("1", 0)
    assert images("6", 0) == first and len({*first, *images("6", 1)}) == 48
    assert "random state" not in caplog.text


@pytest.mark.parametrize(
    ("name", "body", "named"),
    [
        ("legacy", "return np.random.rand()", "np.random.rand"),
        ("standard", "return random.random()", "random.random"),
        ("kept", "return rng.random()", "rng"),
        ("held", "return transform.rng.random()", "transform"),
        ("seeded", "return np.random.default_rng(seed).random()", None),
        ("locked", "with lock: np.random.seed(seed); return np.random.rand()", None),
    ],
)
def test_a_generator_that_threads_share_is_named_once(project, caplog, name, body, named):
    project.write(
        "draws.py",
        f"""import random, threading, types
import numpy as np
rng, lock = np.random.default_rng(0), threading.Lock()
transform = types.SimpleNamespace(rng=rng)
def {name}(seed):
    {body}
""",
    )
    step = {"function": f"draws:{name}", "numpy": True, "random": True, "inputs": [], "outputs": {"y": "float64"}}
    pipeline = project.load(numbers(2), {"map": step})
    assert len([*pipeline.loader(), *pipeline.loader()]) == 4
    assert re.findall(r"uses (\S+), whose random state", caplog.text) == ([named] if named else [])
