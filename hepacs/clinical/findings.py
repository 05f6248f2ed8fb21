"""Which study, and which lesion, a reader's finding is about."""

import datetime as dt
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hepacs.clinical.observation import Observation
from hepacs.clinical.variable import Timing
from hepacs.clinical.vocabulary import VARIABLES
from hepacs.domain.result import Result

READING_DAYS = 14
"""How long after a scan a finding that names none may have been read from it."""
NAMED = "study "
"""Starts the reference of a finding that names its study, by accession number or UID."""
OF_A_LESION = frozenset(
    {"tumour_size", "unclear_border", "capsule", "satellites", "expected_margin", "couinaud_segments"}
    | {"planned_remnant", "remnant_volume", "major_resection", "ablation_feasible", "non_smooth_margin"}
    | {"peritumoural_enhancement", "peritumoural_hypointensity", "planned_operation", "planned_segments"}
)
"""The findings that describe the index lesion. The others, such as invasion, are of the whole study."""


class KnownStudy(NamedTuple):
    id: int
    date: dt.date | None
    names: Collection[str] = ()
    """Its accession number and its UID."""

    def is_named_by(self, finding: Observation) -> bool:
        return bool(finding.reference) and finding.reference.removeprefix(NAMED) in self.names


def is_finding(observation: Observation) -> bool:
    return observation.of_scan or VARIABLES[observation.variable].timing is Timing.FINDING


def index_lesion_of(result: Result | None) -> str | None:
    """Its tracking UID."""
    if result is None or result.source is None:
        return None
    return next((each.identity_in(result.source) for each in result.lesions if each.is_index), None)


def study_of(finding: Observation, studies: Sequence[KnownStudy], window_days: int) -> int | None:
    """The one of a patient's studies that a finding is about, or None where that cannot be told.

    A date stands in for a study only while no other study could be meant.
    """
    if finding.of_scan:
        return finding.study
    candidates = [each for each in studies if each.is_named_by(finding)]
    if not candidates and finding.day and not finding.reference.startswith(NAMED):
        gaps = {each.id: (finding.day - each.date).days for each in studies if each.date}
        same_day = [each for each in studies if gaps.get(each.id) == 0]
        # It stays with its study, unless that was only near, and one of its very day has come since.
        if finding.study is not None and (not same_day or gaps.get(finding.study, 0) == 0):
            return finding.study
        near = [each for each in studies if each.date and -window_days <= gaps[each.id] <= READING_DAYS]
        candidates = same_day or near
    return candidates[0].id if len(candidates) == 1 else None
