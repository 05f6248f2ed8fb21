"""When and where the threads of the listener's associations run."""

import os
import select
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association

_SOCKET_SECONDS = 0.01
_RELEASE_SECONDS = 0.05
_TRANSFERRING = "Sta6"  # PS3.8 9.2.1


def wait_instead_of_polling(association: Association) -> None:
    """Make the association's two threads wait for the sender.

    Each image would otherwise sit through naps of a millisecond, and each open association would wake the
    interpreter 2,000 times a second. Their other work, such as a C-ECHO, is late by these waits at most.
    """
    dul: Any = association.dul
    read_if_ready, get_message = dul._is_transport_event, association.dimse.get_msg

    def wait_then_read() -> bool:
        if read_if_ready():
            return True
        if dul.state_machine.current_state == _TRANSFERRING and dul.event_queue.empty():
            with suppress(OSError, TypeError, ValueError):  # closed, which the read will report
                select.select([dul.socket.socket], [], [], _SOCKET_SECONDS)
        return bool(read_if_ready())

    def wait_then_get(block: bool = False) -> Any:
        releases_and_aborts = dul.to_user_queue
        with releases_and_aborts.not_empty:
            if not (releases_and_aborts.queue or association.dimse.msg_queue.queue):
                releases_and_aborts.not_empty.wait(_RELEASE_SECONDS)
        return get_message(block)

    dul._is_transport_event = wait_then_read
    association.dimse.get_msg = wait_then_get  # type: ignore[method-assign]


def stay_on_one_core() -> None:
    """For this thread and those that it starts.

    Only one thread runs Python at a time anyway, and handing that from core to core halves their speed.
    """
    with suppress(AttributeError, OSError):  # only Linux has it, and a sandbox may forbid it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
