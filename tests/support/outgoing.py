"""A result on its way to another system."""

import datetime as dt

from hepacs.clinical.identity import PatientIdentity
from hepacs.domain.result import Diameter, Lesion, Result, Source
from hepacs_service.outgoing import Outgoing
from tests.support.hospital import SCAN_DATE
from tests.support.results import FIRST_DAY

_LINE = Diameter(slice_index=1, start=(0, 0), end=(9, 9))
RESULT = Result(
    **dict(FIRST_DAY),
    status="done",
    source=Source(
        study_instance_uid="1.2.3",
        series_instance_uid="1.2.3.4",
        sop_instance_uids=[],
        modality="CT",
        date=SCAN_DATE,
    ),
    liver_volume_ml=1480.24,
    lesions=[Lesion(number=1, volume_ml=31.4, long_axis_mm=44, long_axis=_LINE, is_index=True)],
)
PATIENT = PatientIdentity("007", "", dt.date(1960, 3, 15), "female", "Müller^Jane^^Dr")
MESSAGE = Outgoing(RESULT, PATIENT, "ACC1", "message-1", "1.2.3", b"%PDF-1.7 report")
LATER = dt.datetime(2024, 3, 15, 12, tzinfo=dt.UTC)
