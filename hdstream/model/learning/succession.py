"""Carries over what a live model has been through to the model that is to take its place."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from hdstream.errors import DataError
from hdstream.formats.redaction import is_redacted, redactions
from hdstream.model.encoding.embeddings import Embeddings
from hdstream.model.encoding.encoder import Encoder
from hdstream.model.labels import Classes
from hdstream.model.learning import unlearning
from hdstream.model.learning.dataset import cleaned_further
from hdstream.model.learning.examples import Example, ExampleStore, Lesson
from hdstream.model.learning.state import Outcome, ProposedLesson, State
from hdstream.model.settings import Settings

_LESSONS_AT_ONCE = 2048
_CLEANINGS = ((True, False), (False, True), (True, True))  # whether to strip HTML, and whether to strip quotes


class Erased(NamedTuple):
    """When each erased text was erased, by its key. A text that was taught again after that is not erased."""

    keys: Mapping[int, int]
    cleaned_keys: Mapping[int, int]  # the keys that the texts have in a model which cleans them further
    settings: Settings  # those of the model that they were erased from


def cleaned_keys(examples: Sequence[Example], settings: Settings) -> list[int]:
    """Returns the other keys that the examples would have in a model which cleans or folds its texts otherwise."""
    ways = [replace(settings, strip_html=html, strip_quotes=quotes) for html, quotes in _CLEANINGS]
    cleaned = [cleaned_further(examples, settings, way) for way in ways]
    texts = {example.text.decode() for example in examples}.union(*cleaned)
    keys = {key for _, key in _possible_keys(texts)}
    return sorted(keys - {example.key for example in examples})


def without_erased(state: State, erased: Erased) -> tuple[State, int]:
    """Returns the state without the erased texts, and how many of them it had."""
    examples, settings = list(state.memory) if erased.keys else [], state.settings
    may_be_cleaner = settings.strip_html or settings.strip_quotes or not state.has_texts
    found = {
        example.key: erased.cleaned_keys[example.key]
        for example in examples
        if example.key in erased.cleaned_keys and (may_be_cleaner or is_redacted(example.text.decode()))
    }
    # The model that a text was erased from may have folded and redacted in any way.
    as_erased = cleaned_further(examples, settings, replace(erased.settings, redact=()))
    own_keys = enumerate(example.key for example in examples)
    for row, key in chain(_possible_keys(as_erased), own_keys):
        if key in erased.keys:
            found[examples[row].key] = erased.keys[key]
    if not state.has_texts:
        kept = (example for example in state.memory if example.key not in found)
        return dataclasses.replace(state, memory=ExampleStore(settings.memory_bytes, kept)), len(found)

    def taught_since(example: Example) -> tuple[Lesson, ...]:
        return tuple(each for each in example.lessons if each.source.time_ms > found.get(example.key, -1))

    revision = unlearning.Revision(state, state.classes, taught_since)
    return revision.refit(), revision.effect.forgotten


def with_label_changes(state: State, live: Classes, *, closures: bool) -> tuple[State, list[str]]:
    """Returns the state with the live model's renames and, with `closures`, its merges and retirements too.

    Also returns those changes in words.
    """
    classes, changes = state.classes, []
    for label in state.classes.current:
        spelt = live.spelling(label)
        if closures and spelt in live.known:
            now = live.current_name(spelt)
        else:
            now = live.names[live.former_names[spelt]] if spelt in live.former_names.keys() - live.current else label
        if now is None:
            classes = classes.closing(label, None)
            changes.append(f"{label!r} stays retired")
        elif now != label and now not in classes.current:
            classes = classes.renaming(label, now, keep_route=True)
            changes.append(f"{label!r} stays {now!r}")
        elif now != label and closures:
            classes = classes.closing(label, now)
            changes.append(f"{label!r} stays merged into {now!r}")
    if classes.successors == state.classes.successors:
        return dataclasses.replace(state, classes=classes), changes
    if not state.has_texts:
        raise DataError("this model has no texts, so it cannot follow the live model's merges and retirements")
    return unlearning.closing(state, classes).refit(), changes


def keep_lessons(state: State, live: State, since_ms: int, embed: Callable[[Sequence[str]], Embeddings]) -> int:
    """Teaches the state the live model's feedback from that time on, as far as it lacks it. Returns how much that is.

    The state also takes the labels of those lessons, and the labels that wait for their first. `embed` is its embedder.
    """
    missing = [pair for pair in _lacking(state, live) if pair[1].source.time_ms > since_ms]
    if not state.has_texts:
        _check_needs_none(state, live, [example for example, _ in missing])
        missing = []

    def meant_for(lesson: Lesson) -> int:
        first = lesson.merged_from
        return first if first is not None and live.classes.names[first] in apart else lesson.class_id

    apart = state.classes.current.keys() - live.classes.current
    missing.sort(key=lambda pair: pair[1].source.time_ms)
    wanted = {meant_for(lesson) for _, lesson in missing} | (
        set(live.classes.current.values()) - live.memory.by_class.keys()
    )
    new = [class_id for class_id in sorted(wanted) if live.classes.names[class_id] not in state.classes.current]
    classes = state.classes.adding(live.classes.names[class_id] for class_id in new)
    from_feedback = [classes.current[live.classes.names[each]] for each in new if each in live.classes.from_feedback]
    state.set_classes(replace(classes, from_feedback=(*classes.from_feedback, *from_feedback)))
    applied = 0
    for start in range(0, len(missing), _LESSONS_AT_ONCE):
        examples, lessons = zip(*missing[start : start + _LESSONS_AT_ONCE], strict=True)
        texts = cleaned_further(examples, live.settings, state.settings)
        is_alike = state.embedder_spec == live.embedder_spec
        embeddings = [each.embedding for each in examples] if is_alike else list(map(bytes, embed(texts)))
        labels = [live.classes.names[meant_for(lesson)] for lesson in lessons]
        rows = zip(texts, embeddings, labels, (lesson.source for lesson in lessons), strict=True)
        applied += state.teach([ProposedLesson(*row, False) for row in rows]).count(Outcome.APPLIED)
    return applied


def count_lost_lessons(state: State, live: State) -> int:
    """Returns how many of the live model's lessons from feedback the state does not hold."""
    return len(_lacking(state, live)) if state.has_texts else 0


