"""When the certificates that the settings name expire."""

import datetime as dt
from contextlib import suppress

from cryptography.x509 import load_pem_x509_certificates

from hepacs.settings import Settings
from hepacs.store.base import now

_NOTICE = dt.timedelta(days=30)


def expiries(settings: Settings) -> dict[str, dt.datetime]:
    """By the setting's name. A file that cannot be read is reported by whatever uses it."""
    chains = {
        "tls.certificate": settings.tls and settings.tls.certificate,
        "console.tls_certificate": settings.console.tls_certificate,
    }
    sections = {"tls": settings.tls, "fhir": settings.fhir, "console.oidc": settings.console.oidc}
    sections_of_peers = {f"peers.{peer.ae_title}.dicomweb": peer.dicomweb for peer in settings.peers}
    authorities = {
        f"{name}.ca_file": section.ca_file
        for name, section in (*sections.items(), *sections_of_peers.items())
        if section
    }
    found = {}
    # A chain ends with its first link. A file of authorities often holds one beside its successor.
    for files, decisive in ((chains, min), (authorities, max)):
        for name, file in files.items():
            with suppress(OSError, ValueError):
                if file:
                    certificates = load_pem_x509_certificates(file.read_bytes())
                    found[name] = decisive(each.not_valid_after_utc for each in certificates)
    return found


def expiry_warnings(ends: dict[str, dt.datetime]) -> list[str]:
    return [
        f"The certificate in {name} {'expired' if end < now() else 'expires'} "
        f"on {end.astimezone():%Y-%m-%d}. Renew it, and restart the service."
        for name, end in ends.items()
        if end < now() + _NOTICE
    ]
