"""Pages from templates. All text is escaped, and results are worded by `hepacs.report.wording`."""

import datetime as dt
import math
import re
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hepacs.domain import codes
from hepacs.domain.identity import software_version
from hepacs.domain.result import DISCLAIMER
from hepacs.report import narrative, rounding, wording
from hepacs.store.base import now
from hepacs.store.tables import UPLOADED
from hepacs_service.console.state import console_of


def when(moment: dt.datetime | None, seconds: bool = False) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M{':%S' * seconds}}" if moment else ""


def duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"


def _ago(moment: dt.datetime) -> str:
    seconds = (now() - moment).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def _person(name: str) -> str:
    """DICOM's Family^Given^Middle, in each of its scripts."""
    forms = [[part for part in form.split("^") if part] for form in name.split("=")]
    return " / ".join(", ".join(filter(None, (parts[0], " ".join(parts[1:])))) for parts in forms if parts)


def _words(name: str) -> str:
    return wording.capitalised(str(name).replace("_", " "))


def _reason(text: str | None) -> str:
    """Without the command-line options that a page has buttons for."""
    return re.sub(r" Retry the job with --[^.]*\.", "", text or "")


def _markdown(text: str) -> Markup:
    """A model's card, without its title. HTML in it stays text."""
    from markdown_it import MarkdownIt

    body = text.partition("\n")[2] if text.startswith("# ") else text
    return Markup(MarkdownIt("commonmark", {"html": False}).enable("table").disable("image").render(body))


def _unit(unit: str) -> str:
    """UCUM, as people write it."""
    return {"a": "years", "mo": "months", "kg/m2": "kg/m²"}.get(unit, unit).replace("10*", "10^")


def _axis_end(highest: float) -> float:
    """A round number at or above `highest`, whose half is whole."""
    power = 10 ** math.floor(math.log10(max(highest, 1)))
    return next(step * power for step in (2, 4, 6, 8, 10) if step * power >= highest)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_templates.filters |= {"when": when, "duration": duration, "ago": _ago, "person": _person, "words": _words}
_templates.filters |= {
    "markdown": _markdown,
    "reason": _reason,
    "unit": _unit,
    "axis_end": _axis_end,
    "survival": wording.survival,
}
_templates.globals |= {
    "narrative": narrative,
    "rounding": rounding,
    "wording": wording,
    "codes": codes,
    "DISCLAIMER": DISCLAIMER,
    "UPLOADED": UPLOADED,
    "VERSION": software_version(),
}


def render(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    def with_query(path: str = "", **changes: object) -> str:
        """This page's address, or another's, with some of the parameters changed."""
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value}
        return f"{path or request.url.path}?{urlencode(query)}"

    console, visit = console_of(request), getattr(request.state, "visit", None)
    shared = {
        "visit": visit,
        "menu": [link for link in console.menu if visit and visit.may(link.role)],
        "settings": console.settings,
        "path": request.url.path,
        "with_query": with_query,
    }
    return HTMLResponse(_templates.get_template(template).render(shared | context), status)


def fragment(template: str, **context: Any) -> str:
    return _templates.get_template(template).render(context)
