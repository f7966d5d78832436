"""Decodes Protobuf payloads, which hold the indexes that pick a message type from the schema, then the message."""

from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from hdstream.formats.records.framing import Decoder, Schema
from hdstream.formats.records.proto_linking import link
from hdstream.formats.records.proto_source import ProtoFile, parse

_MAX_VARINT_BYTES = 5


def decoder(schema: Schema) -> Decoder:
    """Returns a function that decodes payloads of this schema. A bad schema or payload raises ValueError."""
    root = _file(schema.text, "its text")
    references = {name: _file(text, f"the reference {name!r}").descriptor for name, text in schema.references.items()}
    pool = link(root.descriptor, references)
    # Some producers count the types that maps and groups imply, and some do not. Where both counts lead to a message,
    # the one without them holds, as it does for Confluent's Java reader.
    messages, package = root.descriptor.message_type, root.descriptor.package
    names = dict(_message_names(messages, frozenset())) | dict(_message_names(messages, root.implied))
    if not names:
        raise ValueError("it declares no message")
    types = {
        indexes: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}".removeprefix(".")))
        for indexes, name in names.items()
    }
    levels = max(map(len, types))

    def decode(payload: bytes) -> object:
        try:
            indexes, start = _indexes(payload, levels)
            return _message(types[indexes].FromString(payload[start:]))
        except (DecodeError, KeyError) as error:
            raise ValueError("not Protobuf of this schema") from error

    return decode


def _file(text: str, title: str) -> ProtoFile:
    """Returns the file that a registry gave, either as source or as a descriptor in base64."""
    try:
        serialized = b64decode("".join(text.splitlines()), validate=True)
    except ValueError:
        try:
            return parse(text)
        except ValueError as error:
            raise ValueError(f"in {title}, {error}") from None
    try:
        return ProtoFile(FileDescriptorProto.FromString(serialized))
    except DecodeError:
        raise ValueError(f"{title} is neither .proto source nor a descriptor") from None


def _message_names(
    messages: Iterable[DescriptorProto], uncounted: Set[str], scope: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yields the indexes and the name, without the package, of each type that a record can have."""
    counted = [message for message in messages if scope + message.name not in uncounted]
    for index, message in enumerate(counted):
        if not message.options.map_entry:
            yield (*above, index), scope + message.name
            yield from _message_names(message.nested_type, uncounted, f"{scope}{message.name}.", (*above, index))


def _indexes(payload: bytes, most: int) -> tuple[tuple[int, ...], int]:
    """Returns the indexes of the payload's message type, and the offset at which the message starts."""
    count, position = _varint(payload, 0)
    if not 0 <= count <= most:
        raise ValueError("more message indexes than the schema has levels")
    indexes = []
    for _ in range(count):
        index, position = _varint(payload, position)
        indexes.append(index)
    return tuple(indexes) or (0,), position


def _varint(payload: bytes, start: int) -> tuple[int, int]:
    """Returns the zigzag integer at `start`, and the offset after it."""
    zigzag = 0
    for place, byte in enumerate(payload[start : start + _MAX_VARINT_BYTES]):
        zigzag |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1), start + place + 1
    raise ValueError("a message index is cut short")


def _message(message: Any) -> object:
    match type(message).DESCRIPTOR.file.name:  # a field of the same name would hide the instance's attribute
        case "google/protobuf/wrappers.proto":
            return message.value
        case "google/protobuf/struct.proto":
            return _as_json(message)
    return _Fields(message)


def _as_json(message: Any) -> object:
    """Returns what a Struct, a ListValue or a Value holds. The library's own converter refuses a NaN anywhere in it."""
    match type(message).DESCRIPTOR.name:
        case "Struct":
            return {key: _as_json(message.fields[key]) for key in message.fields}
        case "ListValue":
            return list(map(_as_json, message.values))
    match kind := message.WhichOneof("kind"):
        case None | "null_value":
            return None
        case "struct_value" | "list_value":
            return _as_json(getattr(message, kind))
        case "number_value" if message.number_value.is_integer():
            return int(message.number_value)
    return getattr(message, kind)


def _value(field: Any, value: Any) -> object:
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return _message(value) if field.message_type else value


class _Fields(Mapping[str, object]):
    """Presents a message as a mapping, for field paths to follow. Only the fields on a path are ever converted."""

    def __init__(self, message: Any) -> None:
        self._message = message
        self._fields: Mapping[str, Any] = type(message).DESCRIPTOR.fields_by_name

    def __getitem__(self, name: str) -> object:
        field = self._fields[name]
        if field.has_presence and not type(self._message).HasField(self._message, name):
            return None
        value = getattr(self._message, name)
        if not field.is_repeated:
            return _value(field, value)
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {str(key): _value(field.message_type.fields_by_name["value"], value[key]) for key in value}
        return [_value(field, item) for item in value]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)
