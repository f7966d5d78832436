"""A lock that many may hold to read, or one to write."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """`with lock:` reads. A waiting writer holds back new readers, so neither side can starve the other."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._occupied = threading.Lock()
        self._counting = threading.Lock()
        self._readers = 0

    def __enter__(self) -> None:
        with self._turn, self._counting:
            if not self._readers:
                self._occupied.acquire()
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._counting:
            self._readers -= 1
            if not self._readers:
                self._occupied.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._turn, self._occupied:
            yield
