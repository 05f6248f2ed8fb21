"""The laboratory codes that arrive and are not understood, for an admin to map or to ignore."""

from collections.abc import Mapping

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hepacs.clinical.codings import NOT_BLOOD, UNKNOWN_CODE, UnreadTest, is_of_blood
from hepacs.settings import Clinical
from hepacs.store.base import now
from hepacs.store.clinical import patients
from hepacs.store.clinical.tables import UnreadCode

MAX_CODES = 20_000
_MAX_LENGTH = 80


def note_unread(session: Session, source: str, tests: Mapping[UnreadTest, int]) -> None:
    """Add to how often each has arrived from `source`. Past MAX_CODES, only those already listed count."""
    if not tests:
        return
    patients.lock(session)
    room = MAX_CODES - session.scalars(select(func.count()).select_from(UnreadCode)).one()
    for test, times in list(tests.items())[:MAX_CODES]:
        texts = ("".join(filter(str.isprintable, text[:_MAX_LENGTH])) for text in test)
        key = dict(zip(test._fields, texts, strict=True), source=source)
        if row := session.get(UnreadCode, key):
            row.times, row.last_seen_at = row.times + times, now()
        elif (room := room - 1) >= 0:
            session.add(UnreadCode(**key, times=times, last_seen_at=now()))


def unread_codes(session: Session, settings: Clinical) -> list[UnreadCode]:
    """Those that the settings have not settled since: known tests first, and then the commonest."""

    def is_settled(row: UnreadCode) -> bool:
        if row.reason == NOT_BLOOD and row.specimen:
            return is_of_blood(row.specimen.split(" / "), site_specimens=settings.blood_specimens)
        return (
            row.code in settings.codes if row.reason == UNKNOWN_CODE else settings.codes.get(row.code) == ""
        )

    order = UnreadCode.reason == UNKNOWN_CODE, UnreadCode.times.desc(), UnreadCode.code
    return [row for row in session.scalars(select(UnreadCode).order_by(*order)) if not is_settled(row)]
