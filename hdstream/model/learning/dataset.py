"""Checks rows of training data, and turns them into examples."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from hdstream.errors import DataError
from hdstream.formats.spelling import composed
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.encoding.ngrams import EMPTY_KEY
from hdstream.model.encoding.tokens import check_texts
from hdstream.model.labels import Classes, check_label
from hdstream.model.learning.examples import MAX_LESSONS, Example, Lesson, Provenance
from hdstream.model.settings import Settings

_TRAINING = Provenance(by="training", sampled=True)
_FEW = 20

_Item = TypeVar("_Item")


def listed(items: Iterable[_Item], name: str) -> list[_Item]:
    """Returns the items as a list. A single string is refused, since its characters would be taken for items."""
    if isinstance(items, str | bytes):
        raise DataError(f"{name} is a single {type(items).__name__}, expected a list; write [{name[:-1]}]")
    return items if isinstance(items, list) else list(items)


def paired(texts: Iterable[str], labels: Iterable[str], known: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """Returns the texts and labels as two lists of one length. All are checked before any is learned.

    Labels that differ only in how their accents are encoded take one form: a `known` one, or else the first.
    """
    texts, labels = listed(texts, "texts"), listed(labels, "labels")
    if len(texts) != len(labels):
        raise DataError(f"there are {len(texts):,} texts and {len(labels):,} labels, expected one label for each text")
    check_texts(texts)
    for label in dict(zip(map(type, labels), labels, strict=True)).values():
        check_label(label)
    plain = {label: check_label(label) for label in dict.fromkeys(labels)}
    if new := plain.keys() - known:
        forms = {composed(label): label for label in reversed([*known, *plain.values()])}
        plain |= {label: forms[composed(label)] for label in new}
    return texts, [plain[label] for label in labels]


def seed_rows(descriptions: Mapping[str, str | None]) -> tuple[list[str], list[str]]:
    """Returns texts and labels to start from: each label's own words, and each line of its description."""
    rows = []
    for label, description in descriptions.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_/-]+", " ", label)
        rows += [(text, label) for text in [words, *(description or "").splitlines()] if any(map(str.isalnum, text))]
    return [text for text, _ in rows], [label for _, label in rows]


def names_worth_seeding(labels: Sequence[str]) -> list[str]:
    """Returns the labels of small classes that are made of words. To an embedder, each is one more example."""
    return [label for label, count in Counter(labels).items() if count <= _FEW and re.search(r"[^\W\d_]{3}", label)]


def distinct_examples(
    identified: Sequence[tuple[int, bytes]], labels: Sequence[str], classes: Classes
) -> list[Example]:
    """Returns one example for each distinct key and text from `Encoder.identify`, with its most frequent label."""
    lessons = {label: (Lesson(class_id, _TRAINING),) for label, class_id in classes.current.items()}
    examples: dict[int, Example] = {}
    votes: dict[int, Counter[tuple[Lesson, ...]]] = {}
    empty = 0
    for (key, text), label in zip(identified, labels, strict=True):
        if key == EMPTY_KEY:
            empty += 1
        elif key not in examples:
            examples[key] = Example(key, len(examples), text, lessons[label])
        else:
            earlier = examples[key]
            tally = votes.setdefault(key, Counter([earlier.lessons]))
            tally[lessons[label]] += 1
            if tally[lessons[label]] >= tally[earlier.lessons]:
                examples[key] = Example(key, earlier.serial, text, lessons[label])
    if not examples:
        raise DataError("there is nothing to learn: no text holds a letter, a digit or an emoji")
    warn_of_empty(empty)
    return list(examples.values())


def cleaned_further(examples: Sequence[Example], old: Settings, new: Settings) -> Sequence[str]:
    """Returns the examples' texts, which are clean by the old settings, as the new ones clean them."""
    # Cleaning twice in the same way could take more out.
    html, quotes = new.strip_html and not old.strip_html, new.strip_quotes and not old.strip_quotes
    cleaner = Encoder(replace(new, strip_html=html, strip_quotes=quotes))
    return cleaner.clean([example.text.decode() for example in examples])


def reread(examples: Sequence[Example], old: Settings, new: Settings) -> list[Example]:
    """Returns a model's examples as other settings read them, without embeddings.

    Texts that those settings cannot tell apart become one example, which has the lessons of them all.
    """
    merged: dict[int, tuple[bytes, tuple[Lesson, ...]]] = {}
    texts = cleaned_further(examples, old, new)
    for example, (key, text) in zip(examples, Encoder(new).identify(texts), strict=True):
        _, earlier = merged.pop(key, (b"", ()))
        lessons = earlier + example.lessons
        merged[key] = text, lessons[:1] + lessons[1:][1 - MAX_LESSONS :]
    merged.pop(EMPTY_KEY, None)
    if not merged:
        raise DataError("there is nothing to learn: the model remembers no example")
    return [Example(key, serial, *held) for serial, (key, held) in enumerate(merged.items())]


def warn_of_empty(count: int) -> None:
    if count:
        warnings.warn(f"{count:,} of the texts held no letter, digit or emoji, and taught nothing", stacklevel=1)
