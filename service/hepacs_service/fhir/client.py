"""Searches and transactions on one FHIR server, within fixed limits."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, Self

import httpx

from hepacs.domain.errors import HepacsError
from hepacs.settings import Fhir
from hepacs_service.credentials import authorization, trust
from hepacs_service.delivery.destination import BrokenOff, Refusal, Unreachable

Resource = dict[str, Any]

MAX_PAGES = 200
MAX_PAGE_BYTES = 32 * 2**20
ANSWER_SECONDS = 60
_MEDIA_TYPE = "application/fhir+json"
_HEADERS = {"Accept": _MEDIA_TYPE, "Accept-Encoding": "identity", "Prefer": "return=minimal"}
_PASSING = (401, 408, 429, 503)
# The types of issue by which a search that succeeds says that it left matches out.
_GAPS = (
    *("incomplete", "too-costly", "too-long", "suppressed", "forbidden", "security"),
    *("transient", "timeout", "throttled", "lock-error", "no-store", "exception"),
)
_FROM_A_GATEWAY = (502, 504)


class IncompleteAnswer(HepacsError):
    """The server says, or its count shows, that it left matches out."""


def token(system: str, code: str) -> str:
    """A search value in which any text stays text."""
    escapes = str.maketrans({special: f"\\{special}" for special in "\\|,$"})
    return f"{system.translate(escapes)}|{code.translate(escapes)}"


class Client:
    """Raises Unreachable for a fault that may pass, and HepacsError for others. Neither quotes the server."""

    def __init__(self, settings: Fhir) -> None:
        self.settings = settings
        self.base = httpx.URL(str(settings.url).rstrip("/") + "/")
        # A bare transport follows no redirect, takes no proxy from the environment and logs no URL.
        self._transport = httpx.HTTPTransport(verify=trust(settings, "fhir"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def search(self, kind: str, **parameters: str) -> Iterator[Resource]:
        """The matches on all pages. A server may ignore a parameter, so the caller checks what it gets.

        Raises IncompleteAnswer after the last match, if there are more than the server gave.
        """
        matches, total, is_partial = set(), 0, False
        url = self.base.join(kind).copy_with(params={"_count": "200", **parameters})
        for _ in range(MAX_PAGES):
            bundle = self._exchange("GET", url, f"a search for {kind}")
            found = objects(bundle, "entry", "resource")
            for match in (each for each in found if each.get("resourceType") == kind):
                matches.add(str(match.get("id")))
                yield match
            total = max(total, bundle["total"]) if isinstance(bundle.get("total"), int) else total
            is_partial |= any(_tells_of_gaps(issue) for each in found for issue in objects(each, "issue"))
            if not (links := [each for each in objects(bundle, "link") if each.get("relation") == "next"]):
                if is_partial or len(matches) < total:
                    raise IncompleteAnswer(f"The FHIR server's answer to a search for {kind} is incomplete.")
                return
            url = self._own(url, links[0].get("url"))
        raise HepacsError(f"The FHIR server's answer to a search for {kind} has over {MAX_PAGES} pages.")

    def transact(self, entries: list[Resource]) -> None:
        bundle = {"resourceType": "Bundle", "type": "transaction", "entry": entries}
        root = httpx.URL(str(self.base).rstrip("/"))
        reply = self._exchange("POST", root, "the report", json.dumps(bundle).encode())
        statuses = [str(each.get("status")) for each in objects(reply, "entry", "response")]
        if len(statuses) != len(entries) or not all(status.startswith("2") for status in statuses):
            raise HepacsError("The FHIR server did not confirm every part of the report.")

    def _own(self, page: httpx.URL, link: object) -> httpx.URL:
        try:
            url = page.join(str(link))
        except (httpx.InvalidURL, ValueError):
            raise HepacsError("The FHIR server's link to the next page is not a URL.") from None
        if (url.scheme, url.host, url.port) != (self.base.scheme, self.base.host, self.base.port):
            raise HepacsError(
                "The FHIR server's next page is under another origin than fhir.url, so the link was not "
                "followed. Give the server its public base URL."
            )
        return url

    def _exchange(self, method: str, url: httpx.URL, what: str, content: bytes | None = None) -> Resource:
        headers = _HEADERS | authorization(self.settings, "fhir")
        headers |= {"Content-Type": _MEDIA_TYPE} if content else {}
        limits = {"timeout": httpx.Timeout(ANSWER_SECONDS, connect=10).as_dict()}
        body = self._answer(
            httpx.Request(method, url, headers=headers, content=content, extensions=limits), what
        )
        try:
            bundle = json.loads(body)
        except (ValueError, RecursionError):
            bundle = None
        if not isinstance(bundle, dict) or bundle.get("resourceType") != "Bundle":
            raise HepacsError(f"The FHIR server's answer to {what} is not a Bundle in JSON.")
        return bundle

    def _answer(self, request: httpx.Request, what: str) -> bytearray:
        # What was posted may have been stored, even though no answer says so.
        unanswered = BrokenOff if request.method == "POST" else Unreachable
        deadline, body = time.monotonic() + ANSWER_SECONDS, bytearray()
        try:
            with closing(self._transport.handle_request(request)) as response:
                if not response.is_success:
                    status = response.status_code
                    failure = Unreachable if status in _PASSING else Refusal
                    failure = unanswered if status in _FROM_A_GATEWAY else failure
                    raise failure(f"The FHIR server answered {what} with HTTP {status}.")
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_PAGE_BYTES:
                        raise HepacsError(f"The FHIR server's answer is over {MAX_PAGE_BYTES // 2**20} MiB.")
                    if time.monotonic() > deadline:
                        raise unanswered(f"The FHIR server took over {ANSWER_SECONDS} s to answer.")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"The FHIR server cannot be reached: {error}.") from None
        except httpx.HTTPError as error:
            raise unanswered(f"The FHIR server did not answer {what}: {type(error).__name__}.") from None
        return body


def _tells_of_gaps(issue: Resource) -> bool:
    return issue.get("severity") in ("error", "fatal") or issue.get("code") in _GAPS


def objects(resource: Resource, *path: str) -> list[Resource]:
    """The JSON objects down a path, whether its elements repeat, are single, are absent or are malformed."""
    found = [resource]
    for name in path:
        lists = (value if isinstance(value := each.get(name), list) else [value] for each in found)
        found = [each for each in chain.from_iterable(lists) if isinstance(each, dict)]
    return found


def identifiers(resource: Resource, system: str) -> list[str]:
    own = (each.get("value") for each in objects(resource, "identifier") if each.get("system") == system)
    return [value for value in own if isinstance(value, str)]
