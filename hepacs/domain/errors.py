"""Failures that a person can act on. Their messages name the cause and never a patient."""


class HepacsError(Exception):
    """The work could not be done."""

    exit_status = 1


class InputError(HepacsError):
    """The input or the usage is wrong, so trying again cannot help."""

    exit_status = 2


class FieldErrors(InputError):
    """Entries that were refused. `faults` has the cause for each, by the name of its field."""

    def __init__(self, faults: dict[str, str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(f"{name}: {cause}." for name, cause in self.faults.items())


class GpuError(HepacsError):
    """The GPU cannot be used. After a CUDA error that lasts for the life of the process."""


class NeedsReview(HepacsError):
    """A result might be wrong, so a person has to look first."""

    exit_status = 3


class Skipped(HepacsError):
    """There is nothing here for hepacs to analyse."""

    exit_status = 3
