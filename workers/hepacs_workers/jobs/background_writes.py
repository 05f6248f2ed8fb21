"""Hashing, packing and flushing on a second core, while the analysis goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundWrites:
    """One thread does them in order. It gains only where they release the interpreter's lock."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "chores")
        self._unchecked: list[Future[Any]] = []

    def start(self, chore: Callable[[], T]) -> Future[T]:
        self._unchecked.append(future := self._thread.submit(chore))
        return future

    def finish(self) -> None:
        """Wait for all, and raise the first of their errors."""
        while self._unchecked:
            self._unchecked.pop(0).result()

    def close(self) -> None:
        self._thread.shutdown()
