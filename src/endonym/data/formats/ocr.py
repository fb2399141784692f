"""Read scanned pages by OCR, with Tesseract."""

import io
import os
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

from endonym.data.file_io import read_bytes
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, ReadError, Records, UnreadableError
from endonym.text.languages import language_code, macrolanguage
from endonym.text.whitespace import tidy_whitespace

MAX_PIXELS = 80_000_000
_PAGE_TIMEOUT_SECONDS = 300


class OcrUnavailableError(UnreadableError):
    """Raised when Tesseract or its language data is missing, or no language was given."""


def read_image(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield one record for an image of a page, or for a TIFF of several pages."""
    from PIL import Image, ImageOps, ImageSequence

    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            image = Image.open(io.BytesIO(read_bytes(split)))
        except Image.UnidentifiedImageError:
            raise UnreadableError("it is not a picture") from None
    pages = []
    try:
        for page in ImageSequence.Iterator(image):
            if page.width * page.height > MAX_PIXELS:
                raise UnreadableError(f"it has over {MAX_PIXELS:,} pixels")
            pages.append(run_ocr(ImageOps.exif_transpose(page), options))
    except OcrUnavailableError as error:
        yield ReadError("needs_ocr", str(error))
        return
    text = tidy_whitespace("\n\n".join(pages))
    record = {"text": text, "ocr_pages": len(pages)}
    yield (
        Records.from_file(record)
        if text
        else ReadError("no_content", "Tesseract found no text in it")
    )


def run_ocr(page: Any, options: ReadOptions) -> str:
    """Return the text in a PIL image.

    The language is never guessed, because the wrong language model would misspell the text.
    """
    languages = _tesseract_languages(options)
    png = io.BytesIO()
    page.convert("RGBA" if page.has_transparency_data else "L").save(png, "PNG", compress_level=1)
    process = subprocess.run(
        ["tesseract", "stdin", "stdout", "-l", languages],
        input=png.getvalue(),
        capture_output=True,
        timeout=_PAGE_TIMEOUT_SECONDS,
        env={**os.environ, "OMP_THREAD_LIMIT": "1"},  # the workers already use the cores
    )
    if process.returncode:
        raise UnreadableError(
            f"Tesseract failed: {process.stderr.decode(errors='replace').strip()[:200]}"
        )
    return process.stdout.decode().strip()


def _tesseract_languages(options: ReadOptions) -> str:
    """Return Tesseract's `-l` argument, after checking that every language in it is installed."""
    if not shutil.which("tesseract"):
        raise OcrUnavailableError("it is a scan; install Tesseract (apt install tesseract-ocr)")
    if not (languages := options.ocr_language or options.language):
        raise OcrUnavailableError("it is a scan; name its --language")
    if not options.ocr_language and languages not in _installed_languages():
        languages = language_code(macrolanguage(languages))
    for name in languages.split("+"):
        if name not in _installed_languages():
            raise OcrUnavailableError(
                f"Tesseract lacks '{name}'; install it (apt install tesseract-ocr-{name}), "
                "or name another with --ocr-language"
            )
    return languages


@cache
def _installed_languages() -> list[str]:
    listing = subprocess.run(["tesseract", "--list-langs"], capture_output=True, text=True)
    return listing.stdout.splitlines()[1:]
