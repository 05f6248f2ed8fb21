"""Settings: a TOML file, with HEPACS_ environment variables over it."""

import difflib
import ipaddress
import tomllib
import typing
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    SecretStr,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from hepacs.clinical.vocabulary import VARIABLES
from hepacs.errors import InputError

DEFAULT_FILE = Path("hepacs.toml")
_file_folder: ContextVar[Path] = ContextVar("folder of the settings file")

Location = Annotated[Path, AfterValidator(lambda path: (_file_folder.get(Path()) / path).absolute())]
"""A path; a relative one starts at the settings file, so every process finds the same place."""
AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -\[\]-~]{1,16}$")]
Port = Annotated[int, Field(ge=1, le=65535)]
Output = Literal["seg", "measurements", "decision", "report", "summary"]
Queue = Literal["gpu", "cpu"]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class WebServer(Section):
    url: HttpUrl = Field(description="The base of the service.")
    token: SecretStr | None = Field(default=None, description="A bearer token; see also token_file.")
    token_file: Location | None = Field(
        default=None, description="Read anew each time, so it can be renewed."
    )
    ca_file: Location | None = Field(default=None, description="The site's own certificate authority.")
    user: str = Field(default="", description="With password, for basic authentication.")
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _secrets_stay_secret(self) -> Self:
        if self.url.username or self.url.password or self.url.query:
            raise ValueError("url must have no password and no query; use token, or user and password")
        is_local = is_loopback(self.url.host or "")
        if (self.token or self.token_file or self.password) and self.url.scheme != "https" and not is_local:
            raise ValueError("a token or password is sent to another machine only over https")
        return self


class Tls(Section):
    certificate: Location = Field(description="hepacs's own, in PEM, for calling and for being called.")
    private_key: Location = Field(description="In PEM, with no passphrase.")
    ca_file: Location = Field(description="The authorities that sign the peers' certificates.")
    port: Port = Field(default=2762, description="Where the listener takes TLS.")


class Listener(Section):
    ae_title: AeTitle = Field(default="HEPACS", description="The title that senders call.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: Port = 11112
    max_associations: int = Field(default=32, ge=1, description="More are told to try again later.")
    max_object_mb: int = Field(default=2048, ge=1, description="The largest DICOM object taken.")
    max_spool_gb: float = Field(default=1000, gt=0, description="The most that kept images may fill.")
    min_free_disk_mb: int = Field(default=1024, ge=0, description="Below this, images are refused.")


class Peer(Section):
    ae_title: AeTitle
    host: str = Field(default="", description="Where results go, and the address that it may send from.")
    port: Port = 104
    sends_from: list[IPvAnyNetwork] = Field(default=[], description="Further addresses it may send from.")
    arterial_only: bool = Field(default=False, description="Its routing has already chosen the phase.")
    trusted_for_corrections: bool = Field(default=False, description="Its SEGs replace hepacs's mask.")
    deliver: bool = Field(default=True, description="Results go to this peer.")
    outputs: list[Output] = Field(default=list(typing.get_args(Output)), description="Which ones it gets.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")
    notices: bool = Field(default=False, description="It gets a notice of a failure or a need for review.")
    tls: bool = Field(default=False, description="Associations with it, in and out, must use TLS.")
    tls_name: str = Field(default="", description="The name in its certificate, if that is not its host.")
    commitment: bool = Field(default=False, description="It is asked to commit to keeping each result.")
    dicomweb: WebServer | None = Field(default=None, description="Deliver and fetch by DICOMweb instead.")

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not self.host and (self.commitment or not self.dicomweb):
            raise ValueError("host is needed, except for a peer that speaks only DICOMweb")
        if self.tls and self.dicomweb and self.dicomweb.url.scheme != "https":
            raise ValueError("with tls, the dicomweb url must be https")
        return self


class Retention(Section):
    other_series_days: float = Field(default=2, ge=0, le=36500, description="For the series not chosen.")
    chosen_series_days: float = Field(default=30, ge=0, le=36500, description="For the analysed series.")


class Intake(Section):
    quiet_seconds: float = Field(default=10, ge=0, description="The wait for a better phase of a study.")
    patience_seconds: float = Field(
        default=60, ge=0, description="The wait for a series that nothing shows to be complete."
    )


class Worker(Section):
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="Where the segmenter runs.")
    queues: list[Queue] = Field(
        default=["gpu", "cpu"], min_length=1, description="`gpu` segments; `cpu` does the rest."
    )
    processes: int = Field(default=1, ge=1, description="Jobs at a time.")
    radiomics_engine: Literal["hepacs", "pyradiomics"] = "hepacs"
    lease_seconds: float = Field(default=60, gt=0, description="A silent worker loses its job after this.")
    time_limit_seconds: int = Field(default=1800, gt=0, description="An attempt is killed after this.")
    max_attempts: int = Field(default=3, ge=1, description="A job that kills this many workers is parked.")


