"""The two ways to ask an archive: DICOM query and retrieve (PS3.4 C), and DICOMweb."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pydicom import Dataset
from pynetdicom import StoragePresentationContexts, build_context, build_role
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS, code_to_category

from hepacs.domain.errors import HepacsError
from hepacs.imaging.dicom.elements import strings
from hepacs.imaging.dicom.syntaxes import DECODABLE, IMAGE_CLASSES
from hepacs.settings import Peer, Settings
from hepacs_service.dicom import dicomweb
from hepacs_service.dicom.association import accepts, associated
from hepacs_service.dicom.fetch.query import MOST_MATCHES, RETURN_KEYS, Match, Query
from hepacs_service.dicom.storage import StorageProvider
from hepacs_service.intake.spool import LONGEST_MOVE_SECONDS

STUDY_ROOT_FIND = "1.2.840.10008.5.1.4.1.2.2.1"
STUDY_ROOT_MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
STUDY_ROOT_GET = "1.2.840.10008.5.1.4.1.2.2.3"
_LOW_PRIORITY = 2
_UNKNOWN_DESTINATION = 0xA801
_PAGE = 200
_PRIVATE_CLASSES = ("1.3.46.670589.11.0.0.12.2", "1.3.46.670589.11.0.0.12.4", "1.3.12.2.1107.5.9.1")
"""Philips's MR series data and exam card, and Siemens's non-image objects."""


class Incomplete(HepacsError):
    """The archive went through the whole study, but could not send some of its objects."""


def find(settings: Settings, peer: Peer, query: Query) -> list[Match]:
    """The oldest first."""
    found: dict[str, Match] = {}
    for count, match in enumerate(
        _search(settings, peer, query) if peer.dicomweb else _c_find(settings, peer, query)
    ):
        if count == MOST_MATCHES:
            raise HepacsError(f"{peer.ae_title} has over {MOST_MATCHES} such studies. Ask for fewer days.")
        if query.admits(match):
            found[match.study_instance_uid] = match
    return sorted(found.values(), key=lambda match: str(match.study_date))


def _search(settings: Settings, peer: Peer, query: Query) -> Iterator[Match]:
    exact = query.keys()
    yield from (found := list(islice(_pages(settings, peer, exact), MOST_MATCHES + 1)))
    # Orthanc 1.10 does not decode a query's escapes. `Query.admits` drops what else a wildcard matches.
    loose = {keyword: re.sub(r"[^A-Za-z0-9_.~/:@-]+", "*", value) for keyword, value in exact.items()}
    if not found and loose != exact:
        yield from _pages(settings, peer, loose)


def _pages(settings: Settings, peer: Peer, keys: dict[str, str]) -> Iterator[Match]:
    keys = keys | {"includefield": "StudyDescription", "limit": str(_PAGE)}
    seen: set[str] = set()
    offset, has_more = 0, False
    with dicomweb.DicomWebClient(settings, peer) as client:
        # A server may cut a page shorter than asked, so only a page with nothing new is the end.
        while True:
            answers, says_more = client.search(keys | {"offset": str(offset)})
            page = [Match.of(each) for each in answers]
            uids = {match.study_instance_uid for match in page}
            if uids <= seen:
                break
            seen, offset, has_more = seen | uids, offset + len(page), says_more
            yield from page
    # A full page that comes again is of a server that ignores the offset.
    if has_more or says_more or len(page) == _PAGE:
        raise HepacsError(
            f"{peer.ae_title} has more studies than the {len(seen)} that it lists. Ask for fewer days."
        )


def _c_find(settings: Settings, peer: Peer, query: Query) -> Iterator[Match]:
    with associated(settings, peer, [build_context(STUDY_ROOT_FIND)]) as association:
        if not accepts(association, STUDY_ROOT_FIND):
            raise HepacsError(f"{peer.ae_title} does not let {settings.listener.ae_title} search by C-FIND.")
        identifier = _identifier(dict.fromkeys(RETURN_KEYS, "") | query.keys())
        for answer, found in association.send_c_find(identifier, STUDY_ROOT_FIND, priority=_LOW_PRIORITY):
            status = _status(peer, answer)
            if found is not None:
                yield Match.of(found)
            elif status != 0:
                meaning = QR_FIND_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "it cut the list short"
                raise HepacsError(f"{peer.ae_title} ended the search with {status:04X}: {meaning}.")


def offers_get(settings: Settings, peer: Peer) -> bool:
    with associated(settings, peer, [build_context(STUDY_ROOT_GET)]) as association:
        return accepts(association, STUDY_ROOT_GET)


def download(
    settings: Settings, peer: Peer, study_uid: str, folder: Path, keep: Callable[[Path], None]
) -> None:
    """By WADO-RS or C-GET. Each object is a file in `folder`, which `keep` has to move if it wants it."""
    if not peer.dicomweb:
        _c_get(settings, peer, study_uid, folder, keep)
        return
    with dicomweb.DicomWebClient(settings, peer) as client:
        for file in client.retrieve(study_uid, folder):
            keep(file)


def _c_get(
    settings: Settings, peer: Peer, study_uid: str, folder: Path, keep: Callable[[Path], None]
) -> None:
    # The archive can send only what was agreed beforehand, and an association holds 128 contexts.
    classes = {
        *IMAGE_CLASSES,
        *_PRIVATE_CLASSES,
        *(str(context.abstract_syntax) for context in StoragePresentationContexts),
    }
    contexts = [build_context(STUDY_ROOT_GET), *(build_context(each, list(DECODABLE)) for each in classes)]
    roles = [build_role(each, scp_role=True) for each in classes]
    with associated(settings, peer, contexts, roles) as association:
        if not accepts(association, STUDY_ROOT_GET):
            raise HepacsError(f"{peer.ae_title} does not offer C-GET. Try --by move.")
        provider = StorageProvider(
            association, folder, settings.listener.max_object_mb, lambda file, _: keep(file)
        )
        identifier = _identifier({"StudyInstanceUID": study_uid})
        answers = list(association.send_c_get(identifier, STUDY_ROOT_GET, priority=_LOW_PRIORITY))
    if provider.first_error:
        raise provider.first_error
    _check_retrieval(settings, peer, answers)


def move(settings: Settings, peer: Peer, study_uid: str) -> None:
    """By C-MOVE, which has the archive send the study to the listener."""
    with associated(settings, peer, [build_context(STUDY_ROOT_MOVE)]) as association:
        if not accepts(association, STUDY_ROOT_MOVE):
            raise HepacsError(
                f"{peer.ae_title} does not let {settings.listener.ae_title} retrieve by C-MOVE."
            )
        association.dimse_timeout = association.network_timeout = LONGEST_MOVE_SECONDS
        identifier, title = _identifier({"StudyInstanceUID": study_uid}), settings.listener.ae_title
        answers = list(association.send_c_move(identifier, title, STUDY_ROOT_MOVE, priority=_LOW_PRIORITY))
    _check_retrieval(settings, peer, answers)


def _check_retrieval(
    settings: Settings, peer: Peer, answers: Sequence[tuple[Dataset, Dataset | None]]
) -> None:
    last, identifier = answers[-1]
    status = _status(peer, last)
    if status == _UNKNOWN_DESTINATION:
        raise HepacsError(f"{peer.ae_title} does not know where {settings.listener.ae_title} listens.")
    if code_to_category(status) not in ("Success", "Warning"):
        meaning = QR_MOVE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "no reason given"
        raise HepacsError(f"{peer.ae_title} ended the transfer with {status:04X}: {meaning}.")
    # The counts are optional in the last response (PS3.4 C.4.2.1.7), so every sign of a failure counts.
    counts = [each.get("NumberOfFailedSuboperations") or 0 for each, _ in answers]
    listed = strings(identifier, "FailedSOPInstanceUIDList") if identifier else ()
    failed = max(*counts, len(listed)) + (last.get("NumberOfRemainingSuboperations") or 0)
    only_warned = last.get("NumberOfFailedSuboperations") == 0 and last.get("NumberOfWarningSuboperations")
    if failed or (status != 0 and not only_warned):
        raise Incomplete(f"{peer.ae_title} could not send {failed or 'some'} of the study's objects.")


def _status(peer: Peer, answer: Dataset) -> int:
    if "Status" not in answer:
        raise HepacsError(f"{peer.ae_title} broke off the association or stopped answering.")
    return int(answer.Status)


def _identifier(keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in ({"QueryRetrieveLevel": "STUDY"} | keys).items():
        setattr(identifier, keyword, value)
    return identifier
