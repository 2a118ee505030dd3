import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from harness import HOLD_OUT, PENGUINS, PIPE, REVIEWS, inline, weights

from pipeline_cli.adapters.tensorflow.devices import place
from pipeline_cli.compiler.spec.document import Runtime
from pipeline_cli.learning.learners.keras.fitting.epochs import Fitting

SPECIES = {"target": "species", "epochs": 2, "model": {"type": "mlp", "units": 8, "dropout": 0}}
PAIR = ["/device:CPU:0", "/device:CPU:1"]


def sgd(**options):
    return {"optimizer": {"name": "sgd", "learning_rate": 0.3, **options}}


def assert_alike(project, *changes, tolerance=1e-5):
    """Trains the spec as it is, and again with the changes."""
    plain = project.json("run", "--output", "plain")
    changed = project.json("run", "--output", "changed", *(part for it in changes for part in ("--set", it)))
    for one, other in zip(weights("plain"), weights("changed"), strict=True):
        assert np.isfinite(other).all()
        np.testing.assert_allclose(one, other, atol=tolerance)
    assert changed["history"][-1]["loss"] == pytest.approx(plain["history"][-1]["loss"], rel=100 * tolerance)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        pytest.param(343, sgd() | {"class_weight": "balanced"}, id="a device with no record"),
        pytest.param(101, sgd(clipnorm=0.05), id="clipping"),
        pytest.param(101, sgd(args={"gradient_accumulation_steps": 2, "use_ema": True}), id="accumulating"),
    ],
)
def test_two_devices_learn_what_one_does(project, size, options):
    project.spec(PENGUINS, {"batch": size}, train=SPECIES | options)
    assert_alike(project, "runtime.strategy=mirrored")


def test_two_devices_share_embeddings_and_penalties(project):
    layers = [
        {"Embedding": {"input_dim": 50, "output_dim": 4}},
        "GlobalAveragePooling1D",
        {"Dense": {"units": 4, "kernel_regularizer": "l2", "activity_regularizer": "l2"}},
    ]
    options = {"target": "verdict", "epochs": 1, "model": {"type": "layers", "layers": layers}}
    steps = [{"tokenize": {"field": "text", "length": 8, "vocabulary": 40}}, {"take": 45}, {"batch": 21}]
    project.spec(REVIEWS, *steps, train=options | sgd(args={"gradient_accumulation_steps": 2}))
    assert_alike(project, "runtime.strategy=mirrored")


def test_an_overflow_on_one_device_skips_the_step_on_both(project):
    # Scaled, the gradients of the large values exceed float16, and some batches give them to one device alone.
    source = inline(x=[1e-3, 1e-3, 50.0, -50.0] * 8, y=["a", "b"] * 16)
    options = SPECIES | sgd(learning_rate=1e-3) | {"target": "y", "unprepared": ["x"]}
    project.spec(source, {"batch": 4}, train=options, runtime={"precision": "mixed_float16"})
    assert_alike(project, "runtime.strategy=mirrored", tolerance=1e-3)


@pytest.mark.parametrize("strategy", ["single", "mirrored"])
def test_xla_learns_the_same(project, monkeypatch, strategy):
    compiled, function = [], tf.function
    monkeypatch.setattr(tf, "function", lambda *a, **k: compiled.append(k.get("jit_compile")) or function(*a, **k))
    project.spec(PENGUINS, {"batch": 101}, split=HOLD_OUT, train=SPECIES | sgd(), runtime={"strategy": strategy})
    assert_alike(project, "runtime.xla=true")
    assert any(compiled)


def test_xla_names_an_op_that_it_lacks(project):
    options = {"target": "label", "model": {"type": "layers", "layers": [{"RandomRotation": 0.1}, "Flatten"]}}
    project.spec(project.photos(2, (4, 4)), "decode", train=options, runtime={"xla": True})
    assert "uses the op ImageProjectiveTransform" in project.refusal("run")


def test_commands_leave_a_gpus_memory_free(project, monkeypatch):
    # TensorFlow reads this as it starts, which may be in a user's module.
    project.write(
        "steps.py", "import os\nprint('grows', os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])\nsame = lambda record: record\n"
    )
    project.spec(inline(x=[1]), {"map": {"function": "steps:same"}})
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    assert "grows true" in subprocess.run([*PIPE, "inspect", "--verbose"], capture_output=True, text=True).stdout


def test_a_program_that_imported_tensorflow_first_also_leaves_it_free(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    place(Runtime())
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_the_services_servers_hide_the_gpus(project, monkeypatch):
    shown = []

    def start(*_):
        assert shown == [([], "GPU")]
        raise KeyboardInterrupt

    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *it: shown.append(it))
    monkeypatch.setenv("PIPE_TRUSTED_NETWORK", "1")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("pipeline_cli.adapters.tensorflow.service.servers.start_dispatcher", start)
    project.pipe("service", "dispatcher", status=130)


def test_placement_on_logical_devices(project, monkeypatch):
    assert str(place(Runtime(), PAIR)) == "CPU:0, CPU:1"
    assert not place(Runtime(strategy="single"), PAIR).mirrored
    assert not place(Runtime(device="cpu"), PAIR).mirrored
    steps = ["decode", {"resize": 8}, "rescale"]
    project.spec(project.photos(), *steps, train={"target": "label", "epochs": 1}, runtime={"device": "gpu"})
    assert "no-gpu" in project.refusal("run")
    monkeypatch.setattr("pipeline_cli.adapters.tensorflow.devices.visible_gpus", lambda: PAIR[1:])
    seen, run = [], Fitting.run
    monkeypatch.setattr(Fitting, "run", lambda self: seen.append(self._variables[0].value.device) or run(self))
    project.pipe("run")
    assert seen[0].endswith("CPU:1")
    assert len(list(project.root.glob("runs/pipe-*/model.keras"))) == 1