def keep_names(state: State, live: Classes) -> None:
    """Gives the state's classes the topics that they have now, and makes it know the live model's former labels."""
    classes = state.classes
    for label in live.known:
        now = live.current_name(label)
        if label in classes.known or (now is not None and now not in classes.current):
            continue
        if now is not None and live.former_names.get(label) == live.current[now]:
            classes = replace(classes, former_names=classes.former_names | {label: classes.current[now]})
        else:
            classes = classes.adding([label]).closing(label, now)
    for label, class_id in live.current.items():
        if label in classes.current:
            classes = classes.routing(classes.current[label], live.route_name(class_id))
    state.set_classes(classes)


def _possible_keys(texts: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Yields each text's row with each key that the text can have, however a model folds and redacts."""
    forms = [(row, form) for row, text in enumerate(texts) for form in redactions(text)]
    for fold in (False, True):
        identified = Encoder(Settings(fold=fold)).identify([form for _, form in forms])
        yield from ((row, key) for (row, _), (key, _) in zip(forms, identified, strict=True))


def _lacking(state: State, live: State) -> list[tuple[Example, Lesson]]:
    """Returns the live model's lessons from feedback that the state does not hold, each with its example."""
    held = {lesson.source for example in state.memory for lesson in example.lessons}
    pairs = ((example, lesson) for example in live.memory for lesson in example.lessons)
    return [(example, lesson) for example, lesson in pairs if lesson.source.origin and lesson.source not in held]


def _check_needs_none(state: State, live: State, examples: list[Example]) -> None:
    def is_held(example: Example) -> bool:
        own = state.memory.by_key.get(example.key)
        return own is not None and state.classes.names[own.class_id] == live.classes.names[example.class_id]

    if not all(map(is_held, examples)):
        raise DataError("this model has no texts, so it cannot learn the live model's lessons; --replace drops them")
