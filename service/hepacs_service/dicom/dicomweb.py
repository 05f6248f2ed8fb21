"""The three DICOMweb calls that hepacs makes (PS3.18 10.4 to 10.6). Files pass byte for byte."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Self
from urllib.parse import quote, urlencode

import httpx
from pydicom import Dataset
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from hepacs.domain.errors import HepacsError
from hepacs.settings import Peer, Settings
from hepacs_service.credentials import authorization, trust
from hepacs_service.delivery.destination import BrokenOff, Unreachable
from hepacs_service.dicom.tls import show_certificate

_JSON = "application/dicom+json"
_MULTIPART = 'multipart/related; type="application/dicom"'
_LARGEST_JSON_MB = 64
_NOT_OF_THE_REQUEST = (401, 403, 407, 408, 429, 503)
"""Trouble with the server or the account, which any request would meet."""
_GATEWAY_LOST_IT = (502, 504)
_OF_MATCHING = re.compile(r"fuzzy|value ?matching", re.IGNORECASE)
"""The warnings of PS3.18 8.3.4 that do not say that results were left out."""


class DicomWebClient:
    """Raises Unreachable for a fault that may pass, and HepacsError for others. Neither quotes the server."""

    def __init__(self, settings: Settings, peer: Peer) -> None:
        assert peer.dicomweb
        self._name, self._server = peer.ae_title, peer.dicomweb
        self._max_object_mb = settings.listener.max_object_mb
        context = trust(self._server, "dicomweb")
        if peer.tls and settings.tls:
            context.load_verify_locations(settings.tls.ca_file)
            show_certificate(context, settings.tls)
        # It follows no redirect and takes no proxy, so nothing goes anywhere but to the named server.
        self._http = httpx.Client(
            base_url=str(self._server.url),
            verify=context,
            trust_env=False,
            timeout=httpx.Timeout(120, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def store(self, file: Path) -> int | None:
        """STOW-RS. Gives the failure reason, a DIMSE status, if the server did not store the file."""
        boundary = uuid.uuid4().hex
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        tail = f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f"{_MULTIPART}; boundary={boundary}",
            "Content-Length": str(len(head) + file.stat().st_size + len(tail)),  # not all servers take chunks
            "Accept": _JSON,
        }
        with self._request("POST", "studies", headers, chain([head], _pieces(file), [tail])) as response:
            if response.status_code not in (200, 202, 409):
                raise self._refusal(response)
            # A login page answers 200 too, so only the list of what was stored or not counts.
            for answer in self._datasets(response):
                for failed in answer.get("FailedSOPSequence") or []:
                    return int(failed.get("FailureReason") or 0x0110)
                if answer.get("ReferencedSOPSequence") and response.is_success:
                    return None
            raise HepacsError(f"{self._name} answered HTTP {response.status_code} and confirmed no object.")

    def search(self, keys: Mapping[str, str]) -> tuple[list[Dataset], bool]:
        """QIDO-RS: one page of studies, and whether the server says that there are more."""
        query = urlencode(keys, safe="/:@*", quote_via=quote)
        with self._request("GET", f"studies?{query}", {"Accept": _JSON}) as response:
            if not response.is_success:
                raise self._refusal(response)
            warnings = re.split(r"(?:^|,)\s*299\b", response.headers.get("Warning", ""))[1:]
            has_more = not all(map(_OF_MATCHING.search, warnings))
            return self._datasets(response), has_more or response.status_code == httpx.codes.PARTIAL_CONTENT

    def retrieve(self, study_uid: str, folder: Path) -> Iterator[Path]:
        """WADO-RS: each object of the study as a file in `folder`, as soon as it is whole."""
        headers = {"Accept": f"{_MULTIPART}; transfer-syntax=*"}
        with (
            self._request("GET", f"studies/{quote(study_uid, safe='')}", headers) as response,
            ExitStack() as files,
        ):
            if not response.is_success:
                raise self._refusal(response)
            boundary = parse_options_header(response.headers.get("Content-Type"))[1].get(b"boundary")
            if not boundary:
                raise HepacsError(f"{self._name} did not answer with a multipart message.")
            parts = _Parts(folder, files, self._max_object_mb)
            parser = MultipartParser(boundary, parts.callbacks())
            try:
                for chunk in response.iter_bytes(2**20):
                    parser.write(chunk)
                    while parts.whole:
                        yield parts.whole.pop(0)
            except FormParserError:
                raise HepacsError(f"{self._name} sent a damaged multipart message.") from None
            if not parts.ended or response.status_code == httpx.codes.PARTIAL_CONTENT:
                raise HepacsError(f"{self._name} sent only a part of the study.")

    @contextmanager
    def _request(
        self, method: str, path: str, headers: dict[str, str], content: Iterable[bytes] | None = None
    ) -> Iterator[httpx.Response]:
        headers = headers | authorization(self._server, "dicomweb")
        try:
            with self._http.stream(method, path, headers=headers, content=content) as response:
                if response.status_code in _NOT_OF_THE_REQUEST + _GATEWAY_LOST_IT:
                    trouble = BrokenOff if response.status_code in _GATEWAY_LOST_IT else Unreachable
                    raise trouble(str(self._refusal(response)))
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"{self._name} cannot be reached at {self._server.url}: {error}.") from None
        except httpx.HTTPError as error:
            raise BrokenOff(f"{self._name} broke off its answer ({type(error).__name__}).") from None

    def _refusal(self, response: httpx.Response) -> HepacsError:
        code = response.status_code
        return HepacsError(f"{self._name} answered HTTP {code}: {httpx.codes.get_reason_phrase(code)}.")

    def _datasets(self, response: httpx.Response) -> list[Dataset]:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _LARGEST_JSON_MB * 2**20:
                raise HepacsError(f"The answer of {self._name} is over {_LARGEST_JSON_MB} MB.")
        try:
            found = json.loads(body or "[]")
            return [Dataset.from_json(each) for each in (found if isinstance(found, list) else [found])]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise HepacsError(
                f"The answer of {self._name} is not DICOM JSON. Check its dicomweb url."
            ) from None


def _pieces(file: Path) -> Iterator[bytes]:
    with file.open("rb") as content:
        while piece := content.read(2**20):
            yield piece


class _Parts:
    """Writes the parts of a multipart message to files as the parser finds them."""

    _file: BinaryIO

    def __init__(self, folder: Path, files: ExitStack, max_mb: int) -> None:
        self._folder, self._files, self._max_mb = folder, files, max_mb
        self.whole: list[Path] = []
        self.ended = False

    def callbacks(self) -> Any:
        return {
            "on_headers_finished": self._begin,
            "on_part_data": self._write,
            "on_part_end": self._finish,
            "on_end": self._end,
        }

    def _begin(self) -> None:
        self._file = self._files.enter_context((self._folder / f"{uuid.uuid4().hex}.dcm").open("xb"))

    def _write(self, data: bytes, start: int, end: int) -> None:
        self._file.write(data[start:end])
        if self._file.tell() > self._max_mb * 2**20:
            raise HepacsError(f"An object is over the limit of {self._max_mb} MB.")

    def _finish(self) -> None:
        self._files.close()
        self.whole.append(Path(self._file.name))

    def _end(self) -> None:
        self.ended = True
