"""Making an association's two threads wait for their work, where pynetdicom has them poll.

Each image would otherwise sit through three naps of a millisecond, and each open association would wake
the interpreter 2,000 times a second. Every wait here is short, so a wrong guess only costs its length.
"""

import queue
import select
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association

_WAIT_SECONDS = 0.01


def wait_instead_of_polling(association: Association) -> None:
    dul: Any = association.dul
    dimse: Any = association.dimse
    read_if_ready, send, get_message = dul._is_transport_event, dul._send, dimse.get_msg
    is_our_turn = True

    def wait_then_read() -> bool:
        nonlocal is_our_turn
        if dul.event_queue.empty():
            # A sender that has finished a message says nothing until it is answered.
            if is_our_turn and dimse.message is None:
                _wait_for_item(dul.to_provider_queue)
            else:
                with suppress(OSError, TypeError, ValueError):  # closed, which the read will report
                    _ = dul.socket.ready or select.select([dul.socket.socket], [], [], _WAIT_SECONDS)
        has_read: bool = read_if_ready()
        is_our_turn |= has_read
        return has_read

    def send_and_listen(pdu: Any) -> None:
        nonlocal is_our_turn
        is_our_turn = False
        send(pdu)

    def wait_then_get(block: bool = False) -> Any:
        _wait_for_item(dimse.msg_queue)
        return get_message(block)

    dul._is_transport_event, dul._send, dimse.get_msg = wait_then_read, send_and_listen, wait_then_get
    dul._run_loop_delay = 0


def _wait_for_item(items: "queue.Queue[Any]") -> None:
    with items.not_empty:
        if not items.queue:
            items.not_empty.wait(_WAIT_SECONDS)
