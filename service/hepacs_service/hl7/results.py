"""Reading patients and laboratory results from segments."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from hepacs.clinical.codings import UNREADABLE, UnreadTest, variables_coded, verdict_of
from hepacs.clinical.header import identity_from_text
from hepacs.clinical.identity import MAX_LENGTH, PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import fitting_unit, observations_of, read_sent_value
from hepacs.clinical.variable import Kind, Variable, unit_key
from hepacs.clinical.vocabulary import LABORATORY
from hepacs.domain.codes import Code
from hepacs.domain.errors import InputError
from hepacs.settings import Clinical
from hepacs_service.hl7.message import EMPTY, Hl7Segment

SOURCE = "HL7"
RESULT_TYPES, ORDER_TYPES = ("ORU", "OUL"), ("ORM", "OML")

# Table 0085. The others (in the lab, not asked, order detail) carry no result.
_STATUSES = {
    **dict.fromkeys("PRS", ResultStatus.PRELIMINARY),
    **dict.fromkeys("FUBV", ResultStatus.FINAL),
    **dict.fromkeys("CA", ResultStatus.CORRECTED),
    **dict.fromkeys("DWX", ResultStatus.CANCELLED),
}
_CANCELLING_CONTROLS = ("CA", "OC", "CR")
_HOSPITAL_NUMBERS = ("MR", "PI", "PT", "MRN", "MRT")
# Table 0203: of accounts, visits, orders, insurance and documents.
_OTHER_NUMBERS = ("AN", "VN", "ACSN", "FILL", "PLAC", "SS", "DL", "PPN", "MA", "MC", "MB", "SN", "TAX", "EN")


@dataclass
class MessageContents:
    rows: list[ClinicalRow] = field(default_factory=list)
    cancelled_orders: list[tuple[PatientIdentity, Observation]] = field(default_factory=list)
    """Each with a cancellation that has no variable, as it stands for every result of the order."""
    unread: Counter[UnreadTest] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


@dataclass
class _Order:
    patient: PatientIdentity
    control: Hl7Segment
    request: Hl7Segment
    specimens: list[Hl7Segment] = field(default_factory=list)
    results: list[tuple[int, Hl7Segment]] = field(default_factory=list)


def patient_of(pid: Hl7Segment, local_issuer: str) -> PatientIdentity:
    patient_id, issuer = identifier_in(pid, 3, local_issuer)
    return identity_from_text(patient_id, issuer, pid.get(7)[:8], pid.get(8))


def identifier_in(segment: Hl7Segment, number: int, issuer: str) -> tuple[str, str]:
    """From a list: that of `issuer` before others, and a hospital number before other kinds."""
    read, listed = partial(segment.get, number), []
    for each in segment.repetitions(number):
        # An authority has a name and an OID, and scans may carry either.
        names, kind = [read(4, part, each) for part in (1, 2)], read(5, 1, each).upper()
        own = next((name for name in names if name and name.casefold() == issuer.casefold()), "")
        # Any other kind of number is told from a hospital number only by its authority.
        if (
            read(1, 1, each)
            and kind not in _OTHER_NUMBERS
            and (kind in ("", *_HOSPITAL_NUMBERS) or any(names))
        ):
            rank = bool(own), kind in _HOSPITAL_NUMBERS, not kind
            listed.append((rank, read(1, 1, each), own or names[0] or names[1]))
    _, patient_id, authority = max(listed, key=lambda each: each[0], default=((), "", ""))
    if not patient_id:
        raise InputError(f"{segment.name}-{number} has no patient ID that is a hospital number")
    PatientIdentity(patient_id, authority).check_storable()
    if "\ufffd" in patient_id + authority:
        raise InputError(f"{segment.name}-{number} is not in the character set that MSH-18 names")
    return patient_id, authority


def results_in(segments: list[Hl7Segment], settings: Clinical, kind: str = "ORU^R01") -> MessageContents:
    """The results and cancellations in a message of this type and event. An order carries no results."""
    found = MessageContents()
    for order in list(_orders(segments, settings.local_issuer, kind)):
        request, control = order.request, order.control
        placer = request.get(2) or control.get(2)
        reference = request.get(3) or control.get(3) or placer
        if any(len(each) > MAX_LENGTH or not each.isprintable() for each in (reference, placer)):
            raise InputError(f"the order number is not up to {MAX_LENGTH} printable characters")
        is_cancelled = (
            request.get(25) == "X" or control.get(1) in _CANCELLING_CONTROLS or control.get(5) == "CA"
        )
        report = Observation("", None, SOURCE, reference=reference, placer=placer, issued=request.moment(22))
        results = [] if kind.startswith(ORDER_TYPES) else order.results
        if is_cancelled and not results:
            if not reference:
                raise InputError("the cancellation names no order number")
            found.cancelled_orders.append((order.patient, replace(report, status=ResultStatus.CANCELLED)))
        for number, result in results:
            if status := ResultStatus.CANCELLED if is_cancelled else _status(result, request):
                _read_result(number, result, order, replace(report, status=status), settings, found)
    return found


def _read_result(
    number: int,
    result: Hl7Segment,
    order: _Order,
    report: Observation,
    settings: Clinical,
    found: MessageContents,
) -> None:
    specimen = [each.get(4, part) for each in order.specimens for part in (1, 2, 4, 5, 9)]
    specimen += [order.request.get(15, 1, 1), order.request.get(15, 1, 2)]
    codings = [Code(*(result.get(3, start + offset) for offset in range(3))) for start in (1, 4)]
    variables = variables_coded(
        codings, settings.codes, specimen, order.request.get(4, 2), settings.blood_specimens
    )
    if isinstance(variables, UnreadTest):
        found.unread[variables] += 1
    elif variables:
        place, observations = f"OBX {number} ({variables[0].label})", []
        try:
            dated = replace(report, taken=_taken(result, order))
            # A correction that cannot be read still says that the old value is wrong.
            observations = observations_of(None, variables, "", dated)
            observations = _observations(result, variables, dated)
        except InputError as error:
            found.faults.append(f"{place}: {error}.")
            found.unread[UnreadTest.of(codings, specimen, UNREADABLE)] += 1
        if observations:
            found.rows.append(ClinicalRow(order.patient, observations, place))


def _orders(segments: list[Hl7Segment], local_issuer: str, kind: str) -> Iterator[_Order]:
    """Each order is whole only once the next has begun. Message types differ in where ORC and SPM stand."""
    specimen_leads = kind in ("OUL^R21", "OUL^R22", "OUL^R23")
    control_follows = kind.startswith("OUL") and kind != "OUL^R21"
    patient, order, specimens, count = None, None, list[Hl7Segment](), 0
    for segment in segments:
        if segment.name == "PID":
            patient, order, specimens = patient_of(segment, local_issuer), None, []
        elif segment.name == "SPM" and specimen_leads:
            order, specimens = None, [segment]
        elif segment.name == "SPM" and order:
            order.specimens.append(segment)
        elif segment.name in ("ORC", "OBR", "OBX"):
            if patient is None:
                raise InputError("no PID segment says whose results these are")
            starts = segment.name == "ORC" and not control_follows
            starts |= segment.name == "OBR" and bool(order and (order.request is not EMPTY or order.results))
            if order is None or starts:
                yield (order := _Order(patient, EMPTY, EMPTY, list(specimens)))
            if segment.name == "ORC":
                order.control = segment
            elif segment.name == "OBR":
                order.request = segment
            else:
                order.results.append((count := count + 1, segment))


def _status(result: Hl7Segment, request: Hl7Segment) -> ResultStatus | None:
    if status := result.get(11):
        return _STATUSES.get(status)
    return {"P": ResultStatus.PRELIMINARY, "C": ResultStatus.CORRECTED}.get(
        request.get(25), ResultStatus.FINAL
    )


def _taken(result: Hl7Segment, order: _Order) -> dt.datetime | None:
    return (
        result.moment(14)
        or order.request.moment(7)
        or next((each.moment(17) for each in order.specimens), None)
    )


def _observations(
    result: Hl7Segment, variables: tuple[Variable, ...], report: Observation
) -> list[Observation]:
    # Some senders leave the caret of 10^9/L unescaped, and some put the unit in the second component.
    unit = fitting_unit(variables, [result.get(6), result.get(6, 2), f"{result.get(6)}{result.get(6, 2)}"])
    text = "" if report.status is ResultStatus.CANCELLED else _text(result, variables[0], unit)
    return observations_of(read_sent_value(variables, text, unit), variables, unit, report)


def _text(result: Hl7Segment, variable: Variable, unit: str) -> str:
    kind = result.get(2)
    if kind in ("CE", "CWE", "CNE"):
        return result.get(5, 2) or result.get(5)
    if variable.kind is Kind.FLAG and any(map(str.isdigit, result.get(5) + result.get(5, 2))):
        if verdict := verdict_of(result.get(8, repetition=each) for each in result.repetitions(8)):
            return verdict
        if kind in ("NM", "SN") and variable in LABORATORY and unit_key(unit) not in variable.factors:
            raise InputError("a number needs POS or NEG in OBX-8, or a unit with a known cut-off")
    if len(result.repetitions(5)) > 1:
        raise InputError("there are several values")
    return "".join(result.get(5, component) for component in range(1, 5)) if kind == "SN" else result.get(5)
