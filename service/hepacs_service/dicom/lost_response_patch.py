"""The one patch to pynetdicom, for a race that no event or setting reaches.

A request pauses the association's reactor thread, and then waits for its response. In pynetdicom 3.0 it can
take the reactor for paused when that has just passed its checkpoint. The reactor then takes the response and
drops it, and the request times out although the peer has stored the object.
"""

from typing import Any

from pynetdicom import evt


def reserve_responses_for_requests(event: evt.Event) -> None:
    """A handler of EVT_CONN_OPEN. It leaves alone a pynetdicom that has no such checkpoint."""
    dimse, checkpoint = event.assoc.dimse, getattr(event.assoc, "_reactor_checkpoint", None)
    get_message = dimse.get_msg

    def get_unless_paused(block: bool = False) -> Any:
        # Only the reactor asks without blocking.
        return get_message(block) if block or not checkpoint or checkpoint.is_set() else (None, None)

    dimse.get_msg = get_unless_paused  # type: ignore[method-assign]
