from hepacs.clinical.record import ClinicalRecord
from hepacs_export.cohorts.table import Outcome, Participant
from hepacs_export.tabular.dataset import Dataset


def test_a_centre_that_followed_nobody_to_the_horizon_does_not_count_by_its_deaths_alone():
    followed = {
        "old": [(10, True), (50, False)],
        "new": [(10, True), (20, False), (20, False)],
        "lost nobody": [(10, True)],
    }
    patients = [
        Participant(ClinicalRecord(), Outcome("AR", *outcome), centre=centre)
        for centre, outcomes in followed.items()
        for outcome in outcomes
    ]
    data = Dataset.of(patients, [])
    assert data.labels("OS-36-AR").weight.tolist() == [1, 1, 0, 0, 0, 1]
    assert data.labels("OS-12-AR").known.all()
