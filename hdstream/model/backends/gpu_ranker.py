"""Sends batches to the GPU for ranking where a check has shown that to be right, and to the CPU otherwise."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hdstream.errors import ConfigError
from hdstream.jit import Codes, Hashes
from hdstream.model.backends import placement
from hdstream.model.backends.cpu import rank_on_cpu
from hdstream.model.backends.gpu_check import TEXTS_TO_COMPARE, GpuCheck
from hdstream.model.backends.placement import Placement, Work, on_cpu
from hdstream.model.backends.samples import sample_of_state
from hdstream.model.encoding.embeddings import Embeddings
from hdstream.model.learning.prototypes import Prototypes, Ranking
from hdstream.model.learning.state import State

if TYPE_CHECKING:
    from hdstream.model.backends.gpu import Gpu

_BATCH_SIZES = (2, 8, 32, 128, 512, 2048, 8192)
_TEXTS_TO_COMPARE_INTERPRETED = 2  # Triton's interpreter can take seconds over one text
_SCORE_TOLERANCE = 0.005  # as a share of the largest score
# A check imports torch, which takes seconds. So an unprepared device first ranks this many texts in batches.
_SPARSE_TEXTS_BEFORE_CHECK, _DENSE_TEXTS_BEFORE_CHECK = 2048, 32
_LIKE_COLUMNS_RATIO, _LIKE_ROWS_RATIO = 2, 8
_RESULTS_KEPT = 16

log = logging.getLogger(__name__)


class _Shape(NamedTuple):
    """What decides which kernels a stage runs, and how much work they have."""

    kind: tuple[object, ...]
    columns: int
    rows: int

    @classmethod
    def of(cls, state: State, prototypes: Prototypes) -> "_Shape":
        layout, settings = prototypes.layout, state.settings
        hypervector = layout.algebra, layout.dimension, layout.dense_columns, bool(layout.sparse_length)
        ngrams = settings.word_ngrams, settings.char_ngrams, settings.stemmer, bool(settings.stop_words)
        embedding_size = state.embedding_size if layout.embedding_length else 0
        return cls((hypervector, ngrams, embedding_size), len(prototypes.cells.scales), prototypes.row_count)

    def is_like(self, other: "_Shape") -> bool:
        return (
            self.kind == other.kind
            and max(self.columns, other.columns) <= _LIKE_COLUMNS_RATIO * min(self.columns, other.columns)
            and max(self.rows, other.rows) <= _LIKE_ROWS_RATIO * min(self.rows, other.rows)
        )


class GpuRanker:
    """The GPU's part in ranking: the GPU once it is opened, and the result of its check for each shape of model.

    Any thread may call any method, provided that no thread changes the state that it passes. `_checking` is held to
    open the GPU and to check it, and a thread that ranks uses the CPU instead of waiting for it. `_results` is replaced
    whole under `_recording`, and is read without a lock. `_ranked` has no lock, since a lost count only delays a check.
    """

    def __init__(self, always: bool) -> None:
        """With `always`, a GPU that agrees gets every batch, and a machine without one raises `ConfigError`."""
        self._always = always
        self._gpu: Gpu | None = None
        self._why_closed: str | None = None  # why the GPU could not be opened
        self._results: tuple[tuple[_Shape, Placement], ...] = ()  # the newest first
        self._checking, self._recording = threading.Lock(), threading.Lock()
        self._checks_at_once = always
        self._ranked: Counter[bool] = Counter()  # texts so far, keyed by whether the stage has a dense part
        if always:
            self._open()

    def prepare(self, state: State) -> None:
        """Checks the GPU on each stage. One that cannot be ranked yet is checked with its first batch."""
        with self._checking:
            self._checks_at_once = True
            if self._open() and len(state.candidates) > 1:
                for stage in state.stages:
                    self._check(state, stage.prototypes)

    def placement(self, state: State, prototypes: Prototypes) -> Placement:
        result = self._result(_Shape.of(state, prototypes))
        return result or on_cpu(work_of(prototypes), self._why_closed or placement.UNCHECKED)

    def rank(
        self, state: State, prototypes: Prototypes, texts: Sequence[str], embeddings: Embeddings, keep_scores: bool
    ) -> tuple[Hashes, Ranking]:
        """Returns the texts' keys and their ranking. It needs at least one text."""
        batch = state, prototypes, texts, embeddings, keep_scores
        if self._why_closed or len(state.candidates) < 2:
            return rank_on_cpu(*batch)
        shape = _Shape.of(state, prototypes)
        result = self._result(shape) or self._check_if_due(state, prototypes, len(texts))
        if not (self._gpu and result and result.sends_to_gpu(len(texts))):
            return rank_on_cpu(*batch)
        try:
            return self._gpu.rank(*batch)
        except Exception as error:  # drivers, compilers and their wrappers raise every kind
            failure = error.with_traceback(None)  # the traceback would hold on to the GPU's memory
        ranked = rank_on_cpu(*batch)  # if this raises too, the batch is at fault, and the GPU stays in use
        self._record(shape, on_cpu(result.work, placement.report_failure(result.work, failure, texts)))
        self._gpu.forget(prototypes)
        return ranked

    def _check_if_due(self, state: State, prototypes: Prototypes, texts: int) -> Placement | None:
        is_dense = bool(prototypes.layout.dense_columns)
        self._ranked[is_dense] += texts
        enough = _DENSE_TEXTS_BEFORE_CHECK if is_dense else _SPARSE_TEXTS_BEFORE_CHECK
        if not ((self._checks_at_once or self._ranked[is_dense] >= enough) and self._checking.acquire(blocking=False)):
            return None
        try:
            if not self._result(_Shape.of(state, prototypes)):  # another thread may have just finished this check
                if self._open():
                    self._check(state, prototypes)
                log.info("Device: %s", self.placement(state, prototypes))
            return self.placement(state, prototypes)
        finally:
            self._checking.release()

    def _check(self, state: State, prototypes: Prototypes) -> None:
        """Compares the devices' results, and times them unless a like model has been timed."""
        gpu, shape = self._gpu, _Shape.of(state, prototypes)
        assert gpu
        check = GpuCheck(
            work_of(prototypes),
            lambda batch: rank_on_cpu(state, prototypes, *batch, True),
            lambda batch: gpu.rank(state, prototypes, *batch, True),
            partial(_rankings_agree, state.candidates),
        )
        earlier = self._result(shape)
        timed = earlier if earlier and earlier.why in (placement.FASTER, placement.SLOWER) else None
        compared = _TEXTS_TO_COMPARE_INTERPRETED if gpu.is_interpreted else TEXTS_TO_COMPARE
        result = check.run(sample_of_state(state), () if self._always or timed else _BATCH_SIZES, compared)
        if timed and result.device == "cuda":
            result = timed
        else:
            self._record(shape, result)
        if result.device == "cpu":
            gpu.forget(prototypes)

    def _result(self, shape: _Shape) -> Placement | None:
        return next((result for checked, result in self._results if checked.is_like(shape)), None)

    def _record(self, shape: _Shape, result: Placement) -> None:
        with self._recording:
            self._results = ((shape, result), *self._results[: _RESULTS_KEPT - 1])

    def _open(self) -> bool:
        """Opens the GPU unless it is open, and returns whether it is."""
        if self._gpu:
            return True
        why = placement.NO_EXTRA
        try:
            if not (find_spec("torch") and find_spec("triton")):
                raise ConfigError(
                    "the device 'cuda' needs the `gpu` extra: pip install \".[gpu]\" in the hdstream folder"
                )
            why = placement.NO_GPU
            from hdstream.model.backends.gpu import Gpu

            self._gpu, self._why_closed = Gpu(), None
        except ConfigError:
            if self._always:
                raise
            self._why_closed = why
        except Exception as error:  # a broken install can raise anything while it is imported
            self._why_closed = placement.report_failure("its start", error)
        return self._gpu is not None


def work_of(prototypes: Prototypes) -> Work:
    return "meaning" if prototypes.layout.embedding_length else "ngrams"


def _rankings_agree(candidates: Codes, cpu: tuple[Hashes, Ranking], gpu: tuple[Hashes, Ranking]) -> bool:
    """Returns whether the two differ by rounding alone, which may swap classes whose scores are tied."""
    (keys, expected), (found_keys, found) = cpu, gpu
    tolerance = _SCORE_TOLERANCE * np.abs(expected.scores[:, candidates]).max() + 1e-6
    pairs = (
        (found.scores[:, candidates], expected.scores[:, candidates]),
        (found.leading, expected.leading),
        (expected.scores[np.arange(len(keys)), found.best], expected.leading[:, 0]),
    )
    return np.array_equal(keys, found_keys) and all((np.abs(left - right) <= tolerance).all() for left, right in pairs)
