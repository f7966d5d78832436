"""Packs and unpacks the model file: a msgpack map of format, version, SHA-256 and state, which is msgpack again.

Equal states give equal bytes, so the SHA-256 is also the checksum that workers compare. The names of the fields of
every structure in the state are in users' files, and never change.

A file of an earlier version opens without the logic that wrote it:

- A setting that the file lacks takes its value from `settings.EARLIER_BEHAVIOUR`, so the model decides as it did.
- Any other field that is added has a default, which must describe a model that was stored without it.
- Weights that an earlier learning rule made are kept as they are, and today's rule goes on from them.
"""

import hashlib
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import msgpack

from hdstream.errors import ConfigError, DataError, ModelFileError
from hdstream.jit import Floats
from hdstream.model.encoding.embedder_spec import EmbedderSpec
from hdstream.model.encoding.hypervector import HypervectorLayout
from hdstream.model.labels import Classes
from hdstream.model.learning.archive import Archive, Layer
from hdstream.model.learning.arow import RULE_VERSION
from hdstream.model.learning.calibration import Calibration
from hdstream.model.learning.examples import Example, ExampleStore, Lesson, Provenance
from hdstream.model.learning.prototypes import Prototypes, StoredPrototypes, float_bytes
from hdstream.model.learning.state import Stage, State
from hdstream.model.settings import Settings

FORMAT = "hdstream-model"
FORMAT_VERSION = 2

_EXAMPLES_PER_PAGE = 4096  # packing holds the GIL, so it goes a page at a time and routing continues in between

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 56)]


class _Header(msgspec.Struct):
    format: str
    version: int


class _Envelope(_Header):
    sha256: bytes
    state: memoryview


class _StoredStage(msgspec.Struct):
    prototypes: StoredPrototypes
    sampled_observations: bytes
    reported_observations: bytes


class _StoredLayer(msgspec.Struct):
    stages: list[StoredPrototypes]
    class_sizes: dict[int, _Count]
    by: str | None
    first_ms: int
    last_ms: int


class _StoredState(msgspec.Struct, omit_defaults=True):
    settings: dict[str, Any]
    embedder: EmbedderSpec | None
    rule_version: int
    classes: Classes
    lesson_count: _Count
    evicted: _Count  # those that are in no layer of the archive
    has_texts: bool
    example_pages: list[msgspec.Raw]
    stages: list[_StoredStage]
    settled_layer: _StoredLayer | None = None
    recent_layers: list[_StoredLayer] = []
    declared: dict[str, str | None] | None = None  # version 1 did not say


def pack(state: State, with_texts: bool = True) -> tuple[bytes, str]:
    """Returns the bytes of a model file, and its checksum."""
    examples, archive, declared = list(state.memory), state.archive, state.declared
    if not with_texts:
        archive, declared = Archive(state.settings), dict.fromkeys(declared)  # such a model is never refitted
        examples = [Example(each.key, each.serial, b"", (Lesson(each.class_id, Provenance()),)) for each in examples]
    stored = _StoredState(
        settings=msgspec.structs.asdict(state.settings),
        embedder=state.embedder_spec,
        rule_version=state.rule_version,
        classes=state.classes,
        lesson_count=state.lesson_count,
        evicted=state.evicted - archive.examples,
        has_texts=state.has_texts and with_texts,
        example_pages=[
            msgspec.Raw(msgpack.encode(examples[start : start + _EXAMPLES_PER_PAGE]))
            for start in range(0, len(examples), _EXAMPLES_PER_PAGE)
        ],
        stages=[
            _StoredStage(
                stage.prototypes.store(), *map(float_bytes, (stage.calibration.sampled, stage.calibration.reported))
            )
            for stage in state.stages
        ],
        settled_layer=_store_layer(archive.settled) if archive.settled else None,
        recent_layers=list(map(_store_layer, archive.recent)),
        declared=declared,
    )
    body = msgpack.encode(stored)
    digest = hashlib.sha256(body)
    return msgpack.encode(_Envelope(FORMAT, FORMAT_VERSION, digest.digest(), memoryview(body))), digest.hexdigest()


