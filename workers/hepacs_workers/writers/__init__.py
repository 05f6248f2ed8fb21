"""The files that people and viewers get, all rendered from one document."""

from hepacs_workers.writers.documents import write_rejection_note
from hepacs_workers.writers.outputs import warm_up, write_notice, write_outputs
from hepacs_workers.writers.pictures import overlay_picture
from hepacs_workers.writers.verification import write_verified_copies

__all__ = [
    "overlay_picture",
    "warm_up",
    "write_notice",
    "write_outputs",
    "write_rejection_note",
    "write_verified_copies",
]
