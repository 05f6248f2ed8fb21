"""What a reader gives for hepacs to outline a lesion: its diameter, and clicks that correct the outline."""

import math
from typing import Annotated, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from hepacs.domain.errors import InputError
from hepacs.domain.result import Phase, Value

Point = tuple[float, float, float]
"""In patient coordinates (LPS, mm)."""

LENGTHS_MM = (3, 400)
MAX_PROMPTS = 50


class Prompt(Value):
    """A line across a lesion, from edge to edge."""

    start: Point
    end: Point
    include: tuple[Point, ...] = Field(default=(), max_length=100, description="Also part of the lesion.")
    exclude: tuple[Point, ...] = Field(default=(), max_length=100, description="Not part of it.")
    phase: Phase = Field(default=Phase.ARTERIAL, description="The images whose coordinates these are.")

    @property
    def length_mm(self) -> float:
        return math.dist(self.start, self.end)

    @model_validator(mode="after")
    def _has_a_lesion_s_length(self) -> Self:
        least, most = LENGTHS_MM
        if not least <= self.length_mm <= most:
            raise ValueError(f"a diameter is {least} to {most} mm long, and this is {self.length_mm:.4g} mm")
        return self

    @classmethod
    def parse_all(cls, texts: list[str]) -> list[Self]:
        """Each from X1,Y1,Z1,X2,Y2,Z2. Raises InputError for anything else."""
        if len(texts) > MAX_PROMPTS:
            raise InputError(f"There are {len(texts)} diameters, and the limit is {MAX_PROMPTS}.")
        return [cls._parse(text) for text in texts]

    @classmethod
    def _parse(cls, text: str) -> Self:
        try:
            x1, y1, z1, x2, y2, z2 = map(float, text.split(","))
            return cls(start=(x1, y1, z1), end=(x2, y2, z2))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"--diameter={text}: {cause}.") from error
        except ValueError as error:
            raise InputError(f"--diameter={text}: give six numbers, as X1,Y1,Z1,X2,Y2,Z2.") from error


Prompts = Annotated[list[Prompt], Field(min_length=1, max_length=MAX_PROMPTS)]
PROMPTS = TypeAdapter[list[Prompt]](Prompts)
"""Reads and writes the JSON in which a job stores them."""
