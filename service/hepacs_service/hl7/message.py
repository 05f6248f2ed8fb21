"""The pipe encoding of HL7 v2. A field is split only when asked for, so an attached PDF costs little."""

import codecs
import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import dataclass

from hepacs.domain.errors import InputError
from hepacs.tables.dates import read_moment

MAX_SEGMENTS = 20_000
DELIMITERS = "|^~\\&"

# The most fields of a segment, and repetitions or components of a field, that are told apart.
_MOST_PARTS = 64
_ESCAPES = "FSRET"
_ESCAPED = str.maketrans(
    {chr(control): " " for control in (*range(32), 127)}
    | {delimiter: f"\\{letter}\\" for delimiter, letter in zip(DELIMITERS, _ESCAPES, strict=True)}
)
_CODECS = {f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)} | {
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc-kr",
    "BIG-5": "big5",
    "ISO IR87": "iso2022-jp",
}
_MOMENT = re.compile(r"(\d{8})(?:(\d\d)(\d\d)?(\d\d)?(?:\.\d+)?)?([+-]\d{4})?")


@dataclass(frozen=True, repr=False)
class Segment:
    fields: list[str]
    """By their number in the standard, with the segment's name at 0."""
    delimiters: str

    @property
    def name(self) -> str:
        return self.fields[0]

    def raw(self, field: int) -> str:
        return self.fields[field] if field < len(self.fields) else ""

    def repetitions(self, field: int) -> list[str]:
        return self.raw(field).split(self.delimiters[2], _MOST_PARTS)

    def get(self, field: int, component: int = 1, subcomponent: int = 1, repetition: int = 0) -> str:
        """Plain text, and empty where it is absent or null."""
        text = self.repetitions(field)[repetition]
        for separator, index in ((self.delimiters[1], component), (self.delimiters[4], subcomponent)):
            text = "".join(text.split(separator, index)[index - 1 : index])
        return "" if text == '""' else self._unescaped(text).strip()

    def moment(self, field: int) -> dt.datetime | None:
        """A time stamp, on this site's clock."""
        if not (text := self.get(field)):
            return None
        try:
            if match := _MOMENT.fullmatch(text):
                day, hour, minute, second, zone = match.groups()
                text = f"{day} {hour}:{minute or '00'}:{second or '00'}{zone or ''}" if hour else day
                return read_moment(text)
        except InputError:
            pass
        raise InputError(f"{self.name}-{field} is not a time stamp with at least a year, a month and a day")

    def _unescaped(self, text: str) -> str:
        if (escape := self.delimiters[3]) not in text:
            return text
        plain = dict(zip(_ESCAPES, self.delimiters, strict=True)) | {"H": "", "N": ""}
        pattern = f"{re.escape(escape)}([FSRETHN]){re.escape(escape)}"
        return re.sub(pattern, lambda match: plain[match[1]], text)


def header_of(data: bytes) -> Segment:
    """The MSH segment, with each byte as one character. Raises InputError if the data is no HL7 message."""
    start = data[:8192].removeprefix(codecs.BOM_UTF8).lstrip().decode("latin-1")
    line = re.split(r"[\r\n]", start, maxsplit=1)[0]
    delimiters = line[3:8]
    if not line.startswith("MSH") or len(set(delimiters)) < 5 or any(each.isalnum() for each in delimiters):
        raise InputError("the message does not start with an MSH segment and its five delimiters")
    return Segment(["MSH", delimiters[0], *line.split(delimiters[0])[1:]], delimiters)


def segments_of(data: bytes) -> list[Segment]:
    """The segments after MSH, in the character set of MSH-18, or else in UTF-8."""
    header = header_of(data)
    codec = next((_CODECS[name] for name in header.repetitions(18) if name in _CODECS), "utf-8")
    # A name in another character set must not cost the results. An ID that is hit is refused later.
    text = data.decode(codec, errors="replace").strip("\ufeff \r\n")
    lines = re.split(r"[\r\n]+", text, maxsplit=MAX_SEGMENTS)
    if len(lines) > MAX_SEGMENTS:
        raise InputError(f"the message has over {MAX_SEGMENTS} segments")
    return [
        Segment(line.lstrip().split(header.delimiters[0], _MOST_PARTS), header.delimiters)
        for line in lines[1:]
    ]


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
