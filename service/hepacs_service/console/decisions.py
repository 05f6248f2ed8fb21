"""What a reader decides about a mask, checked against the result that they saw."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from hepacs.domain.errors import FieldErrors, InputError
from hepacs.domain.prompt import Prompt, Prompts
from hepacs.domain.result import Result
from hepacs_service.console.entries import Strict


@dataclass(frozen=True)
class MaskEdit:
    accepted: bool
    """The mask becomes the reader's, without the rejected lesions."""
    rejected: frozenset[int]
    confirmed: frozenset[int]
    index_lesion: int | None
    diameters: tuple[Prompt, ...] = ()

    @property
    def mask_file(self) -> str | None:
        """The name of the file that holds the reader's correction, if this is one."""
        return "diameters.json" if self.diameters else "mask.nii.gz" if self.accepted else None

    def __bool__(self) -> bool:
        return bool(self.mask_file) or self.index_lesion is not None

    def __str__(self) -> str:
        parts = ["outlines accepted"] * self.accepted + ["diameters drawn"] * bool(self.diameters)
        parts += [f"lesion {number} rejected" for number in sorted(self.rejected)]
        parts += [f"lesion {number} confirmed" for number in sorted(self.confirmed)]
        return ", ".join(parts + [f"index lesion {self.index_lesion}"] * (self.index_lesion is not None))


class MaskDecisions(Strict):
    accept_mask: bool = Field(default=False, description="Implied by any entry in `lesions`.")
    lesions: dict[int, Literal["confirm", "reject"]] = Field(
        default={}, description="By number. To accept a mask, decide on each doubtful lesion."
    )
    index_lesion: int | None = None
    diameters: Prompts | None = Field(
        default=None, description="A line across each lesion that is to count. hepacs outlines them anew."
    )

    def edit_of(self, result: Result) -> MaskEdit:
        rejected = frozenset(number for number, verdict in self.lesions.items() if verdict == "reject")
        confirmed = frozenset(self.lesions) - rejected
        accepted = self.accept_mask or bool(self.lesions)
        edit = MaskEdit(accepted, rejected, confirmed, self.index_lesion, tuple(self.diameters or ()))
        if self.diameters and (accepted or self.index_lesion):
            raise FieldErrors({"diameters": "they replace the lesions, so decide on those afterwards"})
        if edit and result.mask_source is None:
            raise InputError("This version has no outlines.")
        known = {lesion.number for lesion in result.lesions}
        faults = {f"lesions.{number}": "there is no such lesion" for number in set(self.lesions) - known}
        if edit.accepted:
            undecided = {lesion.number for lesion in result.lesions if lesion.doubtful} - set(self.lesions)
            faults |= {
                f"lesions.{number}": "confirm or reject this doubtful lesion too" for number in undecided
            }
        counted = {lesion.number for lesion in result.lesions if not lesion.doubtful} | confirmed
        if self.index_lesion is not None and self.index_lesion not in counted - rejected:
            faults["index_lesion"] = (
                "the index lesion must be one that counts: not rejected, and not doubtful"
            )
        if faults:
            raise FieldErrors(faults)
        return edit
