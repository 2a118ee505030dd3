"""The generator that configs/python.yaml names."""

import numpy as np


def draw(count, seed=0):
    """Noisy waves of two shapes. The seed makes every process, and every run, see the same ones."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        wave = np.sin(np.linspace(0, 4 * np.pi, 32) + rng.uniform(0, 0.5))
        shape = rng.choice(["sine", "square"])
        volts = (np.sign(wave) if shape == "square" else wave) + rng.normal(0, 0.1, 32)
        yield {"volts": volts.astype(np.float32), "shape": shape}
