"""The commented file that `hepacs init` writes."""

import textwrap

from hepacs.settings.catalogue import Setting, SettingsSection, as_toml, tables

_PEERS = ("peers",)
_INTRODUCTION = """\
## Settings of hepacs. To change one, remove the single # before it. Then run: hepacs doctor
## A value is the default unless it is called an example. A relative path starts at this file.
## An environment variable goes over this file, as HEPACS_LISTENER__PORT over listener.port.
## Keep secrets out of it: each has a setting that names a file.
"""


def commented_file() -> str:
    # Full names hold wherever they are uncommented, which [headers] would not. Only peers need a header,
    # and so they come last.
    ordered = sorted(tables(), key=lambda table: table.path[:1] == _PEERS)
    return _INTRODUCTION + "".join(map(_table, ordered))


def _table(table: SettingsSection) -> str:
    text = f"\n{'#' * 100}\n{_comment(table.meaning)}"
    if table.path == _PEERS:
        text += _comment("Begin each peer with this line, and keep all peers at the end of the file.")
        text += "# [[peers]]\n"
    return text + "".join(_setting(each) for each in table.settings if not each.is_secret)


def _setting(setting: Setting) -> str:
    name = ".".join(setting.path).removeprefix("peers.")
    if not setting.field.examples:
        return f"\n{_comment(setting.meaning)}# {name} = {setting.default}\n"
    note = "Needed in this section; an example:" if setting.field.is_required() else "An example:"
    return f"\n{_comment(f'{setting.meaning} {note}')}# {name} = {as_toml(setting.field.examples[0])}\n"


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="## ", subsequent_indent="## ") + "\n"
