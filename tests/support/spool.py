"""What a site has taken in, and what its stand-in PACS has got."""

import io

import pydicom
from sqlalchemy import select

from hepacs.store.tables import Instance


def stored(site):
    with site.database.read() as session:
        return session.execute(select(Instance.role, Instance.path).order_by(Instance.id)).all()


def spooled(site):
    return list(site.settings.spool_dir.rglob("*.dcm"))


def _held(pacs):
    if isinstance(pacs.received, list):
        return pacs.received
    return [pydicom.dcmread(io.BytesIO(content)) for content in list(pacs.received.values())]


def reports(site):
    return [each for each in _held(site.pacs) if each.Modality != "KO"]


def rejections(pacs):
    """The UIDs that its rejection notes name, by the code of their title."""
    found = {}
    for note in (each for each in _held(pacs) if each.Modality == "KO"):
        items = (item for item in note.ContentSequence if "ReferencedSOPSequence" in item)
        uids = found.setdefault(note.ConceptNameCodeSequence[0].CodeValue, set())
        uids.update(item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in items)
    return found
