"""What the slice viewer and the process that draws for it tell each other."""

from pydantic import BaseModel, Field


class Window(BaseModel):
    name: str
    level: float
    width: float


class Slices(BaseModel):
    count: int = Field(description="Slices are numbered from 1.")
    widest: int = Field(description="The slice with the most liver.")
    left: str = Field(description="The patient's side at the picture's left: R for right, A for anterior.")
    top: str = Field(description="The same at its top: A, or H for head.")
    windows: list[Window] = Field(description="The first is the default.")


class Look(BaseModel):
    level: float | None = Field(default=None, ge=-1e12, le=1e12)
    width: float | None = Field(default=None, ge=1e-6, le=1e12)
    opacity: float = Field(default=0.8, ge=0, le=1, description="Of the mask.")
