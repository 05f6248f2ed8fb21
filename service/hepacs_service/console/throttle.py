"""Slowing down whoever guesses passwords."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

_FREE_ATTEMPTS = {"name": 5, "address": 30}  # a ward shares one address
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 30, 900
_FORGOTTEN_SECONDS = 3600
_MOST_REMEMBERED = 50_000


class Throttle:
    """An attempt counts as failed until it has succeeded, so that parallel guesses gain nothing."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._failures: OrderedDict[tuple[str, str], tuple[int, float]] = OrderedDict()

    def attempt(self, name: str, address: str) -> int:
        """Count an attempt and give 0, or give the seconds until one is allowed."""
        keys, moment = (("name", name), ("address", address)), self._clock()
        with self._lock:
            while self._failures and (
                len(self._failures) > _MOST_REMEMBERED
                or next(iter(self._failures.values()))[1] < moment - _FORGOTTEN_SECONDS
            ):
                self._failures.popitem(last=False)
            if (wait := max(map(self._allowed_at, keys)) - moment) > 0:
                return math.ceil(wait)
            for key in keys:
                self._failures[key] = self._failures.pop(key, (0, 0))[0] + 1, moment
        return 0

    def succeeded(self, name: str, address: str) -> None:
        with self._lock:
            self._failures.pop(("name", name), None)
            # People mistype all day, so a success also makes up for one failure at its address.
            if known := self._failures.get(("address", address)):
                self._failures["address", address] = max(known[0] - 2, 0), known[1]

    def _allowed_at(self, key: tuple[str, str]) -> float:
        count, last = self._failures.get(key, (0, 0))
        if (over := count - _FREE_ATTEMPTS[key[0]]) < 0:
            return -math.inf
        return last + min(_FIRST_WAIT_SECONDS << min(over, 10), _LONGEST_WAIT_SECONDS)
