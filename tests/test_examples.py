"""Runs each training program in examples/, and holds its weights to those of a plain loop on one process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT

import pipeline_cli

EXAMPLES = ROOT / "examples"
EPOCHS = 5
# Lightning's second process runs this file too, so both die, as when a machine is lost.
KILLED_LIGHTNING = """import os, signal, sys
sys.path.insert(0, {folder!r})
import lightning_resume

def die(self, *_):
    if self.global_step == {step}:
        self.trainer.strategy.barrier()
        os.kill(os.getpid(), signal.SIGKILL)

lightning_resume.Classifier.on_train_batch_start = die
lightning_resume.main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_together(*commands, status=0):
    """Each command's output. Whatever they have started is ended with them."""
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "MASTER_ADDR": "127.0.0.1"}
    environment = os.environ | loopback | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    processes = [subprocess.Popen([sys.executable, *map(str, it)], env=environment, **options) for it in commands]
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert [process.returncode for process in processes] == [status] * len(processes), "\n".join(outputs)
    return outputs


def whole_batches():
    loader = pipeline_cli.load(EXAMPLES / "shapes.yaml").loader(supervised=True)
    batches = [(features["image"], target) for _ in range(EPOCHS) for features, target in loader]
    assert [len(target) for _, target in batches[-2:]] == [32, 23]
    return batches


def check_torch_weights(file):
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 16, 5, 2), nn.GELU(), nn.Flatten(), nn.Linear(16 * 14 * 14, 3))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    for images, target in whole_batches():
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(torch.from_numpy(images)), torch.from_numpy(target)).backward()
        optimizer.step()
    torch.testing.assert_close(torch.load(file), network.state_dict(), rtol=0, atol=1e-5)


def test_ddp_on_two_processes(project):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    [output] = run_together([*torchrun, f"--master-port={free_port()}", EXAMPLES / "torch_ddp.py"])
    assert "rank 1 of 2, by torch.distributed" in output
    check_torch_weights("torch_ddp.pt")


@pytest.mark.slow
def test_lightning_killed_on_two_processes_and_resumed_on_one(project):
    # An epoch has 9 steps, so the last checkpoint, of step 12, is within the second.
    killed = project.write("killed.py", KILLED_LIGHTNING.format(folder=str(EXAMPLES), step=14))
    [output] = run_together([killed, "--devices", 2], status=-signal.SIGKILL)
    assert "rank 0 of 2" in output and "rank 1 of 2" in output
    [output] = run_together([EXAMPLES / "lightning_resume.py"])
    assert "Restored all states" in output
    check_torch_weights("lightning_resume.pt")


def test_jax_on_two_processes(project):
    coordinator = f"--coordinator=127.0.0.1:{free_port()}"
    run_together(*([EXAMPLES / "jax_processes.py", process, 2, coordinator] for process in range(2)))
    weights = np.zeros((3 * 32 * 32, 3))
    for images, target in whole_batches():
        inputs = images.reshape(len(images), -1) - 0.5
        odds = np.exp(inputs @ weights)
        weights -= 0.005 * inputs.T @ (odds / odds.sum(1, keepdims=True) - np.eye(3)[target]) / len(target)
    assert np.load("jax_processes.npy") == pytest.approx(weights, abs=1e-6)
