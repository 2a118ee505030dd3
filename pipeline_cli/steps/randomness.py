"""Randomness as a pure function of the seed, the step, the epoch and the record's position.

The function is splitmix64, which gives the same bits for a record in any block, on any thread or machine.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pipeline_cli.io.store.fingerprints import digest

GAMMA = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
# The same in NumPy's type, which takes longer to make than a small block takes to hash.
_GAMMA = np.uint64(GAMMA)
_ROUNDS = [(np.uint64(shift), np.uint64(factor)) for shift, factor in ROUNDS]
_KEYS_IN_CACHE = 2**15
# The mask and the shift that give the halves of a 64-bit number.
_LOW = np.uint64(2**32 - 1)
_HALF = np.uint64(32)


def salt(seed: int, purpose: str) -> int:
    return int(digest(seed, purpose)[:15], 16)


def salts(seed: int, purpose: str, count: int) -> np.ndarray:
    """One for each number that a step draws for a record."""
    return np.array([salt(seed, f"{purpose}/{number}") for number in range(count)], np.uint64)


def hashed(keys: np.ndarray, salted: int | np.ndarray) -> np.ndarray:
    bits = keys.astype(np.uint64) * _GAMMA + np.asarray(salted, np.uint64)
    for shift, factor in _ROUNDS:
        bits ^= bits >> shift
        bits *= factor
    return bits


def sorted_by_hash(keys: np.ndarray, salted: int, *, in_place: bool = False) -> np.ndarray:
    """`keys[argsort(hashed(keys))]`. Sorting the hashes and undoing them is several times faster."""
    bits = keys.view(np.uint64) if in_place else np.empty(len(keys), np.uint64)
    parts = [slice(start, start + _KEYS_IN_CACHE) for start in range(0, len(keys), _KEYS_IN_CACHE)]
    for part in parts:
        bits[part] = hashed(keys[part], salted)
    bits.sort()
    for part in parts:
        _unhash(bits[part], salted)
    return bits.view(np.int64)


def _unhash(bits: np.ndarray, salted: int) -> None:
    for shift, factor in reversed(ROUNDS):
        bits *= np.uint64(pow(factor, -1, 2**64))
        bits ^= bits >> np.uint64(shift)
        bits ^= bits >> np.uint64(2 * shift)
    bits -= np.uint64(salted)
    bits *= np.uint64(pow(GAMMA, -1, 2**64))


def random_bits(keys: np.ndarray, salted: np.ndarray) -> np.ndarray:
    """For each key, a number of 53 bits for each salt."""
    return (hashed(keys[:, None], salted) >> np.uint64(11)).view(np.int64)


def drawing_arrays(seed: int, purpose: str, count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives a row of `count` numbers in [0, 1) for each key."""
    salted = salts(seed, purpose, count)
    return lambda keys: random_bits(keys, salted) * 2.0**-53


def drawing(seed: int, purpose: str, count: int) -> Callable[[np.ndarray], list[list[float]]]:
    """Gives a list of `count` numbers in [0, 1) for each key. Lists are faster than arrays to use one by one."""
    draw = drawing_arrays(seed, purpose, count)
    return lambda keys: draw(keys).tolist() if count else [[]] * len(keys)


def beta_quantiles(alpha: float) -> Callable[[np.ndarray], np.ndarray]:
    """Turns draws from [0, 1) into draws from Beta(alpha, alpha). NumPy's own may change between its versions."""
    # The lower half, on a grid that is even in x ** power, where the density has no pole.
    power = min(alpha, 1)
    grid = np.linspace(0, 0.5**power, 4097)
    middles = ((grid[1:] + grid[:-1]) / 2) ** (1 / power)
    below = np.cumsum([0, *(middles ** (alpha - power) * (1 - middles) ** (alpha - 1))])

    def quantiles(draws: np.ndarray) -> np.ndarray:
        lower = np.interp(2 * np.minimum(draws, 1 - draws) * below[-1], below, grid) ** (1 / power)
        return np.where(draws < 0.5, lower, 1 - lower)

    return quantiles


def philox(key: int, stream: int, start: int, count: int) -> np.ndarray:
    """Some 32-bit numbers of Philox 4x32-10, which is the generator behind tf.data's shuffle."""
    counters = np.arange(start // 4, (start + count + 3) // 4, dtype=np.uint64)
    a, b = counters & _LOW, counters >> _HALF
    c, d = (np.full_like(counters, half) for half in (stream % 2**32, stream >> 32))
    for turn in range(10):
        low, high = (key + turn * 0x9E3779B9) % 2**32, ((key >> 32) + turn * 0xBB67AE85) % 2**32
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = (second >> _HALF) ^ b ^ np.uint64(low), (first >> _HALF) ^ d ^ np.uint64(high)
        b, d = second & _LOW, first & _LOW
    return np.stack([a, b, c, d], 1).ravel()[start % 4 :][:count].view(np.int64)
