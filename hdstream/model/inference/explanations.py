"""Explains why a text got its label. A score is an inner product, so it splits exactly among the text's components."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hdstream.jit import Floats
from hdstream.model.backends.device import Device
from hdstream.model.encoding import algebras
from hdstream.model.encoding.hypervector import Encoded, HypervectorLayout
from hdstream.model.encoding.ngrams import BASE_ENERGY, FIRST_TOKEN, TOKEN_COUNT, NGrams
from hdstream.model.encoding.tokens import to_utf8
from hdstream.model.inference.decisions import Decisions
from hdstream.model.learning.examples import Example
from hdstream.model.learning.prototypes import Prototypes
from hdstream.model.learning.scoring import weigh_all
from hdstream.model.learning.state import State

MEANING, MAJORITY, BASE_RATE = "(meaning)", "(majority vote)", "(base rate)"

_BETWEEN_UNSPACED = re.compile("(?<=[\u0e00-\u0eff\u3040-\u9fff]) (?=[\u0e00-\u0eff\u3040-\u9fff])")
_EXAMPLES_SEARCHED = 5000  # neighbours are sought among this many of the latest examples of each top label


@dataclass(frozen=True)
class LabelEvidence:
    """What spoke for and against one label.

    Attributes:
        label: The label that the evidence is about.
        score: The text's score for the label, as in `Decisions.scores`.
        parts: Pairs of a phrase and what it adds to the score, from the most in favour to the most against. They sum to
            the score. A word's part includes its character n-grams. Three parts are not phrases of the text: "(base
            rate)" is the label's lead on any familiar text, "(meaning)" comes from the embedding, and "(majority vote)"
            is what the `bsc` algebra's thresholding changes.
    """

    label: str
    score: float
    parts: list[tuple[str, float]]


@dataclass(frozen=True)
class Neighbour:
    """A taught example that resembles the explained text.

    Attributes:
        text: The example's text, as the model remembers it: cleaned, and cut to the length that the model reads.
        label: The label that the example has now.
        similarity: The cosine between the two texts, which is above 0 and at most 1. It compares their n-grams, and
            also their embeddings if the explained text reached the embedder.
    """

    text: str
    label: str
    similarity: float


@dataclass(frozen=True)
class Explanation:
    """The decision about one text, and what led to it.

    Attributes:
        label: The best guess, which is None only while the model has no examples.
        confidence: The calibrated chance, from 0 to 1, that the label is right.
        reason: Why a router would send the text to review, as in `Decisions.reasons`, or None if it would route it.
        taught: Whether the text itself was taught. If so, that lesson sets the label and overrides the scores.
        evidence: What spoke for and against each of the top labels, with the highest score first.
        neighbours: The most similar taught examples of the chosen and the top labels, with the nearest first. The list
            is empty for a model that was saved without its texts.
    """

    label: str | None
    confidence: float
    reason: str | None
    taught: bool
    evidence: list[LabelEvidence]
    neighbours: list[Neighbour]


def explain(state: State, device: Device, text: str, decision: Decisions, labels: int, neighbours: int) -> Explanation:
    """Explains `decision`, which this state must have made about this text alone, with its scores kept.

    `labels` and `neighbours` are the most labels to give evidence for and the most taught examples to list.
    """
    assert decision.scores is not None
    cleaned = state.encoder.clean([text])
    ngrams = state.encoder.ngrams(to_utf8(cleaned), detailed=True)
    encoded = Encoded(ngrams, device.embed(state.embedder_spec if decision.escalated[0] else None, cleaned))
    prototypes = state.stages[-1 if decision.escalated[0] else 0].prototypes
    scores = dict(zip(state.classes.current.values(), decision.scores[0].tolist(), strict=True))
    top = sorted(state.candidates.tolist(), key=lambda class_id: -scores[class_id])[:labels]
    phrases = _phrases(ngrams, state.encoder.tokens(to_utf8(cleaned))[0])
    evidence = [
        LabelEvidence(state.classes.names[class_id], scores[class_id], parts)
        for class_id, parts in zip(top, _parts(prototypes, encoded, phrases, top), strict=True)
    ]
    examples: list[Example] = []
    if top and neighbours and state.has_texts:
        for class_id in dict.fromkeys([*decision.class_ids.tolist(), *top]):
            examples += state.memory.by_class[class_id][-_EXAMPLES_SEARCHED:]
    nearest = _nearest(state, prototypes, encoded, examples, neighbours) if examples else []
    taught = int(ngrams.keys[0]) in state.memory.by_key
    return Explanation(decision.labels[0], decision.confidences[0], decision.reasons[0], taught, evidence, nearest)


def _phrases(ngrams: NGrams, tokens: list[str]) -> list[str]:
    """Returns the phrase that each component stands for.

    A word's character n-grams, and its pairing with the text's edge, count as the word.
    """
    edged = ["", *tokens, ""]
    spans = ngrams.details[:, [FIRST_TOKEN, TOKEN_COUNT]].tolist()
    return [_spelt(edged[first : first + (count or 1)]) or BASE_RATE for first, count in spans]


def _spelt(tokens: list[str]) -> str:
    return unicodedata.normalize("NFC", _BETWEEN_UNSPACED.sub("", " ".join(tokens).strip()))


def _parts(
    prototypes: Prototypes, encoded: Encoded, phrases: list[str], top: list[int]
) -> list[list[tuple[str, float]]]:
    """Returns, for each class in `top`, the phrases and their parts of its score, with the highest part first."""
    layout, cells, ngrams = prototypes.layout, prototypes.cells, encoded.ngrams
    dense, weights = layout.dense(encoded, np.arange(1))[0], cells.dense_weights[top]
    parts: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(len(top), np.float32))
    if layout.sparse_length:
        rows, values = weigh_all(*ngrams[:3], cells.row_of, cells.rarity, layout.sparse_length)
        shares = values[:, None] * cells.weights[rows][:, top]
    elif layout.ngram_columns and phrases:
        shares = _dense_shares(layout, ngrams, weights[:, : layout.ngram_columns])
        if layout.algebra == "bsc":  # thresholding is not linear, so what it changes is a part of its own
            parts[MAJORITY] = weights[:, : layout.ngram_columns] @ dense[: layout.ngram_columns] - shares.sum(axis=0)
    else:
        shares = np.empty((0, len(top)), np.float32)
    for phrase, share in zip(phrases, shares, strict=False):
        parts[phrase] += share
    if layout.embedding_length:
        parts[MEANING] = weights[:, layout.ngram_columns :] @ dense[layout.ngram_columns :]
    return [
        sorted(
            ((phrase, float(share[place] * cells.scales[class_id])) for phrase, share in parts.items()),
            key=lambda part: -part[1],
        )
        for place, class_id in enumerate(top)
    ]


def _dense_shares(layout: HypervectorLayout, ngrams: NGrams, weights: Floats) -> Floats:
    """Returns the inner product of each component's bound vector with each prototype in `weights`."""
    singly = ngrams._replace(offsets=np.arange(len(ngrams.codes) + 1))
    vectors = np.empty((len(ngrams.codes), layout.ngram_columns), np.float32)
    algebras.bundle(
        "map" if layout.algebra == "bsc" else layout.algebra, layout.dimension, singly, singly.offsets[:-1], 0, vectors
    )
    shares: Floats = vectors @ weights.T * (layout.ngram_length / np.linalg.norm(vectors.sum(axis=0)))
    return shares


