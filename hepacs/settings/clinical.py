"""Settings of clinical data, and of the systems that exchange it."""

from typing import Literal, Self

from pydantic import Field, HttpUrl, IPvAnyNetwork, model_validator

from hepacs.clinical.variable import DEFAULT_WINDOW_DAYS
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.settings.base import Port, SettingsModel, WebServer


class Clinical(SettingsModel):
    """How clinical data is matched to a scan, and the margin that the surgeons want."""

    window_days: int = Field(
        default=DEFAULT_WINDOW_DAYS, ge=0, description="How far from the scan a lab value may be."
    )
    margin_mm: float = Field(default=10, ge=1, le=30, description="The margin that a resection should keep.")
    local_issuer: str = Field(default="", description="The issuer of patient IDs that name none.")
    codes: dict[str, str] = Field(
        default={}, description='The variable for each of the lab\'s own codes; "" ignores a code.'
    )
    blood_specimens: list[str] = Field(
        default=[], description="The lab's own codes or names for specimens that are blood, serum or plasma."
    )

    @model_validator(mode="after")
    def _codes_name_variables(self) -> Self:
        if unknown := set(self.codes.values()) - {"", *VARIABLES}:
            raise ValueError(f"codes names {min(unknown)}, which `hepacs clinical variables` does not list")
        return self


class Hl7Receiver(SettingsModel):
    """Where results go as ORU messages."""

    host: str = Field(description="The interface engine.", examples=["engine.hospital.example"])
    port: Port = Field(default=2575, description="Its port for MLLP.")
    application: str = Field(default="", description="For MSH-5.")
    facility: str = Field(default="", description="For MSH-6.")
    attach_pdf: bool = Field(default=True, description="The report goes along in an OBX of type ED.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")


class Hl7(SettingsModel):
    """Laboratory results and merges of patients, by HL7 v2. Off until `port` is set."""

    port: Port | None = Field(
        default=None, description="Listen for ORU and ADT here, usually on 2575.", examples=[2575]
    )
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    allow_from: list[IPvAnyNetwork] = Field(
        default=[], description="Who may send. If empty, only this machine."
    )
    processing_id: Literal["P", "T", "D"] = Field(default="P", description="The MSH-11 taken and sent.")
    max_message_mb: int = Field(default=16, ge=1, description="A larger message is rejected.")
    max_connections: int = Field(default=16, ge=1, description="More are closed at once.")
    send_to: Hl7Receiver | None = None


class Fhir(WebServer):
    """Laboratory results from a FHIR server, and reports to it."""

    url: HttpUrl = Field(
        description="The base of the site's FHIR R4 server.", examples=["https://fhir.hospital.example/r4"]
    )
    identifier_system: str = Field(
        min_length=1,
        description="The system of the IDs that scans carry.",
        examples=["https://hospital.example/mrn"],
    )
    poll_seconds: float = Field(default=300, ge=0, description="Between searches for a patient; 0 for none.")
    recent_days: int = Field(
        default=30, ge=1, description="How long after a scan its patient is searched for."
    )
    send_results: bool = Field(default=False, description="Results go to the server.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")
