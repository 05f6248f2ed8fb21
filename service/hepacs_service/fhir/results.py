"""Finding a patient on the server, and reading the Observations that hepacs knows."""

import datetime as dt
import logging
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hepacs.clinical.codings import UNREADABLE, UnreadTest, is_loinc, is_of_blood, variables_coded, verdict_of
from hepacs.clinical.header import identity_from_text
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import fitting_unit, read_sent_value
from hepacs.clinical.variable import Kind, Variable, unit_key
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.codes import Code
from hepacs.domain.errors import InputError, NeedsReview
from hepacs.settings import Clinical
from hepacs.tables.dates import read_moment
from hepacs_service.fhir.client import Client, IncompleteAnswer, Resource, identifiers, objects, token

SOURCE = "FHIR"
LOINC = "http://loinc.org"

# A result in any other status has no value, and the one that it had is withdrawn.
_STATUSES = {
    "preliminary": ResultStatus.PRELIMINARY,
    "final": ResultStatus.FINAL,
    "amended": ResultStatus.CORRECTED,
    "corrected": ResultStatus.CORRECTED,
}

log = logging.getLogger(__name__)


class ServerPatient(NamedTuple):
    reference: str
    identity: PatientIdentity
    """The scan's identifier, with the server's birth date and sex."""


@dataclass
class Fetched:
    rows: list[ClinicalRow] = field(default_factory=list)
    unread: Counter[UnreadTest] = field(default_factory=Counter)
    is_whole: bool = True
    """If not, a stored result that is missing here may still be on the server."""


def find_patient(client: Client, patient: PatientIdentity, local_issuer: str) -> ServerPatient | None:
    """The server's patient with this ID, if it is the site's own. Raises NeedsReview if there are two."""
    system = client.settings.identifier_system
    if not patient.patient_id or (
        local_issuer and not patient.matches(PatientIdentity(patient.patient_id), local_issuer)
    ):
        return None
    found = {
        str(each.get("id")): each
        for each in client.search("Patient", identifier=token(system, patient.patient_id))
        if patient.patient_id in identifiers(each, system)
        and not any(link.get("type") == "replaced-by" for link in objects(each, "link"))
    }
    if len(found) > 1:
        raise NeedsReview("The FHIR server has several patients with this ID.")
    for resource_id, resource in found.items():
        born, sex = str(resource.get("birthDate", "")), str(resource.get("gender", ""))[:1]
        identity = identity_from_text(*patient.key, born, sex)
        is_same = patient.matches(replace(identity, issuer=""), local_issuer)
        is_valid_id = re.fullmatch(r"[A-Za-z0-9.-]{1,128}", resource_id)
        if is_valid_id and (is_same or patient.conflict_with(identity)):
            return ServerPatient(f"Patient/{resource_id}", identity)
    return None


def fetch_results(
    client: Client, patient: ServerPatient, since: dt.date, settings: Clinical, into: Fetched
) -> None:
    """Add a row for each result: those that age from `since` on, and lasting ones of any date."""
    found: dict[Observation | UnreadTest | None, None] = {}
    for ages in (True, False):
        wanted = [each for each in VARIABLES.values() if each.timing.ages == ages]
        names = {each.name for each in wanted}
        searched = [token(LOINC, code) for each in wanted for code in each.loinc]
        searched += [token("", code)[1:] for code, name in settings.codes.items() if name in names]
        limit = {"date": f"ge{since}"} if ages else {}
        resources = client.search("Observation", patient=patient.reference, code=",".join(searched), **limit)
        try:
            for resource in (each for each in resources if _is_about(each, patient.reference)):
                found[_observation(resource, settings)] = None
        except IncompleteAnswer as error:
            log.warning("%s No stored result is withdrawn.", error)
            into.is_whole = False
    into.unread.update(each for each in found if isinstance(each, UnreadTest))
    into.rows += [
        ClinicalRow(patient.identity, [each], "An Observation")
        for each in found
        if isinstance(each, Observation)
    ]


def _is_about(resource: Resource, reference: str) -> bool:
    subjects = (
        str(each.get("reference")).partition("/_history/")[0] for each in objects(resource, "subject")
    )
    return any(f"/{subject}".endswith(f"/{reference}") for subject in subjects)


def _codings(resource: Resource, concept: str) -> list[Code]:
    return [
        Code(*(str(coding.get(key, "")) for key in ("code", "display", "system")))
        for coding in objects(resource, concept, "coding")
    ]


def _specimen(resource: Resource, codings: list[Code]) -> list[str]:
    """The codes and texts of its type. A reference's text is often only a number, so LOINC outranks it."""
    for each in objects(resource, "contained"):
        if each.get("resourceType") == "Specimen" and objects(each, "type"):
            texts = [text for coding in _codings(each, "type") for text in (coding.value, coding.meaning)]
            return [*texts, str(objects(each, "type")[0].get("text", ""))]
    texts = [str(each.get("display", "not named")) for each in objects(resource, "specimen")]
    has_loinc = any(is_loinc(each.value) for each in codings)
    return [each for each in texts if not has_loinc or not is_of_blood([], context=each)]


def _observation(resource: Resource, settings: Clinical) -> Observation | UnreadTest | None:
    if not (codings := _codings(resource, "code")):
        return None
    specimen = _specimen(resource, codings)
    variables = variables_coded(codings, settings.codes, specimen, "", settings.blood_specimens)
    if isinstance(variables, UnreadTest):
        return variables._replace(specimen="")  # A reference's text may name the patient.
    status = _STATUSES.get(str(resource.get("status")))
    if not variables or status is None:
        return None
    times = [resource.get("effectiveDateTime"), resource.get("effectiveInstant")]
    times += [period.get("start") for period in objects(resource, "effectivePeriod")]
    try:
        taken = next((read_moment(str(time)) for time in times if time), None)
        reading = read_sent_value(variables, *_text_and_unit(resource, variables))
    except InputError as error:
        log.warning("A FHIR Observation of %s was passed over: %s.", variables[0].label, error)
        return UnreadTest.of(codings, [], UNREADABLE)
    reference = f"Observation/{resource.get('id')}"
    return reading and replace(reading.observed(SOURCE, taken), status=status, reference=reference)


def _text_and_unit(resource: Resource, variables: tuple[Variable, ...]) -> tuple[str, str]:
    for quantity in objects(resource, "valueQuantity"):
        is_serology = variables[0].kind is Kind.FLAG
        if is_serology and (
            verdict := verdict_of(each.value for each in _codings(resource, "interpretation"))
        ):
            return verdict, ""
        if quantity.get("value") is None:
            return "", ""
        unit = fitting_unit(variables, [str(quantity.get(key) or "") for key in ("code", "unit")])
        if is_serology and unit_key(unit) not in variables[0].factors:
            raise InputError("a number needs an interpretation, or a unit with a known cut-off")
        return f"{quantity.get('comparator') or ''}{quantity['value']}", unit
    for concept in objects(resource, "valueCodeableConcept"):
        meanings = (each.meaning for each in _codings(resource, "valueCodeableConcept"))
        return next(filter(None, meanings), str(concept.get("text", ""))), ""
    plain = (resource[key] for key in ("valueBoolean", "valueInteger", "valueString") if key in resource)
    return str(next(plain, "")), ""
