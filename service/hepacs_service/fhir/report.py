"""A result as one FHIR transaction: a DiagnosticReport, two Observations and a RiskAssessment."""

import base64
import datetime as dt
import uuid
from urllib.parse import urlencode

from hepacs.domain import codes
from hepacs.domain.result import SurvivalEstimate
from hepacs.report import wording
from hepacs.report.document import Document, Entry, Part, Quantity, Statement
from hepacs.settings import Settings
from hepacs_service.delivery.destination import Refusal
from hepacs_service.fhir.client import Client, Resource, identifiers, token
from hepacs_service.fhir.results import find_patient
from hepacs_service.outgoing import Outgoing, State, flattened

REPORTS = f"{codes.SCHEME_URI}.1"
"""The system of the identifiers that all versions of a study's report share."""
VERSIONS = f"{codes.SCHEME_URI}.2"
MESSAGES = f"{codes.SCHEME_URI}.3"
_STATUSES = {State.PRELIMINARY: "preliminary", State.SIGNED: "final", State.RETRACTED: "entered-in-error"}
# A report that has been final never becomes preliminary again.
_AFTER_FINAL = _STATUSES | {State.PRELIMINARY: "amended", State.SIGNED: "corrected"}
_UCUM = "http://unitsofmeasure.org"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"


def send_report(settings: Settings, message: Outgoing) -> None:
    """Put the result on the server in place of its earlier version. Sending it again changes nothing.

    Raises Unreachable if the server cannot be used now, and Refusal if it refuses the report.
    """
    assert settings.fhir
    with Client(settings.fhir) as client:
        found = client.search("DiagnosticReport", identifier=token(REPORTS, message.report_id))
        earlier = next((each for each in found if message.report_id in identifiers(each, REPORTS)), None)
        if earlier and _makes_needless(earlier, message):
            return
        if message.retracted_at:
            # A wrong patient is a reason to retract, so the patient is not matched again.
            if earlier:
                client.transact(_entries(message, earlier.get("subject")))
            return
        if (patient := find_patient(client, message.patient, settings.clinical.local_issuer)) is None:
            raise Refusal("The FHIR server has no patient with the ID and issuer of this scan.")
        if trait := message.patient.conflict_with(patient.identity):
            raise Refusal(f"The FHIR server's patient with this ID has another {trait} than the scan.")
        client.transact(_entries(message, {"reference": patient.reference}))


def _entries(message: Outgoing, subject: Resource | None) -> list[Resource]:
    """Every version updates the same four resources, so that no figure of an earlier one stays current."""
    result, name = message.result, message.report_id
    scanned = result.source.date if result.source else None
    statuses = _AFTER_FINAL if message.replaces_signed else _STATUSES
    common = {"status": statuses[message.state], "subject": subject}
    issued = message.issued_at.astimezone(dt.UTC).isoformat(timespec="seconds")
    observed = common | {"effectiveDateTime": scanned.isoformat() if scanned else None, "issued": issued}

    choice = result.recommendation and _concept(codes.CHOICES[result.recommendation.choice])
    advice = _observation(codes.RECOMMENDATION, message.document, Part.DECISION)
    advice = _entry("Observation", f"{name}-recommendation", observed | advice)
    liver = _observation(codes.LIVER_VOLUME, message.document, Part.MEASUREMENTS)
    liver = _entry("Observation", f"{name}-measurements", observed | liver)
    risk = {"occurrenceDateTime": issued, "basis": [_link(liver)]} | _assessment(message.document, scanned)
    risk = _entry("RiskAssessment", f"{name}-survival", common | risk)

    accession = {
        "type": {"coding": [{"system": f"{_TERMINOLOGY}/v2-0203", "code": "ACSN"}]},
        "value": message.accession_number,
    }
    study = {
        "type": "ImagingStudy",
        "identifier": {"system": "urn:dicom:uid", "value": f"urn:oid:{message.study_uid}"},
    }
    document = message.pdf and {
        "contentType": "application/pdf",
        "data": base64.b64encode(message.pdf).decode(),
    }
    report = {
        # In R4 a report's `result` takes only Observations.
        "extension": [
            {
                "url": "http://hl7.org/fhir/StructureDefinition/diagnosticReport-risk",
                "valueReference": _link(risk),
            }
        ],
        "identifier": [
            {"system": VERSIONS, "value": _version_of(message)},
            {"system": MESSAGES, "value": message.message_id},
            *([accession] if message.accession_number else []),
        ],
        "category": [{"coding": [{"system": f"{_TERMINOLOGY}/v2-0074", "code": "RAD"}]}],
        "code": _concept(codes.REPORT),
        "result": [_link(advice), _link(liver)],
        "imagingStudy": [study],
        "resultsInterpreter": [{"display": message.signed_by}] if message.signed_by else None,
        "conclusion": message.text,
        "conclusionCode": [choice or _concept(codes.STATUSES[result.status])],
        "presentedForm": [document] if document and not message.retracted_at else None,
    }
    return [_entry("DiagnosticReport", name, observed | report), advice, liver, risk]


