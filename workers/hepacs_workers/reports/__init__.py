"""The files that people and viewers get, all drawn from one Result."""

from hepacs_workers.reports.outputs import warm_up, write_notice, write_outputs
from hepacs_workers.reports.pictures import overlay_picture
from hepacs_workers.reports.rejection import write_rejection_note
from hepacs_workers.reports.verification import write_verified_copy

__all__ = [
    "overlay_picture",
    "warm_up",
    "write_notice",
    "write_outputs",
    "write_rejection_note",
    "write_verified_copy",
]
