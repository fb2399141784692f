"""DOCX and EPUB, which are zip files of XML."""

import io
import posixpath
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from endonym.data.file_io import read_whole
from endonym.data.formats.html import web_page
from endonym.data.formats.xml import elements
from endonym.data.read_options import Reading
from endonym.data.records import MAX_DOCUMENT, Fault, Piece, Records, Unreadable
from endonym.text.whitespace import tidy

MAX_MARKUP = MAX_DOCUMENT // 2
_WORD_SPACING = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Tab stops, text that a tracked change moved away, a second copy of each text box, and ruby.
_WORD_UNSEEN = {"pPr", "moveFrom", "Fallback", "rt"}


def _archive(piece: Piece) -> ZipFile:
    archive = ZipFile(io.BytesIO(read_whole(piece)))
    pictures = (".jpg", ".jpeg", ".png", ".gif", ".tif", ".tiff", ".emf", ".wmf", ".bmp")
    markup = (part for part in archive.infolist() if not part.filename.lower().endswith(pictures))
    if sum(part.file_size for part in markup) > MAX_MARKUP:  # zipfile stops at the declared sizes
        raise Unreadable(f"its text unpacks to over {MAX_MARKUP >> 20} MiB")
    return archive


def _found(archive: ZipFile, part: str, *names: str) -> Iterator[Element]:
    if part in archive.namelist():
        with archive.open(part) as file:
            try:
                yield from (element for element, _ in elements(file, names))
            except EOFError:
                raise Unreadable(f"its {part} is cut off") from None


def read_docx(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The body with its tables, then the footnotes, as they read with all changes accepted."""
    archive = _archive(piece)
    parts = [f"word/{name}.xml" for name in ("document", "footnotes", "endnotes")]
    if parts[0] not in archive.namelist():
        raise Unreadable("it is not a Word document")
    paragraphs = ["".join(_words(p)) for part in parts for p in _found(archive, part, "p")]
    facts = {e.tag: e.text for e in _found(archive, "docProps/core.xml", "title", "created")}
    text = tidy("\n\n".join(paragraphs))
    record = {"text": text, "title": facts.get("title"), "date": facts.get("created")}
    yield Records.whole(record) if text else Fault("no_content", "it holds no text")


def _words(element: Element) -> Iterator[str]:
    for child in element:
        if child.tag == "t":
            yield child.text or ""
        elif child.tag not in _WORD_UNSEEN and not _hidden(child):
            yield _WORD_SPACING.get(child.tag, "\n" if child.tag == "p" else "")
            yield from _words(child)


def _hidden(run: Element) -> bool:
    flag = run.find("rPr/vanish")
    return flag is not None and not {"0", "false"} & set(flag.attrib.values())


def read_epub(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A document for each chapter, in reading order."""
    archive = _archive(piece)
    roots = [e.get("full-path", "") for e in _found(archive, "META-INF/container.xml", "rootfile")]
    if not roots:
        raise Unreadable("it is not an EPUB book")
    names = ("item", "itemref", "title", "date", "language", "rights")
    package = list(_found(archive, roots[0], *names))
    facts = {element.tag: element.text for element in reversed(package)}
    facts = {name: facts.get(name) for name in names[2:5]} | {"license": facts.get("rights")}
    files = {
        e.get("id"): posixpath.normpath(posixpath.join(roots[0], "..", unquote(e.get("href", ""))))
        for e in package
        if e.tag == "item"
        and "html" in e.get("media-type", "")
        and "nav" not in e.get("properties", "")
    }
    spine = dict.fromkeys(
        files[e.get("idref")] for e in package if e.get("idref") in files and e.tag == "itemref"
    )
    locked = {e.get("URI") for e in _found(archive, "META-INF/encryption.xml", "CipherReference")}
    if locked & spine.keys():
        raise Unreadable("it is locked by DRM")
    rows, left, stored = {}, MAX_MARKUP, set(archive.namelist())
    for number, name in enumerate(spine, 1):
        if name not in stored:
            yield Fault("no_content", f"its chapter {name} is missing", number)
        elif (left := left - archive.getinfo(name).file_size) < 0:  # it may be named as a picture
            raise Unreadable(f"its text unpacks to over {MAX_MARKUP >> 20} MiB")
        elif text := web_page(archive.read(name), reading.encoding, whole=True)["text"]:
            rows[number] = {**facts, "text": text}
    chapters = Records.of(list(rows.values()), rows)._replace(one_document=True)
    yield chapters if rows else Fault("no_content", "it holds no text")
