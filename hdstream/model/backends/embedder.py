"""Computes sentence embeddings with any sentence-transformers model, on the CPU or on a GPU that passed its check."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from hdstream.errors import ConfigError
from hdstream.jit import Floats
from hdstream.model.backends import placement
from hdstream.model.backends.embedder_loading import load, usual_prompt
from hdstream.model.backends.embedder_runs import Runner, TextTokenizer, Tokens, cpu_precision
from hdstream.model.backends.fingerprint import fingerprints
from hdstream.model.backends.gpu_check import GpuCheck
from hdstream.model.backends.placement import DeviceName, Placement, on_cpu
from hdstream.model.backends.samples import GIBBERISH, PROBES, Sample, sample_of_texts
from hdstream.model.encoding.embedder_spec import EmbedderSpec
from hdstream.model.encoding.embeddings import COMPONENT_DEVIATION, MAX_EMBEDDING_SIZE, Embeddings
from hdstream.model.learning.state import OnProgress

_TEXTS_PER_TOKENIZING = 2048
_BATCH_SIZES = (1, 4, 16, 64, 256, 1024)
_MIN_AGREEING_COSINE = 0.998
_MANY_OVERFLOWS = 8  # a GPU that spoils this many texts, and most of their batch, only adds to the CPU's work
_MAX_CENTRE_SHIFT = 0.02  # as a share of the spread; another precision moves the centre less, and another pooling more

log = logging.getLogger(__name__)


class Embedder:
    """A loaded sentence-transformers model. The CPU always holds it, and a GPU gets a copy.

    Any thread may call any method. The model runs on the calling thread, and one thread of the embedder's own tokenizes
    the next texts for all callers. No runner ever changes, so a GPU that fails under one thread disturbs no other.
    `_placed` is replaced whole. `_checking` is held to check the GPU, and a thread that embeds uses the CPU instead of
    waiting for it.
    """

    def __init__(self, source: str, prompt: str | None, device: DeviceName, pin: EmbedderSpec | None = None) -> None:
        """Loads the model from a folder or a hub name. A `prompt` of None takes its own.

        Raises `ConfigError` if it cannot be loaded, or is not the one that `pin` records.
        """
        model, self._source, self._revision = load(source, pin)
        self._prompt = usual_prompt(model, self._source) if prompt is None else prompt
        known = fingerprints(model)
        own = next(known)
        self.fingerprint = own.sha256
        matched = own
        if pin and own.sha256 != pin.fingerprint:
            matched = next((each for each in known if each.sha256 == pin.fingerprint), own)
            if matched is own:
                raise _stranger(source, pin, f"fingerprint {own.sha256[:12]}, expected {pin.fingerprint[:12]}")

        self._tokenize = TextTokenizer(model, self._prompt)
        self._ahead = ThreadPoolExecutor(1, "hdstream-tokenize")
        self._checking, self._sizes = threading.Lock(), () if device == "cuda" else _BATCH_SIZES
        why = placement.CPU_CHOSEN if device == "cpu" else _why_no_gpu()
        self._may_use_gpu = why is None
        self._placed: tuple[Placement, Runner | None] = on_cpu("embedder", why or placement.UNCHECKED), None
        # The weights stay in float32 only if a GPU may need a copy of them.
        self._original = Runner(model, "cpu", torch.float32 if self._may_use_gpu else cpu_precision())
        is_fastest = self._original.precision == cpu_precision()
        self._cpu = self._original if is_fastest else self._original.copy_to("cpu", cpu_precision())

        if pin and not matched.covers_pooling and not self._pools_as(pin):
            raise _stranger(source, pin, "it has the same weights, but another pooling")

    @property
    def placement(self) -> Placement:
        return self._placed[0]

    def spec(self) -> EmbedderSpec:
        """Measures the embedder's space on the CPU, and returns what a model file records of it."""
        probes, nonsense = (self._on_cpu(texts) for texts in (PROBES, GIBBERISH))
        if probes.shape[1] > MAX_EMBEDDING_SIZE:
            raise ConfigError(f"{self._source} has {probes.shape[1]:,} dimensions; the limit is {MAX_EMBEDDING_SIZE:,}")
        centre = probes.mean(axis=0)
        spread = float(np.sqrt(((probes - centre) ** 2).sum() / (len(probes) - 1)))
        gibberish = nonsense.mean(axis=0) - centre
        if not (spread > 0 and np.isfinite(gibberish).all()):
            raise ConfigError(f"{self._source} gives NaN or one embedding for all texts, even in float32; use another")
        vectors = centre.tolist(), spread, (gibberish / np.linalg.norm(gibberish)).tolist()
        return EmbedderSpec(self._source, self._revision, self.fingerprint, self._prompt, len(centre), *vectors)

    def prepare(self, sample: Sample) -> None:
        """Checks the GPU on a sample, if there is one that may be used."""
        if self._may_use_gpu:
            with self._checking:
                self._check(sample)

    def embed(self, texts: Sequence[str], spec: EmbedderSpec, on_progress: OnProgress | None = None) -> Embeddings:
        """Returns the embeddings of one or more texts, centred and scaled as `spec` says, and quantised to bytes."""
        centred = self.unit_vectors(texts, on_progress) - np.array(spec.centre, np.float32)
        if (lost := ~np.isfinite(centred).all(axis=1)).any():
            # An error would let one record stop every worker that reads it. The model abstains on gibberish.
            log.warning("The embedder gave NaN for %d texts even in float32, so they count as gibberish", lost.sum())
            centred[lost] = np.array(spec.gibberish, np.float32) * spec.spread
        scale = COMPONENT_DEVIATION * np.sqrt(spec.size) / spec.spread
        embeddings: Embeddings = np.rint(centred * np.float32(scale)).clip(-127, 127).astype(np.int8)
        return embeddings

    def unit_vectors(self, texts: Sequence[str], on_progress: OnProgress | None = None) -> Floats:
        """Returns the model's own embeddings, at length 1. A row is NaN only if the model gives that in float32."""
        parts = [texts[start : start + _TEXTS_PER_TOKENIZING] for start in range(0, len(texts), _TEXTS_PER_TOKENIZING)]
        vectors = []
        coming = self._ahead.submit(self._tokenize, parts[0])
        for number, part in enumerate(parts):
            tokens = coming.result()
            if number + 1 < len(parts):
                coming = self._ahead.submit(self._tokenize, parts[number + 1])
            if self.placement.why == placement.UNCHECKED:
                self._check_unless_busy(part)
            vectors.append(self._run(part, tokens))
            if on_progress:
                on_progress(number + 1, len(parts))
        return np.concatenate(vectors)

    def _run(self, texts: Sequence[str], tokens: Tokens) -> Floats:
        placed, gpu = self._placed
        if not (gpu and placed.sends_to_gpu(len(texts))):
            return self._mended(self._cpu, texts, self._cpu.unit_vectors(tokens))
        try:
            vectors = gpu.unit_vectors(tokens)
        except Exception as error:  # drivers and their wrappers raise every kind
            failure = error.with_traceback(None)  # the traceback would hold on to the GPU's memory
            vectors = self._on_cpu(texts)  # if this raises too, the batch is at fault, and the GPU stays in use
            self._leave_gpu(gpu, failure, tokens.texts)
            return vectors
        was_sound, vectors = _is_sound(vectors), self._mended(gpu, texts, vectors)
        if (_is_sound(vectors) & ~was_sound).sum() >= max(_MANY_OVERFLOWS, len(texts) / 2):
            self._leave_gpu(gpu, FloatingPointError("most embeddings of a batch overflowed"), ())
        return vectors

    def _leave_gpu(self, gpu: Runner, failure: Exception, texts: Sequence[str]) -> None:
        if self._placed[1] is gpu:  # another thread may have met the failure first
            self._placed = on_cpu("embedder", placement.report_failure("embedder", failure, texts)), None

    def _on_cpu(self, texts: Sequence[str]) -> Floats:
        return self._mended(self._cpu, texts, self._cpu.unit_vectors(self._tokenize(texts)))

    def _mended(self, runner: Runner, texts: Sequence[str], vectors: Floats) -> Floats:
        """Returns a runner's vectors, with the rows that overflowed computed again in float32 on the CPU."""
        rows = np.flatnonzero(~_is_sound(vectors))
        if len(rows) and runner is not self._precise:
            vectors[rows] = self._precise.unit_vectors(self._tokenize([texts[row] for row in rows.tolist()]))
        return vectors

    @cached_property
    def _precise(self) -> Runner:
        is_precise = self._original.precision == torch.float32
        return self._original if is_precise else self._original.copy_to("cpu", torch.float32)

    def _check_unless_busy(self, texts: Sequence[str]) -> None:
        if self._checking.acquire(blocking=False):
            try:
                if self.placement.why == placement.UNCHECKED:
                    self._check(sample_of_texts(texts))
                    log.info("Device: %s", self.placement)
            finally:
                self._checking.release()

    def _check(self, sample: Sample) -> None:
        """Places the embedder in float16 or, if only that agrees, in float32. An earlier race is not run again."""
        earlier, gpu = self._placed
        if earlier.why == placement.SLOWER or (gpu and self._compare(gpu, sample, ()).device == "cuda"):
            return
        for precision in (torch.float16, torch.float32):
            try:
                gpu = self._original.copy_to("cuda", precision)
            except Exception as error:  # torch may report a GPU that it cannot use
                self._placed = on_cpu("embedder", placement.report_failure("embedder", error)), None
                return
            result = self._compare(gpu, sample, self._sizes)
            if result.why != placement.DISAGREES:
                break
        self._placed = result, gpu if result.device == "cuda" else None

    def _compare(self, gpu: Runner, sample: Sample, sizes: Sequence[int]) -> Placement:
        check = GpuCheck(
            "embedder",
            lambda batch: self._on_cpu(batch.texts),
            lambda batch: gpu.unit_vectors(self._tokenize(batch.texts)),
            _vectors_agree,
        )
        return check.run(sample, sizes)

    def _pools_as(self, pin: EmbedderSpec) -> bool:
        """Returns whether the model pools as it did when it was pinned. A commit on the hub fixes its pooling."""
        if self._revision and self._revision == pin.revision:
            return True
        centre = self._on_cpu(PROBES).mean(axis=0)
        return len(centre) == pin.size and bool(np.linalg.norm(centre - pin.centre) <= _MAX_CENTRE_SHIFT * pin.spread)


def _why_no_gpu() -> str | None:
    try:
        return None if torch.cuda.is_available() else placement.NO_GPU
    except Exception as error:
        return placement.report_failure("embedder", error)


def _is_sound(vectors: Floats) -> NDArray[np.bool_]:
    """Returns which rows have their length of 1. A length that overflows leaves zeros, and not NaN."""
    is_sound: NDArray[np.bool_] = np.abs(np.linalg.norm(vectors, axis=1) - 1) < 0.01
    return is_sound


def _vectors_agree(cpu: Floats, gpu: Floats) -> bool:
    return bool(((cpu * gpu).sum(axis=1)[_is_sound(cpu)] >= _MIN_AGREEING_COSINE).all())


def _stranger(source: str, pin: EmbedderSpec, difference: str) -> ConfigError:
    return ConfigError(
        f"the embedder at {source!r} is not the one that this model was made with, {pin.source!r} ({difference}); "
        "use that one"
    )
