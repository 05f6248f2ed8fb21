"""Setting a page with Typst, once, for both the PDF and the picture of it."""

import io
import json
import re
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Final, cast

import noto_cjk_sans_jp_regular
import pymupdf_fonts
import typst
from PIL import Image

from hepacs_workers.reports.header import plain

PIXELS_PER_INCH = 144
UNPRINTABLE = "[?]"

# For the archive. It also makes Typst refuse a character that no font has, where it would print a box.
_PDF_A: Final = "a-2b"
_PROBE = b'#set text(font: "FiraGO")\n#sys.inputs.text *#sys.inputs.text*'
_NOT_ASCII = re.compile(r"[^ -~]")
_TEMPLATE = Path(__file__).with_name("page.typ")


class Page:
    """page.typ with its content, which reaches Typst as JSON and so is never read as markup."""

    def __init__(self, content: dict[str, Any]) -> None:
        given = json.dumps(_plain(content), ensure_ascii=False)
        printable = _NOT_ASCII.sub(lambda found: found[0] if _has_glyph(found[0]) else "\0", given)
        inputs = {"content": re.sub("\0+", UNPRINTABLE, printable)}
        if printable != given:
            inputs["unprintable"] = UNPRINTABLE
        self._compiler = typst.Compiler(_TEMPLATE, font_paths=_fonts(), sys_inputs=inputs)

    def as_pdf(self) -> bytes:
        return cast(bytes, self._compiler.compile(format="pdf", pdf_standards=[_PDF_A]))

    def as_image(self) -> Image.Image:
        png = cast(bytes, self._compiler.compile(format="png", ppi=PIXELS_PER_INCH))
        return Image.open(io.BytesIO(png)).convert("RGB")


def _plain(content: Any) -> Any:
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    return plain(content) if isinstance(content, str) else content


@cache
def _fonts() -> typst.Fonts:
    return load_fonts(with_system_fonts=True)


def load_fonts(*, with_system_fonts: bool) -> typst.Fonts:
    """FiraGO has Latin, Greek, Cyrillic, Arabic, Hebrew, Thai, Georgian and Devanagari; Noto has CJK."""
    with tempfile.TemporaryDirectory(prefix="hepacs-fonts-") as folder:
        for name in ("figo", "figbo"):
            Path(folder, f"{name}.ttf").write_bytes(pymupdf_fonts.myfont(name))
        cjk = Path(str(noto_cjk_sans_jp_regular.FONT_PATH)).parent
        fonts = typst.Fonts(with_system_fonts, False, [folder, str(cjk)])
        # Typst reads a font on first use and keeps it, which has to happen while the files exist.
        typst.compile(_PROBE, font_paths=fonts, sys_inputs={"text": "a"})
    return fonts


@lru_cache(maxsize=4096)
def _has_glyph(character: str) -> bool:
    try:
        typst.compile(_PROBE, font_paths=_fonts(), sys_inputs={"text": character}, pdf_standards=[_PDF_A])
    except (typst.TypstError, UnicodeEncodeError):
        return False
    return True
