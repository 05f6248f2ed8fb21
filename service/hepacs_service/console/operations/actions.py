"""Small changes whose code brings large libraries with it. Each is audited in its own transaction."""

from hepacs.models.registry import Registry
from hepacs.store import audit
from hepacs_service.console.imaging_process import Site


def sign_off(site: Site, job_id: int, result_id: int, full_name: str, actor: str, address: str) -> None:
    from hepacs_service.delivery import actions

    with site.database.write() as session:
        signed = actions.sign_off(session, job_id, result_id, full_name, site.settings)
        audit.record(session, actor, "sign off", [job_id], f"version {signed.version}", address)


def resend(site: Site, job_id: int, actor: str, address: str) -> int:
    from hepacs_service.delivery import actions

    with site.database.write() as session:
        audit.record(session, actor, "resend", [job_id], address=address)
        return actions.resend(session, job_id, site.settings)


def activate(site: Site, label: str, actor: str, address: str) -> None:
    from hepacs_workers.compatibility import check_compatibility

    registry = Registry(site.settings.models_dir)
    check_compatibility(bundle := registry.find(label))
    with site.database.write() as session:
        audit.record(session, actor, "activate model", detail=bundle.label, address=address)
        registry.activate([bundle])
