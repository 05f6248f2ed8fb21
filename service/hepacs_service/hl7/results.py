"""Reading patients and laboratory results from segments."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from hepacs.clinical.codings import variables_coded, verdict_of
from hepacs.clinical.header import identity_from_text
from hepacs.clinical.identity import MAX_LENGTH, PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import fitting_unit, observations_of, read_sent_value
from hepacs.clinical.variable import Kind, Variable
from hepacs.domain.codes import Code
from hepacs.domain.errors import InputError
from hepacs.settings import Clinical
from hepacs_service.hl7.message import EMPTY, Hl7Segment

SOURCE = "HL7"

# Table 0085. The others (in the lab, not asked, order detail) carry no result.
_STATUSES = {
    **dict.fromkeys("PRS", ResultStatus.PRELIMINARY),
    **dict.fromkeys("FUBV", ResultStatus.FINAL),
    **dict.fromkeys("CA", ResultStatus.CORRECTED),
    **dict.fromkeys("DWX", ResultStatus.CANCELLED),
}
_CANCELLING_CONTROLS = ("CA", "OC", "CR")
_HOSPITAL_NUMBERS = ("MR", "PI", "PT")


@dataclass
class OruContents:
    rows: list[ClinicalRow] = field(default_factory=list)
    cancelled_orders: list[tuple[PatientIdentity, Observation]] = field(default_factory=list)
    """Each with a cancellation that has no variable, as it stands for every result of the order."""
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
    read = partial(segment.get, number)
    listed = [
        (read(1, 1, each), read(4, 1, each) or read(4, 2, each), read(5, 1, each))
        for each in segment.repetitions(number) or [1]
    ]
    patient_id, authority, _ = max(
        listed,
        key=lambda each: (
            bool(each[0]),
            bool(issuer) and each[1].casefold() == issuer.casefold(),
            each[2] in _HOSPITAL_NUMBERS,
            not each[2],
        ),
    )
    if not patient_id:
        raise InputError(f"{segment.name}-{number} has no patient ID")
    PatientIdentity(patient_id, authority).check_storable()
    if "\ufffd" in patient_id + authority:
        raise InputError(f"{segment.name}-{number} is not in the character set that MSH-18 names")
    return patient_id, authority


def results_in(segments: list[Hl7Segment], settings: Clinical) -> OruContents:
    """The known tests of an ORU message. Others are passed over."""
    found = OruContents()
    for order in list(_orders(segments, settings.local_issuer)):
        request, control = order.request, order.control
        reference = request.get(3) or control.get(3) or request.get(2)
        if len(reference) > MAX_LENGTH or not reference.isprintable():
            raise InputError(f"the order number is not up to {MAX_LENGTH} printable characters")
        is_cancelled = request.get(25) == "X" or control.get(1) in _CANCELLING_CONTROLS
        report = Observation("", None, SOURCE, reference=reference, issued=request.moment(22))
        if is_cancelled and reference and not order.results:
            found.cancelled_orders.append((order.patient, replace(report, status=ResultStatus.CANCELLED)))
        types = [request.get(15, 1, part) for part in (1, 2)] + [request.get(15, 2)]
        types += [each.get(4, part) for each in order.specimens for part in (1, 2, 4, 5, 9)]
        specimen = " ".join(types).strip()[:400]
        for number, result in order.results:
            codings = [Code(*(result.get(3, start + offset) for offset in range(3))) for start in (1, 4)]
            variables = variables_coded(codings, settings.codes, specimen or request.get(4, 2))
            status = ResultStatus.CANCELLED if is_cancelled else _status(result, request)
            if not variables or status is None:
                continue
            place, observations = f"OBX {number} ({variables[0].label})", []
            try:
                dated = replace(report, status=status, taken=_taken(result, order))
                # A correction that cannot be read still says that the old value is wrong.
                observations = observations_of(None, variables, "", dated)
                observations = _observations(result, variables, dated)
            except InputError as error:
                found.faults.append(f"{place}: {error}.")
            if observations:
                found.rows.append(ClinicalRow(order.patient, observations, place))
    return found


def _orders(segments: list[Hl7Segment], local_issuer: str) -> Iterator[_Order]:
    patient, control, order, count = None, EMPTY, None, 0
    for segment in segments:
        if segment.name == "PID":
            patient, control, order = patient_of(segment, local_issuer), EMPTY, None
        elif segment.name == "ORC":
            control = segment
        elif segment.name == "SPM" and order:
            order.specimens.append(segment)
        elif segment.name in ("OBR", "OBX"):
            if patient is None:
                raise InputError("no PID segment says whose results these are")
            if segment.name == "OBR" or order is None:
                yield (order := _Order(patient, control, segment if segment.name == "OBR" else EMPTY))
                control = EMPTY
            if segment.name == "OBX":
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
    text = "" if report.status is ResultStatus.CANCELLED else _text(result, variables[0])
    return observations_of(read_sent_value(variables, text, unit), variables, unit, report)


def _text(result: Hl7Segment, variable: Variable) -> str:
    kind = result.get(2)
    if kind in ("CE", "CWE", "CNE"):
        return result.get(5, 2) or result.get(5)
    if kind in ("NM", "SN") and variable.kind is Kind.FLAG:
        return verdict_of([result.get(8)])
    if len(result.repetitions(5)) > 1:
        raise InputError("there are several values")
    return "".join(result.get(5, component) for component in range(1, 5)) if kind == "SN" else result.get(5)
