"""Holds the choices that shape a model. They are fixed when it is made, and saved in its file."""

import difflib
import re
from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from hdstream.errors import ConfigError
from hdstream.formats.redaction import PersonalData

Algebra = Literal["block", "map", "bsc", "hrr", "fhrr"]
Rule = Literal["confidence", "bundle"]

MAX_BLOCK_DIMENSION, MAX_DENSE_DIMENSION, _USUAL_DENSE_DIMENSION = 1 << 20, 1 << 15, 10_000
MAX_WORD_NGRAM, MAX_CHARACTER_NGRAM = 4, 5

# A change to the encoder is a new setting, whose default gives new models the change. A model that was stored before
# the setting existed must decide as it did, so each such setting is listed here with the value that keeps it so.
# None means off, as False and () do, but tells a setting that the model lacked from one that its user turned off.
EARLIER_BEHAVIOUR: dict[str, Any] = {"fold": None, "redact": None}


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model's settings, which docs/model.md describes. The names of the fields are in stored bytes."""

    algebra: Algebra = "block"
    dimension: Annotated[int, Meta(ge=64, le=MAX_BLOCK_DIMENSION)] | None = None
    word_ngrams: tuple[Annotated[int, Meta(ge=1, le=MAX_WORD_NGRAM)], ...] = (1, 2)
    char_ngrams: tuple[Annotated[int, Meta(ge=2, le=MAX_CHARACTER_NGRAM)], ...] = (4,)
    stop_words: tuple[str, ...] = ()
    stemmer: str | None = None
    rule: Rule = "confidence"
    passes: Annotated[int, Meta(ge=2, le=50)] = 4
    caution: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    embedder: str | None = None
    embedder_prompt: str | None = None
    embedding_share: Annotated[float, Meta(gt=0, le=1)] = 0.7
    cascade: bool = True
    strip_html: bool = False
    strip_quotes: bool = False
    text_fields: tuple[str, ...] = ()
    memory_bytes: Annotated[int, Meta(ge=1 << 16)] = 128 << 20
    fold: bool | None = True
    redact: tuple[PersonalData, ...] | None = ("card",)

    def __post_init__(self) -> None:
        if not (self.word_ngrams or self.char_ngrams):
            raise ValueError("word_ngrams and char_ngrams are both empty, which leaves nothing to encode")
        if self.algebra != "block" and self.size > MAX_DENSE_DIMENSION:
            raise ValueError(f"the dimension is {self.size:,}, and a dense algebra's limit is {MAX_DENSE_DIMENSION:,}")

    @classmethod
    def of(cls, chosen: Mapping[str, Any]) -> Self:
        """Checks a user's choices, and fills in today's defaults. `stop_words` may also be "english"."""
        chosen = {name: str(value) if isinstance(value, PathLike) else value for name, value in chosen.items()}
        for name in chosen.keys() - set(cls.__struct_fields__):
            nearest = difflib.get_close_matches(name, cls.__struct_fields__, n=1, cutoff=0)[0]
            raise ConfigError(f"there is no setting {name!r}; did you mean {nearest!r}?")
        if chosen.get("stop_words") == "english":
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            chosen["stop_words"] = sorted(ENGLISH_STOP_WORDS)
        try:
            return msgspec.convert(msgspec.to_builtins(chosen, enc_hook=lambda array: array.tolist()), cls)
        except (msgspec.ValidationError, AttributeError) as error:
            raise ConfigError(re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))) from None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Reads a model file's settings. One that the file lacks keeps the behaviour from before it existed."""
        return msgspec.convert({**EARLIER_BEHAVIOUR, **stored}, cls)

    def to_keep(self) -> dict[str, Any]:
        """Returns the settings that a retrained model inherits: all but those that keep an earlier behaviour."""
        earlier = self.from_stored({})
        return {
            name: value
            for name, value in msgspec.structs.asdict(self).items()
            if name not in EARLIER_BEHAVIOUR or value != getattr(earlier, name)
        }

    @property
    def size(self) -> int:
        """The dimension in force. A block's length is a power of two."""
        if self.algebra == "block":
            return 1 << ((self.dimension or MAX_BLOCK_DIMENSION) - 1).bit_length()
        return self.dimension or _USUAL_DENSE_DIMENSION

    @property
    def embedding_shares(self) -> tuple[float, ...]:
        """For each stage of the cascade, the embedding's part of the hypervector's squared length."""
        if self.embedder is None:
            return (0.0,)
        return (0.0, self.embedding_share) if self.cascade and self.embedding_share < 1 else (self.embedding_share,)
