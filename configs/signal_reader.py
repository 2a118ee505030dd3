import numpy as np


def read(path: str, gain: float) -> np.ndarray:
    with open(path) as file:
        _header, samples = file.read().splitlines()
    return np.array(samples.split("|"), np.float32) * gain