class Oidc(Section):
    issuer: HttpUrl = Field(description="The identity provider, as its discovery document names it.")
    client_id: str
    client_secret: SecretStr | None = Field(default=None, description="None for a public client.")
    scopes: str = "openid profile"
    role_claim: str = Field(default="groups", description="The ID token's claim that lists groups.")
    roles: dict[str, Literal["admin", "clinician", "viewer"]] = Field(
        min_length=1, description="The role of each group. A person in none of them is refused."
    )
    ca_file: Location | None = Field(default=None, description="The site's own certificate authority.")

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if self.issuer.scheme != "https" and not is_loopback(self.issuer.host or ""):
            raise ValueError("an issuer on another machine must use https")
        return self


class Console(Section):
    host: str = Field(default="127.0.0.1", description="The address to listen on. Others need TLS.")
    port: Port = 8080
    public_url: HttpUrl | None = Field(default=None, description="As browsers reach it, if by another name.")
    tls_certificate: Location | None = Field(default=None, description="In PEM, with its chain.")
    tls_key: Location | None = Field(default=None, description="Unless it is in the certificate's file.")
    tls_proxy: list[IPvAnyNetwork] = Field(default=[], description="Where a proxy that ends TLS calls from.")
    idle_minutes: float = Field(default=30, gt=0, description="An unused session ends after this.")
    session_hours: float = Field(default=12, gt=0, le=24 * 365, description="Any session ends after this.")
    viewer_url: str = Field(
        default="",
        description="The site's viewer, with {study_instance_uid}, {accession_number} or {patient_id}.",
    )
    max_upload_mb: int = Field(default=2048, ge=1, description="All the files of one upload, as sent.")
    max_unpacked_mb: int = Field(default=4096, ge=1, description="The same, once unpacked.")
    oidc: Oidc | None = None

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        if not (is_loopback(self.host) or self.is_secure):
            raise ValueError("a host that other machines can reach needs tls_certificate or tls_proxy")
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs tls_certificate")
        if self.public_url and self.public_url.path != "/":
            raise ValueError("public_url must have no path: give the console a host name or port of its own")
        return self

    @property
    def is_secure(self) -> bool:
        return bool(self.tls_certificate or self.tls_proxy)

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "localhost", "::": "localhost"}.get(self.host, self.host)
        own = f"http{'s' * bool(self.tls_certificate)}://{f'[{host}]' if ':' in host else host}:{self.port}"
        return str(self.public_url or own).rstrip("/")


class Clinical(Section):
    window_days: int = Field(default=30, ge=0, description="How far from the scan a lab value may be.")
    local_issuer: str = Field(default="", description="The issuer of patient IDs that name none.")
    codes: dict[str, str] = Field(
        default={}, description='The variable for each of the lab\'s own codes; "" ignores a code.'
    )

    @model_validator(mode="after")
    def _codes_name_variables(self) -> Self:
        if unknown := set(self.codes.values()) - {"", *VARIABLES}:
            raise ValueError(f"codes names {min(unknown)}, which `hepacs clinical variables` does not list")
        return self


class Hl7Receiver(Section):
    host: str
    port: Port = 2575
    application: str = Field(default="", description="For MSH-5.")
    facility: str = Field(default="", description="For MSH-6.")
    attach_pdf: bool = Field(default=True, description="The report goes along in an OBX of type ED.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")


