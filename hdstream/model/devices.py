"""Which device ranks a batch, and the CPU's way of doing it."""

import logging
import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from hdstream.errors import ConfigError
from hdstream.model.compiled import Hashes
from hdstream.model.encoder import encode, to_utf8
from hdstream.model.prototypes import Ranking
from hdstream.model.state import State

if TYPE_CHECKING:
    from hdstream.model.gpu import Gpu

DeviceName = Literal["auto", "cpu", "cuda"]

_TEXTS_PER_CHUNK = 1024  # so that the hypervectors are still in the cache when they are scored
_MIN_TEXTS_FOR_GPU = 2048  # below this, the copies and the launch outweigh the CPU's whole work
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # Linux, WSL

log = logging.getLogger(__name__)


class Device:
    def __init__(self, name: DeviceName) -> None:
        if name not in get_args(DeviceName):
            raise ConfigError(f"the device is {name!r}, expected 'auto', 'cpu' or 'cuda'")
        self.name = name
        self._gpu = _open_gpu() if name == "cuda" else None
        # Importing torch takes seconds and hundreds of megabytes, so `auto` waits for a driver and a large batch.
        self._may_have_gpu = name == "auto" and any(map(os.path.exists, _DRIVER_FILES))

    def rank(self, state: State, texts: Sequence[str], keep_scores: bool) -> tuple[Hashes, Ranking]:
        large = len(texts) >= _MIN_TEXTS_FOR_GPU
        if large and self._may_have_gpu:
            self._may_have_gpu = False
            try:
                self._gpu = _open_gpu()
            except ConfigError as reason:
                log.info("Classifying on the CPU: %s", reason)
        if self._gpu and (large or self.name == "cuda") and texts and len(state.candidates) > 1:
            try:
                return self._gpu.rank(state, texts, keep_scores)
            except (RuntimeError, OSError) as error:  # out of memory, a lost device, or no compiler for Triton
                log.warning("The GPU failed, so the CPU takes over: %s", error)
                self._gpu = None
        return _rank_on_cpu(state, texts, keep_scores)


def _open_gpu() -> "Gpu":
    if not (find_spec("torch") and find_spec("triton")):
        raise ConfigError("the device 'cuda' needs torch and Triton; install hdstream with its `gpu` extra")
    from hdstream.model.gpu import Gpu

    return Gpu()


def _rank_on_cpu(state: State, texts: Sequence[str], keep_scores: bool) -> tuple[Hashes, Ranking]:
    if len(texts) <= _TEXTS_PER_CHUNK:
        vectors = encode(to_utf8(texts))
        return vectors.keys, state.prototypes.rank(vectors, state.candidates, keep_scores)
    starts = range(0, len(texts), _TEXTS_PER_CHUNK)
    keys, rankings = zip(
        *(_rank_on_cpu(state, texts[start : start + _TEXTS_PER_CHUNK], keep_scores) for start in starts), strict=True
    )
    return np.concatenate(keys), Ranking(*map(np.concatenate, zip(*rankings, strict=True)))
