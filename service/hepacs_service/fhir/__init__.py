"""The site's FHIR R4 server: laboratory results in, reports out."""

from hepacs_service.fhir.poller import polling
from hepacs_service.fhir.report import send_report

__all__ = ["polling", "send_report"]
