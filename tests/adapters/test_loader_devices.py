"""A loader's batches in each framework, on a JAX mesh, and on a stand-in for CUDA."""

import contextlib
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
from harness import inline, numbers

ON_A_MESH = """
import jax, pipeline_cli, pytest

def loader(*overrides, spec=jax.P("data", None), **options):
    sharding = jax.NamedSharding(jax.make_mesh((2, 2), ("data", "model")), spec)
    return pipeline_cli.load(overrides=overrides).loader(framework="jax", device=sharding, **options)

batches = list(loader("transforms.batch=4", "source.fields.x=[0, 1, 2, 3, 4, 5]"))
assert [batch["x"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5]]
assert [shard.data.shape for shard in batches[0]["x"].addressable_shards] == [(2,)] * 4
assert [batch["x"].tolist() for batch in loader(spec=jax.P())] == [[0, 1, 2, 3], [4]]
batch, mask = list(loader(pad=True))[-1]
assert (batch["x"].tolist(), mask.tolist()) == ([4] * 4, [True, False, False, False])
assert mask.sharding.spec[0] == "data"
with pytest.raises(pipeline_cli.PipeError, match="the last batch, of 1, does not divide"):
    loader()
with pytest.raises(pipeline_cli.PipeError, match="a batch of 3 does not divide"):
    loader("transforms.batch=3", pad=True)
"""


def test_a_mesh_gets_batches_that_it_divides_and_others_are_refused_at_once(project):
    project.spec(numbers(5), {"batch": 4})
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", ON_A_MESH], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_framework_gets_channels_first(project, framework):
    photos, steps = project.photos(), ["decode", {"resize": [5, 7]}]
    expected = [batch["image"].transpose(0, 3, 1, 2) for batch in project.load(photos, *steps, {"batch": 4}).loader()]
    loader = project.load(photos, *steps, "channels_first", {"batch": 4}).loader(framework=framework)
    images = [batch["image"] for batch in loader]
    assert [image.shape for image in images] == [(4, 3, 5, 7), (2, 3, 5, 7)]
    assert all(image.is_contiguous() if framework == "torch" else image.devices() for image in images)
    np.testing.assert_equal(list(map(np.asarray, images)), expected)


class Cuda(threading.local):
    """Stands in for torch.cuda. Each thread starts on GPU 0, and a call opens a context on the thread's current GPU."""

    current = 0

    def __init__(self, contexts):
        self.contexts = contexts

    def device_count(self):
        return 2

    def current_device(self):
        return self.current

    def set_device(self, device):
        self.current = getattr(device, "index", device)
        self.use()

    def use(self, result=None):
        self.contexts.add(self.current)
        return result

    def Stream(self, index):
        self.contexts.add(index)
        device = types.SimpleNamespace(index=index)
        return types.SimpleNamespace(device=device, record_event=object, wait_event=lambda event: None)

    def current_stream(self, device):
        return self.Stream(device.index)

    @contextlib.contextmanager
    def stream(self, stream):
        """PyTorch's also goes back to the earlier stream, and so to its GPU."""
        before = self.current
        self.set_device(stream.device)
        yield
        self.set_device(before)


def test_a_rank_touches_only_the_gpu_that_it_chose_after_making_its_loader(project, monkeypatch):
    import torch

    contexts = set()
    monkeypatch.setattr(torch, "cuda", cuda := Cuda(contexts))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: cuda.use(tensor))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **_: contexts.add(device.index) or tensor)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    loader = project.load(inline(x=[1, 2, 3]), {"batch": 2}).loader(framework="torch", device="cuda")
    cuda.set_device(1)
    assert [batch["x"].tolist() for batch in loader] == [[1, 2], [3]] and contexts == {1}
