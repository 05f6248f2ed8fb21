"""Finding a patient on the server, and reading the Observations that hepacs knows."""

import datetime as dt
import logging
import re
from dataclasses import replace
from typing import NamedTuple

from hepacs.clinical.codings import variables_coded, verdict_of
from hepacs.clinical.header import identity_from_text
from hepacs.clinical.identity import PatientIdentity
from hepacs.clinical.observation import ClinicalRow, Observation, ResultStatus
from hepacs.clinical.values import fitting_unit, read_sent_value
from hepacs.clinical.variable import Kind, Variable
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.codes import Code
from hepacs.domain.errors import InputError, NeedsReview
from hepacs.settings import Clinical
from hepacs.tables.dates import read_moment
from hepacs_service.fhir.client import Client, Resource, identifiers, objects, token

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
        if (is_same or patient.conflict_with(identity)) and re.fullmatch(
            r"[A-Za-z0-9.-]{1,128}", resource_id
        ):
            return ServerPatient(f"Patient/{resource_id}", identity)
    return None


def fetch_results(
    client: Client, patient: ServerPatient, since: dt.date, settings: Clinical
) -> list[ClinicalRow]:
    """A row for each result: those that age from `since` on, and lasting ones of any date."""
    rows = {}
    for ages in (True, False):
        wanted = [each for each in VARIABLES.values() if each.timing.ages == ages]
        names = {each.name for each in wanted}
        searched = [token(LOINC, code) for each in wanted for code in each.loinc]
        searched += [token("", code)[1:] for code, name in settings.codes.items() if name in names]
        limit = {"date": f"ge{since}"} if ages else {}
        resources = client.search("Observation", patient=patient.reference, code=",".join(searched), **limit)
        for resource in resources:
            if _is_about(resource, patient.reference) and (observation := _observation(resource, settings)):
                rows[observation] = ClinicalRow(patient.identity, [observation], "An Observation")
    return list(rows.values())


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


def _observation(resource: Resource, settings: Clinical) -> Observation | None:
    specimen = " ".join(str(each.get("display", "")) for each in objects(resource, "specimen"))
    variables = variables_coded(_codings(resource, "code"), settings.codes, specimen)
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
        return None
    reference = f"Observation/{resource.get('id')}"
    return reading and replace(reading.observed(SOURCE, taken), status=status, reference=reference)


def _text_and_unit(resource: Resource, variables: tuple[Variable, ...]) -> tuple[str, str]:
    for quantity in objects(resource, "valueQuantity"):
        if variables[0].kind is Kind.FLAG:
            return verdict_of(each.value for each in _codings(resource, "interpretation")), ""
        if quantity.get("value") is None:
            return "", ""
        units = [str(quantity.get(key) or "") for key in ("code", "unit")]
        return f"{quantity.get('comparator') or ''}{quantity['value']}", fitting_unit(variables, units)
    for concept in objects(resource, "valueCodeableConcept"):
        meanings = (each.meaning for each in _codings(resource, "valueCodeableConcept"))
        return next(filter(None, meanings), str(concept.get("text", ""))), ""
    plain = (resource[key] for key in ("valueBoolean", "valueInteger", "valueString") if key in resource)
    return str(next(plain, "")), ""
