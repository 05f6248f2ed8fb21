"""The embedded broker: kombu's folder transport, with a named pipe in place of its polling."""

import uuid
from functools import cached_property
from multiprocessing.connection import wait
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps

from hepacs.system.named_pipe import PipeReader, signal_pipe

_PIPE = "messages"


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # kombu creates the file under its final name, and a worker that finds it still empty crashes.
        draft = Path(self.data_folder_out) / uuid.uuid4().hex
        draft.write_text(dumps(payload), encoding="utf-8")
        draft.rename(draft.with_name(f"{draft.name}.{queue}.msg"))
        signal_pipe(draft.with_name(_PIPE))


class Transport(filesystem.Transport):
    Channel = Channel
    client: Any
    cycle: Any

    @cached_property
    def _pipe(self) -> PipeReader:
        return PipeReader(Path(self.client.transport_options["data_folder_in"], _PIPE))

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Deliver a message, or wait for one. Celery calls this again and again."""
        pipe = self._pipe  # before the look, so that no message after it is missed
        try:
            self.cycle.get(self._deliver, timeout=timeout)
        except Empty:
            if wait([pipe.fileno()], timeout):
                pipe.drain()
