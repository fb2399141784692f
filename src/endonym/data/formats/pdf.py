"""PDF files: their own text where they have it, and Tesseract's where a page is a picture."""

import math
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from endonym.data.file_io import read_whole
from endonym.data.formats.ocr import MAX_PIXELS, NeedsOcr, recognise
from endonym.data.read_options import Reading
from endonym.data.records import MAX_DOCUMENT, Fault, Piece, Records, Unreadable
from endonym.text.whitespace import tidy

MAX_PAGES = 10_000
MAX_STREAM = MAX_DOCUMENT // 2
_DEFLATED = re.compile(rb"stream\r?\n(?=x)")
_DPI = 300
_STAMP = 40  # characters: a page with so little text beside a large picture is a scan
_PDFIUM = threading.Lock()  # it must not be entered from two threads
_HYPHENATED = re.compile("(\\w*+)[\x02\ufffe]\n?(\\w*+)")


def read_pdf(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """One document, with a blank line between pages. A scan that cannot be read is named."""
    import pypdfium2

    from endonym.text.line_unwrapping import unwrap

    data = read_whole(piece)
    _refuse_bombs(data)
    pages, faults, scanned = [], [], 0
    with _PDFIUM, pypdfium2.PdfDocument(data) as pdf:
        if len(pdf) > MAX_PAGES:
            raise Unreadable(f"it has over {MAX_PAGES:,} pages")
        facts = pdf.get_metadata_dict()
        for number, page in enumerate(pdf, 1):
            text = page.get_textpage().get_text_range().replace("\r\n", "\n").strip()
            if reading.ocr == "always" or (reading.ocr == "auto" and _is_scan(page, text)):
                try:
                    text, scanned = recognise(_picture(page), reading), scanned + 1
                except NeedsOcr as error:
                    text = ""
                    faults.append(Fault("needs_ocr", str(error), number))
            page.close()
            pages.append(text)
            if sum(map(len, pages)) > MAX_DOCUMENT:
                raise Unreadable(f"it holds over {MAX_DOCUMENT >> 20} MiB of text")

    whole = "\n\n".join(pages)
    if not (text := tidy("\n\n".join(_rejoin(unwrap(page), whole) for page in pages))):
        yield faults[0]._replace(line=None) if faults else Fault("no_content", "it holds no text")
        return
    created = re.match(r"D:(\d{4})(\d\d)(\d\d)", facts["CreationDate"])
    record = {"text": text, "title": facts["Title"] or None, "pages": len(pages)}
    date = created and "-".join(created.groups())
    yield Records.whole({**record, "date": date, "ocr_pages": scanned or None})
    yield from faults


def _refuse_bombs(data: bytes) -> None:
    """PDFium unpacks a stream of any size, and needs many times that size to read a page."""
    end = 0
    while found := _DEFLATED.search(data, end):
        if (end := data.find(b"endstream", found.end())) < 0:
            end = len(data)
        settings = data[max(0, found.start() - 1000) : found.start()].rpartition(b"obj")[2]
        stream, rounds = data[found.end() : end], min(4, settings.count(b"/Fl"))
        if re.search(rb"/Subtype\s*/Image|/EmbeddedFile", settings):
            continue
        if len(stream) * 1032**rounds > MAX_STREAM:  # the most that deflate can pack
            with suppress(zlib.error):
                for _ in range(rounds):
                    stream = zlib.decompressobj().decompress(stream, MAX_STREAM + 1)
                    if len(stream) > MAX_STREAM:
                        raise Unreadable(f"a part of it unpacks to over {MAX_STREAM >> 20} MiB")


def _is_scan(page: Any, text: str) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    if len(text) > _STAMP:
        return False
    boxes = (picture.get_bounds() for picture in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > (math.prod(page.get_size()) / 4 if text else 0))


def _picture(page: Any) -> Any:
    scale = min(_DPI / 72, math.sqrt(MAX_PIXELS / 4 / math.prod(page.get_size())))
    return page.render(scale=scale, grayscale=True).to_pil()


def _rejoin(page: str, whole: str) -> str:
    """PDFium marks a hyphen at the margin. It goes if the file also has the word without one."""
    if "\x02" not in page and "\ufffe" not in page:
        return page
    return _HYPHENATED.sub(lambda m: m[1] + ("" if m[1] + m[2] in whole else "-") + m[2], page)
