"""Every setting by its full name, for the commented file, the manual and the mending of typos."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from hepacs.settings.site import Settings


@dataclass(frozen=True)
class Setting:
    path: tuple[str, ...]
    field: FieldInfo

    @property
    def is_secret(self) -> bool:
        return SecretStr in get_args(self.field.annotation)

    @property
    def default(self) -> str | None:
        """In TOML. None if it is required, or unset until it is given."""
        return None if self.field.is_required() or self.field.default is None else as_toml(self.field.default)

    @property
    def meaning(self) -> str:
        kind = self.field.annotation
        choices = ", ".join(map(as_toml, get_args(kind))) if get_origin(kind) is Literal else ""
        return f"{self.field.description}" + (f" One of {choices}." if choices else "")


@dataclass(frozen=True)
class SettingsSection:
    path: tuple[str, ...]
    meaning: str
    settings: list[Setting]


def tables(
    section: type[BaseModel] = Settings, path: tuple[str, ...] = (), meaning: str | None = None
) -> Iterator[SettingsSection]:
    """A section, and then those within it."""
    fields = section.model_fields
    inner = {name: found for name, field in fields.items() if (found := _section_in(field))}
    own = [Setting((*path, name), field) for name, field in fields.items() if name not in inner]
    yield SettingsSection(path, meaning or section.__doc__ or "", own)
    for name, each in inner.items():
        yield from tables(each, (*path, name), fields[name].description)


def _section_in(field: FieldInfo) -> type[BaseModel] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(to_jsonable_python(value))
