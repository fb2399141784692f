"""Web archives: WARC's pages, and WET's texts."""

import re
from collections.abc import Iterator
from typing import Any

from endonym.data.file_io import encoding_of, unpacked
from endonym.data.formats.html import MAX_PAGE, web_page
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records, Unreadable, in_batches


def read_warc(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A document for each page that was fetched. Its date is the crawl's unless it names one."""
    yield from in_batches(_pages(piece, reading))


def _pages(piece: Piece, reading: Reading) -> Iterator[tuple[int, dict[str, Any]] | Fault]:
    from warcio.archiveiterator import ArchiveIterator

    with unpacked(piece) as file:
        if not file.peek(5).startswith(b"WARC/"):
            raise Unreadable("it is not a web archive")
        records = (r for r in ArchiveIterator(file) if r.rec_type in ("response", "conversion"))
        for number, record in enumerate(records, 1):
            url, crawled = map(record.rec_headers.get_header, ("WARC-Target-URI", "WARC-Date"))
            try:
                data, kind = _payload(record)
            except Unreadable as error:
                yield Fault("no_content", str(error), number, url)
                continue
            try:
                page = _page(data, kind, reading)
            except Exception as error:  # whatever is wrong with one page, the next is unharmed
                reason = "not_unicode" if isinstance(error, UnicodeError) else "no_content"
                yield Fault(reason, str(error), number, url)
                continue
            yield number, {**page, "url": url, "date": page.get("date") or crawled}
        file.read(1)  # warcio takes a compressed stream that breaks off for the end


def _payload(record: Any) -> tuple[bytes, str]:
    kind = (record.http_headers or record.rec_headers).get_header("Content-Type", "html").lower()
    if record.http_headers and (status := record.http_headers.get_statuscode()) != "200":
        raise Unreadable(f"the server answered {status}")
    if "html" not in kind and not kind.startswith("text/plain"):
        raise Unreadable(f"it is {kind}, not a page")
    if len(data := record.content_stream().read(MAX_PAGE + 1)) > MAX_PAGE:
        raise Unreadable(f"it is a page of over {MAX_PAGE >> 20} MiB")
    record.raw_stream.read(MAX_PAGE)
    if record.raw_stream.limit:
        raise EOFError("it is cut off")
    return data, kind


def _page(data: bytes, kind: str, reading: Reading) -> dict[str, Any]:
    encoding = found[1] if (found := re.search(r"charset=\W*([\w-]+)", kind)) else reading.encoding
    if "html" in kind:
        page = web_page(data, encoding)
    else:
        page = {"text": data.decode(encoding_of(data, encoding)).strip()}
    if not page["text"]:
        raise Unreadable("the page holds no text")
    return page
