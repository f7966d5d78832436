"""Ranks batches and runs the embedder, each on the device that a check has chosen for it."""

import logging
import os
import sys
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, get_args

import numpy as np

from hdstream.errors import ConfigError
from hdstream.jit import Hashes
from hdstream.model.backends.cpu import rank_on_cpu
from hdstream.model.backends.gpu_ranker import GpuRanker, work_of
from hdstream.model.backends.placement import CPU_CHOSEN, NO_GPU, UNCHECKED, DeviceName, Placement, on_cpu
from hdstream.model.backends.samples import sample_of_state
from hdstream.model.encoding.embedder_spec import EmbedderSpec
from hdstream.model.encoding.embeddings import Embeddings
from hdstream.model.encoding.hypervector import NO_EMBEDDINGS
from hdstream.model.learning.prototypes import Ranking
from hdstream.model.learning.state import OnProgress, State
from hdstream.model.settings import Settings

if TYPE_CHECKING:
    from hdstream.model.backends.embedder import Embedder

__all__ = ["Device", "DeviceName", "Placement", "gpu_memory_bytes"]

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # Linux, WSL

log = logging.getLogger(__name__)


class Device:
    """The CPU and, where one is allowed and passes its check, a GPU; with the embedders that are loaded on them.

    Any thread may call any method. `_loading` is held to load an embedder. `_embedders` is replaced whole, and is read
    without a lock. It holds two, so that the model in use keeps its embedder while the next model is prepared.
    """

    def __init__(self, name: DeviceName, embedder_copy: str | None = None) -> None:
        """`embedder_copy` is where to load a pinned embedder from, instead of its own source."""
        if name not in get_args(DeviceName):
            raise ConfigError(f"the device is {name!r}, expected 'auto', 'cpu' or 'cuda'")
        self.name, self._embedder_copy = name, embedder_copy
        # Importing torch takes seconds and hundreds of megabytes, so `auto` looks for a driver first.
        may_have_gpu = name == "cuda" or (name == "auto" and any(map(os.path.exists, _DRIVER_FILES)))
        self._ranker = GpuRanker(always=name == "cuda") if may_have_gpu else None
        self._fewest_for_gpu = 1 if name == "cuda" else 2  # under `auto`, a single text pays nothing for the choice
        self._embedders: tuple[tuple[EmbedderSpec, Embedder], ...] = ()
        self._last_used: Embedder | None = None
        self._loading = threading.Lock()

    def prepare(self, state: State) -> None:
        """Loads the state's embedder, checks the GPU on the state, and logs which device does what.

        The state need not be in use, but must not change during the call. Other threads may go on classifying. A GPU
        that failed earlier is tried again. Only the embedder raises, as `embedder` does.
        """
        if state.embedder_spec:
            self.embedder(state.embedder_spec).prepare(sample_of_state(state))
        if self._ranker:
            self._ranker.prepare(state)
        log.info("Device: %s", "; ".join(map(str, self.placements(state))))

    def placements(self, state: State) -> list[Placement]:
        """Returns where each of the state's kinds of work runs now, in the order in which a text meets them.

        It loads nothing and takes no lock, so it may be called while another thread teaches the state.
        """
        why = CPU_CHOSEN if self.name == "cpu" else NO_GPU
        placements = [
            self._ranker.placement(state, prototypes) if self._ranker else on_cpu(work_of(prototypes), why)
            for prototypes in (stage.prototypes for stage in state.stages)
        ]
        if state.embedder_spec:
            embedder = self._loaded(state.embedder_spec)
            unloaded = on_cpu("embedder", UNCHECKED if self._ranker else why)
            placements.insert(-1, embedder.placement if embedder else unloaded)
        return placements

    def rank(
        self, state: State, stage: int, texts: Sequence[str], keep_scores: bool, embeddings: Embeddings = NO_EMBEDDINGS
    ) -> tuple[Hashes, Ranking]:
        """Returns the texts' keys, and their classes as one stage of the cascade ranks them."""
        prototypes = state.stages[stage].prototypes
        if self._ranker and len(texts) >= self._fewest_for_gpu:
            return self._ranker.rank(state, prototypes, texts, embeddings, keep_scores)
        return rank_on_cpu(state, prototypes, texts, embeddings, keep_scores)

    def pin_embedder(self, settings: Settings) -> EmbedderSpec | None:
        """Loads the embedder that the settings name, if any, and returns what a model file records of it."""
        if settings.embedder is None:
            return None
        with self._loading:
            embedder = self._load(settings.embedder, settings.embedder_prompt, None)
            spec = embedder.spec()
            self._keep(spec, embedder)
        return spec

    def embedder(self, spec: EmbedderSpec) -> "Embedder":
        """Returns the pinned embedder, or raises `ConfigError` if it cannot be loaded or is another one."""
        if embedder := self._loaded(spec):
            return embedder
        with self._loading:
            if not (embedder := self._loaded(spec)):
                embedder = self._load(self._embedder_copy or spec.source, spec.prompt, spec)
                self._keep(spec, embedder)
            return embedder

    def embed(
        self, spec: EmbedderSpec | None, texts: Sequence[str], on_progress: OnProgress | None = None
    ) -> Embeddings:
        """Returns a row of quantised embedding for each text. Without an embedder, the rows are empty."""
        if spec is None or not texts:
            return np.empty((len(texts), spec.size if spec else 0), np.int8)
        self._last_used = embedder = self.embedder(spec)
        return embedder.embed(texts, spec, on_progress)

    def _loaded(self, spec: EmbedderSpec) -> "Embedder | None":
        return next((embedder for known, embedder in self._embedders if known is spec or known == spec), None)

    def _keep(self, spec: EmbedderSpec, embedder: "Embedder") -> None:
        in_use = [each for each in self._embedders if each[1] is self._last_used] or self._embedders[:1]
        self._embedders = ((spec, embedder), *in_use)

    def _load(self, source: str, prompt: str | None, pin: EmbedderSpec | None) -> "Embedder":
        if not find_spec("sentence_transformers"):
            raise ConfigError(
                'an embedder needs the `embedder` extra: pip install ".[embedder]" in the hdstream folder'
            )
        from hdstream.model.backends.embedder import Embedder

        return Embedder(source, prompt, self.name, pin)


def gpu_memory_bytes() -> int:
    """Returns the GPU memory that torch holds, or 0 if it holds none or cannot tell. It never imports torch."""
    torch = sys.modules.get("torch")
    try:
        return int(torch.cuda.memory_reserved()) if torch and torch.cuda.is_initialized() else 0
    except Exception:  # the GPU is lost, or another thread is still importing torch
        return 0
