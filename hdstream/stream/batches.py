"""Consumed records, by column. Mapping a method over a list costs a fraction of a loop's calls."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from confluent_kafka import Message

from hdstream.stream.naming import HEADER_PREFIX
from hdstream.stream.outbox import Headers


def column(method: Any, messages: Sequence[Message]) -> list[Any]:
    return list(map(method, messages))


class Batch:
    def __init__(self, messages: list[Message]) -> None:
        self.messages = messages
        self.topics: list[str] = column(Message.topic, messages)
        self.partitions: list[int] = column(Message.partition, messages)
        self.offsets: list[int] = column(Message.offset, messages)
        self.keys: list[bytes | None] = column(Message.key, messages)
        self.values: list[bytes | None] = column(Message.value, messages)
        self.timestamps: list[int] = [max(stamp, 0) for _, stamp in map(Message.timestamp, messages)]
        self.unreadable_headers: set[int] = set()
        self.headers = self._read_headers()

    def __len__(self) -> int:
        return len(self.messages)

    @cached_property
    def ids(self) -> list[str]:
        places = zip(self.topics, self.partitions, self.offsets, strict=True)
        return [f"{topic}:{partition}:{offset}" for topic, partition, offset in places]

    def last_offsets(self, count: int) -> dict[tuple[str, int], int]:
        """Of each partition, among the first `count` records."""
        return dict(zip(zip(self.topics, self.partitions, strict=True), self.offsets[:count], strict=False))

    def header(self, position: int, name: str) -> bytes | None:
        value = dict(self.headers[position] or ()).get(name)
        return value if isinstance(value, bytes) else None

    def foreign_headers(self, position: int) -> Headers:
        """All but hdstream's own, which a router replaces."""
        return [header for header in self.headers[position] or () if not header[0].startswith(HEADER_PREFIX)]

    def _read_headers(self) -> list[Headers | None]:
        headers: list[Any] = []
        remaining = iter(self.messages)
        while True:
            try:
                headers.extend(map(Message.headers, remaining))
            except (SystemError, UnicodeDecodeError):  # the client cannot hand over a name that is not UTF-8
                self.unreadable_headers.add(len(headers))
                headers.append(None)
            else:
                return headers