def _nearest(
    state: State, prototypes: Prototypes, encoded: Encoded, examples: list[Example], count: int
) -> list[Neighbour]:
    """Returns up to `count` of the examples that are most like the encoded text, with the nearest first.

    Similarity is the cosine of the n-grams as a block code, whatever the algebra, and of the embeddings if one was
    used.
    """
    cells, theirs = prototypes.cells, state.encode(examples)
    own_values, their_values = (
        weigh_all(*each.ngrams[:3], cells.row_of, cells.rarity, 1.0)[1] for each in (encoded, theirs)
    )
    by_code = np.zeros(
        int(max(theirs.ngrams.codes.max(initial=0), encoded.ngrams.codes.max(initial=0))) + 1, np.float32
    )
    by_code[encoded.ngrams.codes] = np.where(encoded.ngrams.energies == BASE_ENERGY, 0, own_values)
    sums = np.cumulative_sum(by_code[theirs.ngrams.codes] * their_values, dtype=np.float64, include_initial=True)
    similarities = np.diff(sums[theirs.ngrams.offsets]) * prototypes.layout.ngram_length**2
    if prototypes.layout.embedding_length:
        own, others = encoded.embeddings[0].astype(np.float32), theirs.embeddings.astype(np.float32)
        cosines = others @ own / np.maximum(np.linalg.norm(others, axis=1) * np.linalg.norm(own), 1)
        similarities += cosines * prototypes.layout.embedding_length**2
    return [
        Neighbour(examples[row].text.decode(), state.classes.names[examples[row].class_id], float(similarities[row]))
        for row in np.argsort(-similarities, kind="stable")[:count].tolist()
        if similarities[row] > 0
    ]
