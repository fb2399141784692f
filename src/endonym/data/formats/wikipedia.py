"""MediaWiki dumps, such as Wikipedia's `pages-articles`."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urljoin

from endonym.data.file_io import unpacked
from endonym.data.formats.xml import LANGUAGE, elements
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records, Unreadable, in_batches
from endonym.text.whitespace import tidy

_MEDIA_AND_CATEGORIES = ("-2", "6", "14")
_NOT_PROSE = {"ref", "references", "table", "gallery", "timeline", "imagemap", "score", "graph"}
_OTHER_WIKI = re.compile(r"[a-z]{2,3}(-[a-z]+)*")
_RESIDUE = re.compile(r"'{2,5}|__[A-Z]+__| ?\([ ,;]*\)")


def read_wiki(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The prose of each article. Templates, tables, pictures and footnotes are left out."""
    yield from in_batches(_articles(piece))


def _articles(piece: Piece) -> Iterator[tuple[int, dict[str, Any]] | Fault]:
    site, hidden = "", {"file", "image", "media", "category"}
    with unpacked(piece) as file:
        if b"<mediawiki" not in file.peek(1024):
            raise Unreadable("of XML files, only MediaWiki dumps and .tmx are read")
        for number, (element, root) in enumerate(elements(file, {"siteinfo", "page"})):
            if element.tag == "siteinfo":
                site = element.findtext("base", "")
                spaces = (
                    s for s in element.iter("namespace") if s.get("key") in _MEDIA_AND_CATEGORIES
                )
                hidden |= {(space.text or "").lower() for space in spaces}
                continue
            title = element.findtext("title", "")
            if element.findtext("ns", "0") != "0" or element.find("redirect") is not None:
                yield Fault(
                    "not_an_article", "it is a redirect or a page about the wiki", number, title
                )
                continue
            revision = element.findall("revision")[-1]
            article = {
                "text": _prose(revision.findtext("text", ""), hidden),
                "title": title,
                "url": site and urljoin(site, "./" + quote(title.replace(" ", "_"))),
                "date": revision.findtext("timestamp"),
                "language": root.get(LANGUAGE),
                "license": "CC-BY-SA-4.0" if ".wikipedia.org/" in site else None,
            }
            yield number, article


def _prose(wikitext: str, hidden: set[str]) -> str:
    import mwparserfromhell

    # Unbalanced italics would make the parser give up on the footnote or table around them.
    code = mwparserfromhell.parse(wikitext, skip_style_tags=True)
    code.nodes = [node for node in code.nodes if _is_prose(node, hidden)]
    for node in code.nodes:  # footnotes also sit inside quotations and the like
        if isinstance(inner := getattr(node, "contents", None), type(code)):
            inner.nodes = [child for child in inner.nodes if _is_prose(child, hidden)]
    text = _RESIDUE.sub("", code.strip_code())
    return tidy("\n".join(" ".join(line.split()) for line in text.split("\n")))


def _is_prose(node: Any, hidden: set[str]) -> bool:
    from mwparserfromhell.nodes import Tag, Wikilink

    if isinstance(node, Wikilink):
        space, colon, _ = str(node.title).partition(":")
        # A wiki keeps older names for its file space, so a picture is also known by its ending.
        picture = (
            str(node.title).lower().rstrip().endswith((".jpg", ".jpeg", ".png", ".svg", ".gif"))
        )
        return not colon or not (
            picture or space.strip().lower() in hidden or _OTHER_WIKI.fullmatch(space)
        )
    return not (isinstance(node, Tag) and str(node.tag).lower() in _NOT_PROSE)
