"""HL7 v2 messages: read with python-hl7, and written here, as its escaping corrupts text outside ASCII."""

import codecs
import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress

import hl7

from hepacs.domain.errors import InputError

MAX_SEGMENTS = 20_000
MAX_DELIMITERS = 500_000
DELIMITERS = "|^~\\&"

_SEQUENCE = r"(?:[FSRETHN]|\.br|X(?:[0-9A-Fa-f]{2})+)"
_ESCAPED = str.maketrans(
    {chr(control): " " for control in (*range(32), 127)}
    | {delimiter: f"\\{letter}\\" for delimiter, letter in zip(DELIMITERS, "FSRET", strict=True)}
)
_CODECS = {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)} | {
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc-kr",
    "BIG-5": "big5",
    "ISO IR87": "iso2022-jp",
}
_TIME_STAMP = re.compile(r"(19|20)\d{6}(\d\d){0,3}(\.\d+)?([+-]\d{4})?")


class Hl7Segment:
    """A parsed segment, in which any part that is absent or null reads as empty text."""

    def __init__(self, parsed: hl7.Segment, codec: str = "latin-1") -> None:
        self.name, self._parsed, self._codec = str(parsed[0]), parsed, codec

    def repetitions(self, field: int) -> range:
        return range(1, 1 + (len(self._parsed[field]) if field < len(self._parsed) else 0))

    def get(self, field: int, component: int = 1, subcomponent: int = 1, repetition: int = 1) -> str:
        # Not `extract_field`: it drops what follows a lone backslash, and logs the text that it cannot read.
        part = self._parsed
        for index in (field, repetition - 1, component - 1, subcomponent - 1):
            parts = [part] if isinstance(part, str) else part
            part = parts[index] if index < len(parts) else ""
        if (escape := self._parsed.esc) in part:
            part = re.sub(_SEQUENCE.join([re.escape(escape)] * 2), self._unescaped, part)
        return "" if part == '""' else str(part).strip()

    def moment(self, field: int) -> dt.datetime | None:
        """A time stamp, on this site's clock."""
        if not (text := self.get(field)):
            return None
        with suppress(ValueError):
            if _TIME_STAMP.fullmatch(text):
                moment: dt.datetime = hl7.parse_datetime(text).replace(microsecond=0)
                is_zoned = moment.tzinfo and text[8].isdigit()  # A day alone has no time to convert.
                return (moment.astimezone() if is_zoned else moment).replace(tzinfo=None)
        raise InputError(f"{self.name}-{field} is not a time stamp with at least a year, a month and a day")

    def _unescaped(self, sequence: re.Match[str]) -> str:
        text: str = self._parsed.create_message([]).unescape(sequence[0], {"H": "", "N": ""})
        return text.encode("latin-1").decode(self._codec, errors="replace")  # Hexadecimal data is bytes.


def header_of(data: bytes) -> Hl7Segment:
    """The MSH segment, with each byte as one character. Raises InputError if the data is no HL7 message."""
    line = re.split(rb"[\r\n]", data[:8192].removeprefix(codecs.BOM_UTF8).lstrip())[0].decode("latin-1")
    if not re.match(r"MSH[!-/:-@\[-`{-~]{5}", line) or len(set(line[3:8])) < 5:
        raise InputError("the message does not start with an MSH segment and its five delimiters")
    return Hl7Segment(hl7.parse(line + line[3])[0])


EMPTY = Hl7Segment(hl7.parse("MSH|^~\\&|\rOBR|")[1])
"""Stands in for a segment that a message lacks."""


def segments_of(data: bytes) -> list[Hl7Segment]:
    """The segments after MSH, in the character set of MSH-18, or else in UTF-8. Raises InputError."""
    header = header_of(data)
    names = (header.get(18, repetition=each) for each in header.repetitions(18))
    codec = next((_CODECS[name] for name in names if name in _CODECS), "utf-8")
    # A name in another character set must not cost the results. An ID that is hit is refused later.
    text = data.decode(codec, errors="replace").lstrip("\ufeff").strip()
    lines = re.split(r"[\r\n]\s*", text, maxsplit=MAX_SEGMENTS)
    if len(lines) > MAX_SEGMENTS or sum(map(text.count, text[3:8])) > MAX_DELIMITERS:
        raise InputError(f"the message has over {MAX_SEGMENTS} segments or {MAX_DELIMITERS} delimiters")
    return [Hl7Segment(each, codec) for each in hl7.parse("\r".join([text[:8] + text[3], *lines[1:]]))[1:]]


def components(*texts: object) -> str:
    """A field in which any text stays text."""
    return "^".join(str(text).translate(_ESCAPED) for text in texts).rstrip("^")


def segment(name: str, fields: dict[int, str]) -> str:
    """From fields that are already encoded, by their numbers."""
    if name == "MSH":
        fields = {1: DELIMITERS[1:]} | {number - 1: text for number, text in fields.items()}
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))]).rstrip("|")


def joined(segments: Iterable[str]) -> str:
    return "".join(f"{each}\r" for each in segments)


def time_stamp(moment: dt.datetime) -> str:
    return f"{moment:%Y%m%d%H%M%S%z}"
