"""Every clinical variable that hepacs knows, by name, LOINC code and usual spellings."""

from hepacs.clinical.variable import Variable, spelling_key
from hepacs.clinical.vocabulary.laboratory import LABORATORY
from hepacs.clinical.vocabulary.patient import FINDINGS, FOLLOW_UP_VARIABLES, PATIENT, SCORES

GROUPS: dict[str, tuple[Variable, ...]] = {
    "Patient": PATIENT,
    "Laboratory": LABORATORY,
    "Reader's findings": FINDINGS,
    "Scores and stages": SCORES,
    "Treatment and follow-up": FOLLOW_UP_VARIABLES,
}
VARIABLES: dict[str, Variable] = {variable.name: variable for group in GROUPS.values() for variable in group}

RESECTION_BASELINE = (
    *("cirrhosis", "bclc", "hepatitis_c", "bmi", "bilirubin", "albumin", "ast", "ggt"),
    *("pt", "afp", "cea", "wbc", "platelets", "inr", "age", "direct_bilirubin"),
)
"""The sixteen clinical inputs of the published resection models."""

_BY_KEY: dict[str, list[Variable]] = {}
for _variable in VARIABLES.values():
    _spellings = (_variable.name, _variable.label, *_variable.spellings, *_variable.loinc)
    for _key in {spelling_key(spelling) for spelling in _spellings}:
        _BY_KEY.setdefault(_key, []).append(_variable)


def variables_called(text: str) -> tuple[Variable, ...]:
    """The variables that a name, spelling or LOINC code may mean: several where only the unit can tell."""
    return tuple(_BY_KEY.get(spelling_key(text), ()))