def unpack(data: bytes, name: str) -> tuple[State, str | None]:
    """Returns the state in a file's bytes, and its checksum. `name` is what messages call the file.

    The checksum is None for a file of an earlier version, since its state may pack to other bytes today.
    """
    try:
        header = msgpack.decode(data, type=_Header)
        if header.format != FORMAT or header.version < 1:
            raise ValueError("another format")
        if header.version > FORMAT_VERSION:
            raise ModelFileError(
                f"{name}: has format version {header.version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade hdstream"
            )
        envelope = msgpack.decode(data, type=_Envelope)
        if hashlib.sha256(envelope.state).digest() != envelope.sha256:
            raise ModelFileError(f"{name}: is damaged (its checksum does not match); restore it or train again")
        state = _restore(msgpack.decode(envelope.state, type=_StoredState))
        return state, envelope.sha256.hex() if header.version == FORMAT_VERSION else None
    except (ValueError, IndexError, RecursionError, msgspec.DecodeError, DataError, ConfigError):
        problem = "is cut short or damaged" if _begins_as_model(data) else "is not an hdstream model"
        raise ModelFileError(f"{name}: {problem}; `hdstream train` writes one") from None


def is_later_format(data: bytes) -> bool:
    return msgpack.decode(data, type=_Header).version > FORMAT_VERSION


def is_model_file(path: Path) -> bool:
    """Tells a model file by its name, or else by how it begins."""
    try:
        if path.suffix == ".hds" or not path.is_file():
            return path.suffix == ".hds"
        with path.open("rb") as file:
            return _begins_as_model(file.read(32))
    except OSError:
        return False


def _begins_as_model(data: bytes) -> bool:
    return msgpack.encode(FORMAT) in data[:32]


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelFileError(f"{path}: cannot read the model: {error.strerror}") from None


def write(path: Path, data: bytes) -> None:
    """Replaces the file in one step, readable by its owner alone, since it holds users' texts."""
    try:
        if path.exists() and not path.is_file():
            raise ModelFileError(f"{path}: cannot write the model: this is not a regular file")
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".hdstream-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise ModelFileError(f"{path}: cannot write the model: {error.strerror}") from None


def _restore(stored: _StoredState) -> State:
    """Builds the state, and checks all that the kernels trust: anyone can write a file with a matching checksum."""
    settings, classes = Settings.from_stored(stored.settings), stored.classes
    if (stored.embedder is None) != (settings.embedder is None):
        raise ValueError("the embedder is not pinned")
    embedding_size = stored.embedder.size if stored.embedder and stored.has_texts else 0
    memory, serial = ExampleStore(settings.memory_bytes), -1
    class_ids, closed = set(classes.current.values()), {None, *classes.successors}
    for page in stored.example_pages:
        for example in msgpack.decode(page, type=list[Example]):
            example.text.decode()
            if len(example.embedding) != embedding_size:
                raise ValueError("an embedding has the wrong size")
            if not serial < example.serial < stored.lesson_count:
                raise ValueError("examples are out of order")
            if not all(each.class_id in class_ids and each.merged_from in closed for each in example.lessons):
                raise ValueError("a lesson has no class")
            memory.put(example)
            serial = example.serial

    def prototypes(stages: list[StoredPrototypes]) -> list[Prototypes]:
        layouts = (HypervectorLayout(settings, share) for share in settings.embedding_shares)
        return [Prototypes.restore(*each, len(classes.names)) for each in zip(stages, layouts, strict=True)]

    def layer(each: _StoredLayer) -> Layer:
        return Layer(prototypes(each.stages), Counter(each.class_sizes), each.by, each.first_ms, each.last_ms)

    stages = [
        Stage(own, Calibration(_observations(stage.sampled_observations), _observations(stage.reported_observations)))
        for stage, own in zip(stored.stages, prototypes([stage.prototypes for stage in stored.stages]), strict=True)
    ]
    settled, declared = layer(stored.settled_layer) if stored.settled_layer else None, stored.declared
    if declared is None:  # a label without examples can only have been declared
        declared = {label: None for label, class_id in classes.current.items() if class_id not in memory.by_class}
    return State(
        settings,
        stored.embedder,
        classes,
        memory,
        stages,
        Archive(settings, settled, list(map(layer, stored.recent_layers))),
        stored.lesson_count,
        stored.evicted,
        stored.has_texts,
        max(stored.rule_version, RULE_VERSION),
        declared,
    )


def _store_layer(layer: Layer) -> _StoredLayer:
    stages = [prototypes.store() for prototypes in layer.stages]
    return _StoredLayer(stages, dict(layer.class_sizes), layer.by, layer.first_ms, layer.last_ms)


def _observations(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4").astype(np.float32).reshape(-1, 3)
