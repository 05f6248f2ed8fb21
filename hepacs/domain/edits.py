"""A reader's corrections to the outlines. All points are in the analysed series' patient coordinates."""

import itertools
import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hepacs.domain.result import Phase, Value

MAX_EDITS = 300
MAX_STROKE_MM = 3000
EDITED_SUFFIX = ".outlines"
"""Of the file that stores the outcome, with each lesion's provenance."""

_Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
_Point = tuple[_Coordinate, _Coordinate, _Coordinate]


class DiameterEdit(Value):
    """Outlines the lesion across which the line lies: a new one, or in place of what was there."""

    tool: Literal["diameter"]
    start: _Point
    end: _Point
    phase: Phase = Field(default=Phase.ARTERIAL, description="The registered images on which it was drawn.")


class ClickEdit(Value):
    """Corrects the nearest lesion that was outlined from a diameter."""

    tool: Literal["include", "exclude"]
    point: _Point
    phase: Phase = Phase.ARTERIAL


class StrokeEdit(Value):
    """A brush adds to the lesion that it touches, or else starts a new one."""

    tool: Literal["brush", "erase"]
    points: tuple[_Point, ...] = Field(min_length=1, max_length=1000)
    radius_mm: float = Field(ge=0.5, le=25)
    structure: Literal["lesion", "liver"] = "lesion"
    axis: Literal[0, 1, 2] | None = Field(
        default=None, description="Keeps it to one slice, row or column. By default the brush is a ball."
    )

    @model_validator(mode="after")
    def _is_not_too_long(self) -> Self:
        if sum(itertools.starmap(math.dist, itertools.pairwise(self.points))) > MAX_STROKE_MM:
            raise ValueError(f"one stroke is at most {MAX_STROKE_MM:,} mm long")
        return self


class JoinEdit(Value):
    tool: Literal["join"]
    lesions: tuple[int, int]


class SplitEdit(Value):
    """Cuts the lesion that the line crosses, in all its slices."""

    tool: Literal["split"]
    start: _Point
    end: _Point
    towards: _Point = Field(description="A second direction of the cut: that in which the reader looks.")


class VerdictEdit(Value):
    tool: Literal["confirm", "reject"]
    lesion: int


Edit = Annotated[
    DiameterEdit | ClickEdit | StrokeEdit | JoinEdit | SplitEdit | VerdictEdit, Field(discriminator="tool")
]
Edits = Annotated[tuple[Edit, ...], Field(max_length=MAX_EDITS)]
"""In the order in which they were made. A lesion keeps its number, and a new one takes the next."""
