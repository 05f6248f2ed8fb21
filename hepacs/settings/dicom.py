"""Settings of the DICOM network."""

from typing import Literal, Self, get_args

from pydantic import Field, IPvAnyNetwork, model_validator

from hepacs.settings.base import AeTitle, Location, Port, SettingsModel, WebServer

Output = Literal["seg", "measurements", "decision", "report", "summary", "anatomy"]


class Tls(SettingsModel):
    """TLS for DICOM. Both sides show a certificate."""

    certificate: Location = Field(
        description="hepacs's own, in PEM, for calling and for being called.", examples=["hepacs.pem"]
    )
    private_key: Location = Field(description="In PEM, with no passphrase.", examples=["hepacs.key"])
    ca_file: Location = Field(
        description="The authorities that sign the peers' certificates.", examples=["hospital-ca.pem"]
    )
    port: Port = Field(default=2762, description="Where the listener takes TLS.")


class Listener(SettingsModel):
    """Where images come in."""

    ae_title: AeTitle = Field(default="HEPACS", description="The title that senders call.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: Port = Field(default=11112, description="The port for plain DICOM.")
    max_associations: int = Field(default=32, ge=1, description="More are told to try again later.")
    max_object_mb: int = Field(default=2048, ge=1, description="The largest DICOM object taken.")
    max_spool_gb: float = Field(default=1000, gt=0, description="The most that kept images may fill.")
    min_free_disk_mb: int = Field(default=1024, ge=0, description="Below this, images are refused.")


class Peer(SettingsModel):
    """A system that may send images, gets results, or both. With none, every sender is rejected."""

    ae_title: AeTitle = Field(description="Its calling and called title.", examples=["PACS"])
    host: str = Field(
        default="",
        description="Where results go, and the address that it may send from.",
        examples=["pacs.hospital.example"],
    )
    port: Port = Field(default=104, description="Where it listens.")
    sends_from: list[IPvAnyNetwork] = Field(default=[], description="Further addresses it may send from.")
    arterial_only: bool = Field(default=False, description="Its routing has already chosen the phase.")
    trusted_for_corrections: bool = Field(default=False, description="Its SEGs replace hepacs's mask.")
    deliver: bool = Field(default=True, description="Results go to this peer.")
    outputs: list[Output] = Field(default=list(get_args(Output)), description="Which ones it gets.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")
    notices: bool = Field(
        default=True,
        description="It is told why a liver study has no report; with `after_sign_off`, only if this is set.",
    )
    withdraw_replaced: bool = Field(
        default=True, description="It gets a rejection note for replaced versions."
    )
    tls: bool = Field(default=False, description="Associations with it, in and out, must use TLS.")
    tls_name: str = Field(default="", description="The name in its certificate, if that is not its host.")
    commitment: bool = Field(default=False, description="It is asked to commit to keeping each result.")
    dicomweb: WebServer | None = Field(default=None, description="Deliver and fetch by DICOMweb instead.")

    @property
    def gets_notices(self) -> bool:
        """Nobody signs a notice, and one may show a draft."""
        return self.notices and (not self.after_sign_off or "notices" in self.model_fields_set)

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not self.host and (self.commitment or not self.dicomweb):
            raise ValueError("host is needed, except for a peer that speaks only DICOMweb")
        if self.tls and self.dicomweb and self.dicomweb.url.scheme != "https":
            raise ValueError("with tls, the dicomweb url must be https")
        return self
