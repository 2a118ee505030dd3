"""Trains with JAX on several processes: python jax_processes.py 0 2 & python jax_processes.py 1 2"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import pipeline_cli

parser = argparse.ArgumentParser()
parser.add_argument("process", type=int)
parser.add_argument("processes", type=int)
parser.add_argument("--coordinator", default="127.0.0.1:12355")
args = parser.parse_args()
# Under Slurm or on TPUs, this needs no arguments.
jax.distributed.initialize(
    args.coordinator,
    args.processes,
    args.process,
    coordinator_bind_address=args.coordinator,
    cluster_detection_method="deactivate",
)
mesh = jax.make_mesh((jax.device_count(),), ("data",))
jax.set_mesh(mesh)

# Each batch is a global array, of which this process reads its own rows. `pad` fills up the last, and gives a mask.
pipeline = pipeline_cli.load(Path(__file__).with_name("shapes.yaml"))
rows = jax.NamedSharding(mesh, jax.P("data"))
loader = pipeline.loader("train", supervised=True, framework="jax", device=rows, pad=True)


def loss_of(weights, images, target, mask):
    scores = jax.nn.log_softmax((images - 0.5).reshape(len(images), -1) @ weights)
    losses = -(scores * jax.nn.one_hot(target, 3)).sum(axis=1)
    return (losses * mask).sum() / mask.sum()


@jax.jit
def step(weights, images, target, mask):
    loss, gradient = jax.value_and_grad(loss_of)(weights, images, target, mask)
    return weights - 0.005 * gradient, loss


weights = jnp.zeros((3 * 32 * 32, 3))
for epoch in range(5):
    loader.set_epoch(epoch)
    for (features, target), mask in loader:
        weights, loss = step(weights, features["image"], target, mask)
    if jax.process_index() == 0:
        print(f"epoch {epoch}: loss {float(loss):.3f}")

if jax.process_index() == 0:
    np.save("jax_processes.npy", weights)
