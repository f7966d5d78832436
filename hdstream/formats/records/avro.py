"""Decodes Avro payloads. The schema is adjusted first, so that no payload can take unbounded time, memory or stack."""

import json
from io import BytesIO
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.schema import SchemaParseException

from hdstream.formats.documents import MARK_BAD_BYTES
from hdstream.formats.records.framing import Decoder, Schema

_FAULTS = (SchemaParseException, LookupError, TypeError, AttributeError, EOFError, OverflowError, MemoryError)


def decoder(schema: Schema) -> Decoder:
    """Returns a function that decodes payloads of this schema. A bad schema or payload raises ValueError."""
    try:
        named: dict[str, Any] = {}
        parsed = [fastavro.parse_schema(json.loads(text), named) for text in (*schema.references.values(), schema.text)]
        guard = _Guard(named)
        guarded = fastavro.parse_schema(guard.rewrite(parsed[-1]))
    except (ValueError, *_FAULTS) as error:
        raise ValueError(f"it is not valid Avro ({type(error).__name__}: {error})") from error
    # The compiled reader overflows the C stack on deep data, where the one in Python raises RecursionError.
    read: Any = _read_py.schemaless_reader if guard.recursive else fastavro.schemaless_reader

    def decode(payload: bytes) -> object:
        try:
            return read(BytesIO(payload), guarded, handle_unicode_errors=MARK_BAD_BYTES)
        except _FAULTS as error:
            raise ValueError("not Avro of this schema") from error

    return decode


class _Guard:
    """Rewrites a schema with its references in place and without logical types, which no text needs."""

    def __init__(self, named: dict[str, Any]) -> None:
        self.recursive = False
        self._named = named
        self._open: set[str] = set()
        self._takes_no_bytes = {"null": True}

    def rewrite(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.rewrite(branch) for branch in node]
        if isinstance(node, str):
            self.recursive |= node in self._open
            return self.rewrite(self._named[node]) if node in self._named and node not in self._takes_no_bytes else node
        match node["type"]:
            case "array":
                # Items of no bytes would let a few bytes claim billions of them. No item fits an empty union.
                items = self.rewrite(node["items"])
                return {"type": "array", "items": [] if self._is_empty(items) else items}
            case "map":
                return {"type": "map", "values": self.rewrite(node["values"])}
            case "record" | "error":
                return self._record(node["name"], node["fields"])
            case "enum" | "fixed":
                self._takes_no_bytes[node["name"]] = node.get("size") == 0
                return {key: node[key] for key in ("type", "name", "symbols", "size") if key in node}
        return self.rewrite(node["type"])

    def _record(self, name: str, fields: list[Any]) -> Any:
        self._takes_no_bytes[name] = False
        self._open.add(name)
        fields = [{"name": field["name"], "type": self.rewrite(field["type"])} for field in fields]
        self._open.remove(name)
        self._takes_no_bytes[name] = all(self._is_empty(field["type"]) for field in fields)
        return {"type": "record", "name": name, "namespace": "", "fields": fields}

    def _is_empty(self, node: Any) -> bool:
        name = node.get("name") if isinstance(node, dict) else node
        return isinstance(name, str) and self._takes_no_bytes.get(name, False)
