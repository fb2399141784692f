"""Scanned pages, read by Tesseract."""

import io
import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

from endonym.data.file_io import read_whole
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records, Unreadable
from endonym.text.languages import language_code, macrolanguage
from endonym.text.whitespace import tidy

MAX_PIXELS = 80_000_000
_SECONDS_A_PAGE = 300


class NeedsOcr(Unreadable):
    """Tesseract, or its data for the language, is missing."""


def read_scan(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A picture of a page, or a TIFF of several."""
    from PIL import Image, ImageOps, ImageSequence

    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            picture = Image.open(io.BytesIO(read_whole(piece)))
        except Image.UnidentifiedImageError:
            raise Unreadable("it is not a picture") from None
    pages = []
    try:
        for page in ImageSequence.Iterator(picture):
            if page.width * page.height > MAX_PIXELS:
                raise Unreadable(f"it has over {MAX_PIXELS:,} pixels")
            pages.append(recognise(ImageOps.exif_transpose(page), reading))
    except NeedsOcr as error:
        yield Fault("needs_ocr", str(error))
        return
    text = tidy("\n\n".join(pages))
    record = {"text": text, "ocr_pages": len(pages)}
    yield Records.whole(record) if text else Fault("no_content", "Tesseract found no text in it")


def recognise(page: Any, reading: Reading) -> str:
    """The text in a picture. Never in a guessed language, whose model would misspell it."""
    languages = _languages(reading)
    png = io.BytesIO()
    page.convert("RGBA" if page.has_transparency_data else "L").save(png, "PNG", compress_level=1)
    done = subprocess.run(
        ["tesseract", "stdin", "stdout", "-l", languages],
        input=png.getvalue(),
        capture_output=True,
        timeout=_SECONDS_A_PAGE,
        env={**os.environ, "OMP_THREAD_LIMIT": "1"},  # the workers already use the cores
    )
    if done.returncode:
        raise Unreadable(f"Tesseract failed: {done.stderr.decode(errors='replace').strip()[:200]}")
    return done.stdout.decode().strip()


def _languages(reading: Reading) -> str:
    if not shutil.which("tesseract"):
        raise NeedsOcr("it is a scan; install Tesseract (apt install tesseract-ocr)")
    if not (wanted := reading.ocr_language or reading.language):
        raise NeedsOcr("it is a scan; name its --language")
    if not reading.ocr_language and wanted not in _installed():
        wanted = language_code(macrolanguage(wanted))
    for name in wanted.split("+"):
        if name not in _installed():
            raise NeedsOcr(
                f"Tesseract lacks '{name}'; install it (apt install tesseract-ocr-{name}), "
                "or name another with --ocr-language"
            )
    return wanted


@cache
def _installed() -> list[str]:
    listing = subprocess.run(["tesseract", "--list-langs"], capture_output=True, text=True)
    return listing.stdout.splitlines()[1:]
