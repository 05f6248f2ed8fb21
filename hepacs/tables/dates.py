"""Dates as people write them. The order of day and month is never guessed."""

import datetime as dt
import re
from collections.abc import Iterable
from typing import Literal

from hepacs.domain.errors import InputError

DateOrder = Literal["day-first", "month-first"]
SPREADSHEET_EPOCH = dt.datetime(1899, 12, 30)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_TIME = re.compile(
    r"(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年] ?(\d\d?) ?[-/.月] ?(\d\d?)[日.]?|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|(?<!-)\d\d)")
_DAY_NAME = re.compile(
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})[-,. /]*(?P<year>\d{4}|\d\d)"
)
_NAME_DAY = re.compile(r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?[-, ]+(?P<year>\d{4})")
_SERIAL = re.compile(r"[1-6]\d{4}(?:[.,]\d+)?")
_LONGEST = 64


def date_order(cells: Iterable[str]) -> DateOrder | None:
    """The order that the cells show by a day above 12, if they agree."""
    shown: set[DateOrder] = set()
    for cell in cells:
        if match := _YEAR_LAST.match(cell):
            if int(match[1]) > 12:
                shown.add("day-first")
            elif int(match[3]) > 12:
                shown.add("month-first")
    return shown.pop() if len(shown) == 1 else None


def read_moment(
    text: str, order: DateOrder | None = None, epoch: dt.datetime = SPREADSHEET_EPOCH, *, birth: bool = False
) -> dt.datetime:
    """A date with its time of day, if any, on this site's clock. No message quotes the text.

    A year of two digits may lie up to 20 years ahead, as that of a planned operation does, but not a `birth`.
    """
    try:
        if len(text) > _LONGEST:
            raise ValueError
        if _SERIAL.fullmatch(text):
            return epoch + dt.timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        time = _TIME.search(text)
        moment = _day(text[: time.start()] if time else text, order, dt.date.today().year + 20 * (not birth))
        if moment.year < 1880:
            raise ValueError
        return _at(moment, time) if time else moment
    except (ValueError, OverflowError):
        raise InputError("this is not a date; write it as YYYY-MM-DD") from None


def _day(text: str, order: DateOrder | None, latest_year: int) -> dt.datetime:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = (int(part) for part in match.groups() if part)
    elif match := _YEAR_LAST.fullmatch(text):
        day, month, year = int(match[1]), int(match[3]), _year(match[4], latest_year)
        # Nobody writes the month first with points.
        order = date_order([text]) or order or ("day-first" if match[2] == "." or day == month else None)
        if order is None:
            raise InputError("the day and the month could be either way round; write it as YYYY-MM-DD")
        if order == "month-first":
            day, month = month, day
    elif match := _DAY_NAME.fullmatch(text.lower()) or _NAME_DAY.fullmatch(text.lower()):
        day, year = int(match["day"]), _year(match["year"], latest_year)
        month = [name.startswith(match["month"]) for name in _MONTHS].index(True) + 1
    else:
        raise ValueError
    return dt.datetime(year, month, day)


def _year(digits: str, latest: int) -> int:
    return int(digits) if len(digits) == 4 else latest - (latest - int(digits)) % 100


def _at(day: dt.datetime, time: re.Match[str]) -> dt.datetime:
    hour, minute, second = (int(part or 0) for part in time.group(1, 2, 3))
    if time[4]:
        hour = hour % 12 + (12 if time[4].lower() == "pm" else 0)
    moment = day.replace(hour=hour, minute=minute, second=second)
    if not time[5]:
        return moment
    zone = "Z" if time[5].isalpha() else time[5]
    return dt.datetime.fromisoformat(moment.isoformat() + zone).astimezone().replace(tzinfo=None)
