"""The embedded broker: kombu's folder transport, made safe for a reader that looks while we write."""

import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # kombu creates the file under its final name, and a worker that finds it still empty crashes.
        draft = Path(self.data_folder_out) / uuid.uuid4().hex
        draft.write_text(dumps(payload), encoding="utf-8")
        draft.rename(draft.with_name(f"{draft.name}.{queue}.msg"))


class Transport(filesystem.Transport):
    Channel = Channel
