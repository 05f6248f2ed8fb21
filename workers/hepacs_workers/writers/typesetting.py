"""Setting a page as a PDF with Typst, and taking a picture of that."""

import json
import re
import tempfile
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Final

import noto_cjk_sans_jp_regular
import numpy as np
import pymupdf_fonts
import pypdfium2
import typst
from numpy.typing import NDArray

from hepacs_workers.writers.header import plain

PIXELS_PER_INCH = 144
UNPRINTABLE = "[?]"

# For the archive. It also makes Typst refuse a character that no font has, where it would print a box.
_PDF_A: Final = "a-2b"
_PROBE = b'#set text(font: "FiraGO")\n#sys.inputs.text *#sys.inputs.text*'
_NOT_ASCII = re.compile(r"[^ -~]")
_TEMPLATE = Path(__file__).with_name("page.typ")
_PDFIUM = threading.Lock()
"""It may never run in two threads at once, even on different documents."""


def typeset(content: dict[str, Any]) -> bytes:
    """page.typ with its content, which reaches Typst as JSON and so is never read as markup."""
    given = json.dumps(_plain(content), ensure_ascii=False)
    printable = _NOT_ASCII.sub(lambda found: found[0] if _has_glyph(found[0]) else "\0", given)
    inputs = {"content": re.sub("\0+", UNPRINTABLE, printable)}
    if printable != given:
        inputs["unprintable"] = UNPRINTABLE
    return typst.compile(_TEMPLATE, font_paths=_fonts(), sys_inputs=inputs, pdf_standards=[_PDF_A])


def rendered(pdf: bytes) -> NDArray[np.uint8]:
    """The page in RGB. PDFium draws it in a quarter of the time that Typst needs for a PNG."""
    with _PDFIUM, pypdfium2.PdfDocument(pdf) as document:
        bitmap = document[0].render(scale=PIXELS_PER_INCH / 72, rev_byteorder=True)
        pixels = bitmap.to_numpy()
        bitmap.close()  # while the lock is held; the pixels are Python's own, and stay
    return np.asarray(pixels)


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
