"""Binds and bundles the same n-grams as the block code does, in a dense algebra: MAP, BSC, HRR or FHRR.

An atom's vector is a window into one long random sequence, starting at the atom's code, and the permutation ρ moves
the window by a fixed distance. So nothing is stored or generated for an atom.

MAP multiplies signs. BSC is MAP under x → 1 - 2x, with a majority taken after bundling. FHRR multiplies unit phasors.
HRR is held as its spectrum, where Gaussian vectors stay Gaussian, circular convolution is a product of complex numbers
and cosines are unchanged; ρ there moves frequencies, so unlike a shift in time it does not commute with binding.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from hdstream.jit import Bytes, Codes, Floats, Integers, kernel, step
from hdstream.model.encoding.ngrams import ATOMS, INDEX_BITS, MAX_ENERGY, TOKEN_COUNT, NGrams
from hdstream.model.kernels.random import GAUSSIAN_DEVIATION, gaussian_integers, random_bytes
from hdstream.model.kernels.simd import DOT_LANES, dense_length, dot
from hdstream.model.settings import MAX_DENSE_DIMENSION, MAX_WORD_NGRAM, Algebra

Starts = NDArray[np.int32]
_Entries = NDArray[np.int8]

_PERIOD = 2 << INDEX_BITS
_PERMUTATION_DISTANCE = 800_011
_AMPLITUDES = np.rint(4 * np.sqrt(np.arange(MAX_ENERGY + 1)))  # indexed by energy; whole, so MAP sums integers
# CIRCLE holds the cosines and the sines of 256 steps around the unit circle, times 127.
# No value is near a tie, so any machine's cosine rounds to the same table.
CIRCLE = np.rint(127 * np.cos((np.arange(256) - np.array([[0], [64]])) * np.pi / 128)).astype(np.int8)

_TILE = 1024


class Codebook(NamedTuple):
    """The long random sequence of one algebra, into which every atom's vector is a window."""

    planes: NDArray[np.int8]  # the real parts, and for a complex algebra the imaginary ones
    unit: float  # scales an entry to a mean magnitude of 1


@cache
def codebook(algebra: Algebra) -> Codebook:
    length = _PERIOD + MAX_DENSE_DIMENSION
    if algebra == "fhrr":
        return Codebook(np.ascontiguousarray(CIRCLE[:, random_bytes(1, length)]), 1 / 127)
    if algebra == "hrr":
        return Codebook(gaussian_integers(2, 2 * length).reshape(2, length), 1 / (GAUSSIAN_DEVIATION * 1.4142))
    return Codebook((random_bytes(3, length) & 2).astype(np.int8).reshape(1, length) - 1, 1.0)


def entry_count(algebra: Algebra, dimension: int) -> int:
    """Returns the number of entries that a vector has in each plane. HRR's real dimensions pair up in its spectrum."""
    return dimension // 2 if algebra == "hrr" else dimension


def vector_length(algebra: Algebra, dimension: int) -> int:
    """Returns how many real numbers hold a dense vector, with padding. It is 0 for the sparse block code."""
    if algebra == "block":
        return 0
    return dense_length(entry_count(algebra, dimension) * (2 if algebra in ("hrr", "fhrr") else 1))


def windows(algebra: Algebra, ngrams: NGrams) -> tuple[Starts, Floats]:
    """Returns, for each component, where its atoms' windows start (padded with -1) and the factor of their product."""
    return _windows(ngrams.energies, ngrams.details, codebook(algebra).unit)


def bundle(algebra: Algebra, dimension: int, ngrams: NGrams, chosen: Integers, length: float, vectors: Floats) -> None:
    """Writes the chosen texts' hypervectors, at that length unless it is 0, to the first columns of `vectors`."""
    entries, padded = entry_count(algebra, dimension), vector_length(algebra, dimension)
    parts = ngrams.offsets, ngrams.energies, ngrams.details, chosen
    _bundle(*parts, *codebook(algebra), entries, padded, algebra == "bsc", length, vectors)


