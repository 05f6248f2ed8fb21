"""What a site has taken in."""

from sqlalchemy import select

from hepacs.store.tables import Instance


def stored(site):
    with site.database.read() as session:
        return session.execute(select(Instance.role, Instance.path).order_by(Instance.id)).all()


def spooled(site):
    return list(site.settings.spool_dir.rglob("*.dcm"))