def _makes_needless(report: Resource, message: Outgoing) -> bool:
    """Whether the server's report is this very one, or a later one that must not be overwritten."""
    return any(version >= _version_of(message) for version in identifiers(report, VERSIONS))


def _version_of(message: Outgoing) -> str:
    """Text that sorts by age. Version numbers do not: a result that needs review shares the next one's."""
    created = message.result.created_at.astimezone(dt.UTC)
    return f"{message.report_id}/{created:%Y%m%d%H%M%S%f}/{message.state:d}"


def _entry(kind: str, name: str, elements: Resource) -> Resource:
    names = [{"system": REPORTS, "value": name}, *elements.get("identifier", [])]
    resource = {"resourceType": kind} | elements | {"identifier": names}
    return {
        "fullUrl": uuid.uuid5(uuid.NAMESPACE_URL, f"{REPORTS}/{name}").urn,
        "resource": {key: value for key, value in resource.items() if value},  # FHIR allows nothing empty.
        "request": {"method": "PUT", "url": f"{kind}?{urlencode({'identifier': token(REPORTS, name)})}"},
    }


def _link(entry: Resource) -> Resource:
    return {"reference": entry["fullUrl"]}


def _concept(code: codes.Code, part: str = "") -> Resource:
    coding = {"system": codes.SCHEME_URI, "code": code.value, "display": code.meaning}
    return {"coding": [coding], "text": f"{code.meaning} ({part})" if part else code.meaning}


def _value(statement: Statement) -> Resource:
    if isinstance(value := statement.value, Quantity):
        return {
            "valueQuantity": {"value": value.rounded, "unit": value.unit, "system": _UCUM, "code": value.unit}
        }
    return {"valueString": value} if isinstance(value, str) else {"valueCodeableConcept": _concept(value)}


def _observation(code: codes.Code, document: Document, part: Part) -> Resource:
    """The statement with `code` is the value, and the others are components."""
    value: Resource = {"dataAbsentReason": {"text": document.headline}}
    components = []
    for statement in (*document.context, *flattened(document.statements(part))):
        if statement.code == code:
            value = _value(statement)
        elif statement.value != "":
            components.append({"code": _concept(statement.code, statement.part)} | _value(statement))
    category = [{"coding": [{"system": f"{_TERMINOLOGY}/observation-category", "code": "imaging"}]}]
    note = [{"text": document.disclaimer}]
    return {"category": category, "code": _concept(code), "note": note, "component": components} | value


def _assessment(document: Document, scanned: dt.date | None) -> Resource:
    survival = document.section("survival")
    notes = [each.value for each in survival.statements] or [
        "This version of the result has no survival estimate."
    ]
    inputs = [f"Input: {each.value}" for each in document.section("inputs").statements]
    return {
        "code": _concept(codes.SURVIVAL),
        "prediction": [_prediction(entry, scanned) for entry in survival.entries],
        "note": [{"text": text} for text in (*notes, *inputs, document.disclaimer)],
    }


def _prediction(entry: Entry, scanned: dt.date | None) -> Resource:
    estimate, (statement,) = entry.subject, entry.statements
    assert isinstance(estimate, SurvivalEstimate) and isinstance(statement.value, Quantity)
    prediction = {
        "outcome": _concept(statement.code),
        "probabilityDecimal": statement.value.rounded,  # a percentage, as RiskAssessment's rule ras-2 has it
        "rationale": f"{entry.text()}. The probability is of surviving, in per cent, as if "
        f"the resection were on the day of the scan. Evidence: {wording.evidence(estimate.evidence)}.",
    }
    if scanned:
        end = scanned + dt.timedelta(days=round(estimate.months * 30.4375))
        prediction["whenPeriod"] = {"start": scanned.isoformat(), "end": end.isoformat()}
    return prediction