@kernel
def _windows(energies: Bytes, details: Codes, unit: float) -> tuple[Starts, Floats]:
    starts, scales = np.empty((len(energies), MAX_WORD_NGRAM), np.int32), np.empty(len(energies), np.float32)
    for component in range(len(energies)):
        atoms = max(int(details[component, TOKEN_COUNT]), 1)
        scales[component] = _AMPLITUDES[energies[component]]
        for atom in range(MAX_WORD_NGRAM):
            permuted = int(details[component, ATOMS + atom]) + (atoms - 1 - atom) * _PERMUTATION_DISTANCE
            starts[component, atom] = permuted % _PERIOD if atom < atoms else -1
            scales[component] *= float32(unit if atom < atoms else 1)
    return starts, scales


@step
def _add_signs(
    signs: _Entries, starts: Starts, amplitude: np.int16, product: _Entries, sums: NDArray[np.int16]
) -> None:
    """Binds one component's windows of signs, and adds the result to `sums`. `product` is scratch space."""
    bound = signs[starts[0] :]
    for start in starts[1:]:
        if start >= 0:
            factor = signs[start:]
            for place in range(len(sums)):
                product[place] = bound[place] * factor[place]
            bound = product
    for place in range(len(sums)):
        sums[place] += amplitude * bound[place]


@step
def _add_complex(
    planes: _Entries, starts: Starts, first: int, scale: float32, product: Floats, real: Floats, imaginary: Floats
) -> None:
    """Binds one component's complex windows, from entry `first` on, and adds the result to `real` and `imaginary`."""
    across, up = planes[0][starts[0] + first :], planes[1][starts[0] + first :]
    if starts[1] < 0:
        for place in range(len(real)):
            real[place] += scale * float32(across[place])
            imaginary[place] += scale * float32(up[place])
        return
    bound_real, bound_imaginary = product[0], product[1]
    for place in range(len(real)):
        bound_real[place], bound_imaginary[place] = scale * float32(across[place]), scale * float32(up[place])
    for start in starts[1:]:
        across, up = planes[0][start + first :], planes[1][start + first :]
        for place in range(len(real) if start >= 0 else 0):
            a, b, c, d = bound_real[place], bound_imaginary[place], float32(across[place]), float32(up[place])
            bound_real[place], bound_imaginary[place] = a * c - b * d, a * d + b * c
    for place in range(len(real)):
        real[place] += bound_real[place]
        imaginary[place] += bound_imaginary[place]


@kernel
def _bundle(
    offsets: Integers,
    energies: Bytes,
    details: Codes,
    chosen: Integers,
    planes: _Entries,
    unit: float,
    entries: int,
    padded: int,
    takes_majority: bool,
    length: float,
    vectors: Floats,
) -> None:
    sums, signs = np.empty(entries, np.int16), np.empty(entries, np.int8)
    product, lanes = np.empty((2, _TILE), np.float32), np.empty(DOT_LANES, np.float32)
    for row in range(len(chosen)):
        start, end = offsets[chosen[row]], offsets[chosen[row] + 1]
        starts, scales = _windows(energies[start:end], details[start:end], unit)
        vector = vectors[row][:padded]
        for place in range(padded):
            vector[place] = 0
        if len(planes) == 1:
            for place in range(entries):
                sums[place] = 0
            for component in range(len(scales)):
                _add_signs(planes[0], starts[component], np.int16(scales[component]), signs, sums)
            for place in range(entries):
                vector[place] = sums[place]
            for place in range(entries if takes_majority and len(scales) else 0):
                vector[place] = 1 if 2 * sums[place] + planes[0, place] > 0 else -1  # a fixed random sign breaks ties
        else:
            for first in range(0, entries, _TILE):  # so that the sums stay in the nearest cache
                last = min(first + _TILE, entries)
                real, imaginary = vector[first:last], vector[entries + first : entries + last]
                for component in range(len(scales)):
                    _add_complex(planes, starts[component], first, scales[component], product, real, imaginary)
        scale = float32(length) / np.sqrt(max(dot(vector, vector, lanes), float32(1e-9)))
        for place in range(padded if length else 0):
            vector[place] *= scale