class Hl7(Section):
    port: Port | None = Field(default=None, description="Listen for ORU and ADT here, usually on 2575.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    allow_from: list[IPvAnyNetwork] = Field(default=[], description="Who may send, besides this machine.")
    processing_id: Literal["P", "T", "D"] = Field(default="P", description="The MSH-11 taken and sent.")
    max_message_mb: int = Field(default=16, ge=1, description="A larger message is rejected.")
    max_connections: int = Field(default=16, ge=1, description="More are closed at once.")
    send_to: Hl7Receiver | None = Field(default=None, description="Where results go as ORU messages.")


class Fhir(WebServer):
    url: HttpUrl = Field(description="The base of the site's FHIR R4 server.")
    identifier_system: str = Field(min_length=1, description="The system of the IDs that scans carry.")
    poll_seconds: float = Field(default=300, ge=0, description="Between searches for a patient; 0 for none.")
    recent_days: int = Field(
        default=30, ge=1, description="How long after a scan its patient is searched for."
    )
    send_results: bool = Field(default=False, description="Results go to the server.")
    after_sign_off: bool = Field(default=False, description="It gets a result only once that is signed.")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HEPACS_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    data_dir: Location = Field(default=Path("hepacs-data"), description="Images, results and models.")
    database_url: SecretStr | None = Field(default=None, description="Default: SQLite under data_dir.")
    broker_url: SecretStr | None = Field(default=None, description="Default: a folder under data_dir.")
    shadow: bool = Field(default=False, description="Analyse, but send nothing to anyone.")
    organization: str = Field(
        default="", max_length=63, description="Named in signed reports. Default: the scan's institution."
    )
    listener: Listener = Listener()
    peers: list[Peer] = []
    tls: Tls | None = None
    intake: Intake = Intake()
    retention: Retention = Retention()
    worker: Worker = Worker()
    clinical: Clinical = Clinical()
    hl7: Hl7 = Hl7()
    fhir: Fhir | None = None
    console: Console = Console()

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:  # type: ignore[override]
        return sources["env_settings"], sources["init_settings"]

    @model_validator(mode="after")
    def _peers_are_distinct(self) -> Self:
        titles = [peer.ae_title for peer in self.peers]
        if len(set(titles)) < len(titles):
            raise ValueError("two peers have the same ae_title")
        if not self.tls and any(peer.tls for peer in self.peers):
            raise ValueError("a peer has tls = true, so the [tls] section is needed")
        return self

    def peer(self, ae_title: str) -> Peer | None:
        return next((peer for peer in self.peers if peer.ae_title == ae_title), None)

    @property
    def models_dir(self) -> Path:
        return self.data_dir / "models"

    @property
    def spool_dir(self) -> Path:
        return self.data_dir / "spool"

    def job_dir(self, job_id: int) -> Path:
        """Where a job's results and kept stage outputs lie."""
        return self.data_dir / "jobs" / str(job_id)

    @property
    def corrections_dir(self) -> Path:
        return self.data_dir / "corrections"


def load_settings(file: Path | None = None) -> Settings:
    """The settings in `file`, or else in hepacs.toml in the current folder if there is one."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    token = _file_folder.set(file.parent if file else Path())
    try:
        return Settings(**(tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}))
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise InputError(f"The settings are not valid:\n{problems}") from None
    except ValueError as error:
        raise InputError(f"The settings in {file or 'the environment'} cannot be read: {error}") from None
    finally:
        _file_folder.reset(token)


def _explain(problem: Any) -> str:
    """One validation problem, without its value, which may be a secret."""
    name = ".".join(str(part) for part in problem["loc"]) or "settings"
    if problem["type"] != "extra_forbidden":
        return f"{name}: {problem['msg']}"
    section: Any = Settings
    for part in problem["loc"][:-1]:
        if isinstance(part, str):
            annotation = section.model_fields[part].annotation
            section = next(iter(typing.get_args(annotation)), annotation)
    close = difflib.get_close_matches(str(problem["loc"][-1]), section.model_fields, n=1)
    return f"{name}: there is no such setting." + (f" Did you mean {close[0]}?" if close else "")
