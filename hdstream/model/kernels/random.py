"""Generates random numbers that are the same in every release. NumPy's generators do not promise that."""

import numpy as np
from numpy.typing import NDArray

from hdstream.jit import Hashes

GAUSSIAN_DEVIATION = 29.56  # the standard deviation of what `gaussian_integers` returns


def random_numbers(first: int, count: int) -> Hashes:
    """Returns `count` numbers of the SplitMix64 sequence from seed 0, starting at number `first`."""
    values: Hashes = np.arange(first + 1, first + count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def random_bytes(stream: int, count: int) -> NDArray[np.uint8]:
    """Returns the first `count` bytes of a stream. Each stream is a separate stretch of the one sequence."""
    return random_numbers(stream << 48, (count + 7) // 8).astype("<u8").view(np.uint8)[:count]


def gaussian_integers(stream: int, count: int) -> NDArray[np.int8]:
    """Returns random integers around 0. Each is a scaled sum of four bytes: Gaussian enough, with no logarithm."""
    sums = random_bytes(stream, 4 * count).reshape(4, count).sum(axis=0, dtype=np.int16)
    integers: NDArray[np.int8] = ((sums - 508) // 5).astype(np.int8)
    return integers
