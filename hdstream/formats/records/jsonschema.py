"""Decodes JSON Schema payloads. They are plain JSON, and validating them is left to their producer."""

from hdstream.formats.documents import decode_json
from hdstream.formats.records.framing import Decoder, Schema


def decoder(_: Schema) -> Decoder:
    return decode_json
