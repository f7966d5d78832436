"""Runs a sentence-transformers model on one device, in one precision.

That library defines the pooling. The batching is done here: texts are tokenized in one call and grouped by length, so
nearly nothing is spent on padding.
"""

import copy
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import binding
from tokenizers import Tokenizer

from hdstream.jit import Floats, Integers
from hdstream.model.backends.out_of_memory import in_halves
from hdstream.model.encoding.tokens import MAX_CHARACTERS

_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 65_536}
# A batch's longest text may be this many times as long as its shortest. A GPU minds launches more than padding.
_LENGTH_RATIO = {"cpu": 1.15, "cuda": 2.0}


class Tokens(NamedTuple):
    """Texts that are ready for a `Runner`. The arrays are empty where the library does the tokenizing."""

    texts: list[str]
    prompt: str
    ids: Integers  # a padded row for each text
    lengths: Integers


class TextTokenizer:
    """Normalises texts and tokenizes them as one model needs. Any thread may call it."""

    def __init__(self, model: Any, prompt: str) -> None:
        backend = getattr(model.tokenizer, "backend_tokenizer", None)
        # Models that are not a plain transformer with a fast tokenizer keep the library's own, slower batching.
        self._tokenizer = Tokenizer.from_str(backend.to_str()) if backend and _is_plain(model) else None
        self._prompt = prompt
        if self._tokenizer:
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(min(model.max_seq_length or 512, 512))
            self._padding = model.tokenizer.pad_token_id or 0

    def __call__(self, texts: Sequence[str]) -> Tokens:
        plain = [_plain(text[:MAX_CHARACTERS]) for text in texts]
        if not self._tokenizer:
            return Tokens(plain, self._prompt, np.empty((0, 0), np.int64), np.empty(0, np.int64))
        ids = [each.ids for each in self._tokenizer.encode_batch_fast([self._prompt + text for text in plain])]
        lengths = np.fromiter(map(len, ids), np.int64, len(ids))
        rows = np.full((len(ids), max(lengths.max(), 1)), self._padding, np.int64)
        rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.fromiter(chain.from_iterable(ids), np.int64)
        return Tokens(plain, self._prompt, rows, np.maximum(lengths, 1))


class Runner:
    """A model that stays on one device, in one precision. It never changes, so any thread may call it."""

    def __init__(self, model: Any, device: str, precision: torch.dtype) -> None:
        """Takes the model over, and moves it."""
        self._model, self._device, self.precision = model.to(device, precision).eval(), device, precision

    def copy_to(self, device: str, precision: torch.dtype) -> "Runner":
        """Returns a runner with a copy of the model. This one stays whole, even if moving the copy fails halfway."""
        tokenizer = self._model.tokenizer  # it is large, and the same on any device
        return Runner(copy.deepcopy(self._model, {id(tokenizer): tokenizer}), device, precision)

    @torch.inference_mode()
    def unit_vectors(self, tokens: Tokens) -> Floats:
        """Returns the embeddings at length 1. Where the precision overflows, a row is not finite or is all zeros."""
        return torch.nn.functional.normalize(self._vectors(tokens).float()).cpu().numpy()

    def _vectors(self, tokens: Tokens) -> torch.Tensor:
        texts, prompt, ids, lengths = tokens

        def by_library(chosen: Sequence[str]) -> torch.Tensor:
            vectors: torch.Tensor = self._model.encode(list(chosen), prompt=prompt, convert_to_tensor=True)
            return vectors

        def by_model(chosen: Integers) -> torch.Tensor:
            width = lengths[chosen].max()
            inputs = {"input_ids": ids[chosen, :width], "attention_mask": np.arange(width) < lengths[chosen, None]}
            features = {
                name: torch.from_numpy(each).long().to(self._device, non_blocking=True) for name, each in inputs.items()
            }
            vectors: torch.Tensor = self._model(features)["sentence_embedding"]
            return vectors

        if not len(lengths):
            return torch.cat(in_halves(by_library, texts))
        order = np.argsort(lengths, kind="stable")
        vectors = torch.cat([each for batch in self._batches(order, lengths) for each in in_halves(by_model, batch)])
        return vectors[torch.from_numpy(np.argsort(order)).to(self._device, non_blocking=True)]

    def _batches(self, order: Integers, lengths: Integers) -> Iterator[Integers]:
        """Cuts `order`, which lists the texts from the shortest on, into batches of similar length."""
        ordered, start = lengths[order], 0
        while start < len(order):
            widest = int(ordered[start] * _LENGTH_RATIO[self._device]) + 1
            end = min(
                int(np.searchsorted(ordered, widest, "right")), start + 1 + _TOKENS_PER_BATCH[self._device] // widest
            )
            yield order[start:end]
            start = end


def cpu_precision() -> torch.dtype:
    """Returns bfloat16 where the processor has it, since it is then three times as fast, and otherwise far slower."""
    try:
        return torch.bfloat16 if binding.get_host_cpu_features().get("avx512bf16") else torch.float32
    except RuntimeError:  # LLVM cannot tell on this platform
        return torch.float32


def _is_plain(model: Any) -> bool:
    """Returns whether the model is a transformer with pooling that can be given token ids directly."""
    modules = [type(module).__name__ for module in model]
    counts_prompt = all(getattr(module, "include_prompt", True) for module in model)
    lowers_case = getattr(model[0], "do_lower_case", False)
    return modules[:2] == ["Transformer", "Pooling"] and counts_prompt and not lowers_case


def _plain(text: str) -> str:
    """Normalises a text, so that invisible characters and full-width letters cannot hide a word from the embedder."""
    if not text.isascii():
        text = "".join(
            each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) not in ("Cf", "Cs")
        )
    return " ".join(text.split())
