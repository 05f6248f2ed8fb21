"""HL7 v2 over MLLP: laboratory results and patient merges in, reports out."""

from hepacs_service.hl7.listener import listening
from hepacs_service.hl7.report import send_oru

__all__ = ["listening", "send_oru"]
