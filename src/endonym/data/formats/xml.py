"""XML, a finished element at a time and within limits."""

import re
from collections.abc import Container, Iterator
from typing import IO
from xml.etree.ElementTree import Element, XMLPullParser

from endonym.data.records import MAX_DEPTH, MAX_DOCUMENT, Unreadable

# Control characters, which XML forbids and translation tools write all the same.
_FORBIDDEN = re.compile(rb"&#x0?(?:[0-8BCEF]|1[0-9A-F]);", re.IGNORECASE)
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def elements(file: IO[bytes], names: Container[str]) -> Iterator[tuple[Element, Element]]:
    """The outermost elements with these names, each with the root. Tags lose their namespaces.

    Each is forgotten once it has been used. Expat itself refuses entities that multiply.
    """
    parser: XMLPullParser = XMLPullParser(("start", "end"))
    above: list[Element] = []
    inside = since = 0
    while data := file.read(2**14):
        if (since := since + len(data)) > MAX_DOCUMENT:
            raise Unreadable(f"it holds a document of over {MAX_DOCUMENT >> 20} MiB")
        data += file.read(6) if b"&" in data[-6:] else b""  # not to cut a reference in two
        parser.feed(_FORBIDDEN.sub(b"", data))
        for event, element in parser.read_events():  # type: ignore[misc]
            assert isinstance(element, Element)
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                inside += element.tag in names
                above.append(element)
                if len(above) > MAX_DEPTH:
                    raise Unreadable(f"it is nested over {MAX_DEPTH:,} deep")
                continue
            above.pop()
            inside -= element.tag in names
            if not inside and element.tag in names:
                since = 0
                yield element, above[0] if above else element
            if not inside and above:
                above[-1].remove(element)
    if above:
        raise EOFError("it is cut off")
    parser.close()
