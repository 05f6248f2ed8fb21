"""Settings of a job's course: the wait for it, the work on it, and the end of its images."""

from typing import Literal

from pydantic import Field

from hepacs.settings.base import SettingsModel

Queue = Literal["gpu", "cpu"]


class Intake(SettingsModel):
    """How long a study is waited for."""

    quiet_seconds: float = Field(default=10, ge=0, description="The wait for a better phase of a study.")
    patience_seconds: float = Field(
        default=60, ge=0, description="The wait for a series that nothing shows to be complete."
    )


class Worker(SettingsModel):
    """The processes that analyse."""

    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="Where the segmenter runs.")
    queues: list[Queue] = Field(
        default=["gpu", "cpu"], min_length=1, description="`gpu` segments; `cpu` does the rest."
    )
    processes: int = Field(default=1, ge=1, description="Jobs at a time.")
    radiomics_engine: Literal["hepacs", "pyradiomics"] = Field(
        default="hepacs", description="What computes the features."
    )
    lease_seconds: float = Field(default=60, gt=0, description="A silent worker loses its job after this.")
    time_limit_seconds: int = Field(default=1800, gt=0, description="An attempt is killed after this.")
    max_attempts: int = Field(default=3, ge=1, description="A job that kills this many workers is parked.")


class Retention(SettingsModel):
    """How long images are kept. Results are kept until they are erased."""

    other_series_days: float = Field(default=2, ge=0, le=36500, description="For series that are not used.")
    chosen_series_days: float = Field(default=30, ge=0, le=36500, description="For the series of each phase.")
