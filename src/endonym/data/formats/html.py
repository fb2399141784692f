"""Web pages: the main text, and what the page says of its address, date and licence."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from endonym.data.file_io import encoding_of, read_whole
from endonym.data.read_options import Reading
from endonym.data.records import MAX_DEPTH, Fault, Piece, Records, Unreadable
from endonym.text.whitespace import tidy

MAX_PAGE = 16 * 2**20

# The parser's time grows with the square of the depth. Tags that close by themselves add none.
_NESTING = re.compile(
    r"<(/?)(?!(?:p|li|d[dt]|t[dhr]|option|a|b|i|font|br|hr|img|input|meta|link|area|col|source|wbr|path|use)\b)"
    r"[a-z][a-z0-9-]*+(?:\s[^<>]*+)?(?<!/)>",
    re.IGNORECASE,
)
# In XHTML these are empty. To an HTML parser they are open, and swallow the page.
_XHTML_EMPTY = re.compile(r"<(?:title|script|style|textarea|iframe)\b[^<>]*+(?<=/)>")
_POWER = re.compile(r"<sup>(?<=\d<sup>)([-−]?\d+)</sup>")  # or 10² would become 102
_DECLARED = re.compile(rb"<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)=[\"']?([\w-]+)", re.I)
_FURNITURE = (
    "nav, aside, footer, button, select, dialog, [hidden], [aria-hidden=true], [role=navigation], "
    "[role=banner], [role=contentinfo], [role=search], [role=dialog], [role=complementary], "
    "body > a[href^='#'], main > a[href^='#'], a[href^='#main'], a[href^='#content']"
)
_FURNITURE_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!tag-)(?<!category-)"
    r"(nav(bar|box|igation)?|menu|sidebar|footer|breadcrumbs?|cookies?|consent|share|social"
    r"|advert\w*|editsection|noprint|skip|sr-only)(?![a-z])",
    re.IGNORECASE,
)
_FACTS = {
    "url": [("link[rel=canonical]", "href"), ("meta[property='og:url']", "content")],
    "date": [
        ("meta[property='article:published_time']", "content"),
        ("meta[itemprop=datePublished], meta[name=date], meta[name='dc.date' i]", "content"),
        ("article time[datetime]", "datetime"),
    ],
}


def read_html(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """One page."""
    page = web_page(read_whole(piece), reading.encoding)
    yield Records.whole(page) if page["text"] else Fault("no_content", "the page holds no text")


def web_page(data: bytes, encoding: str | None, whole: bool = False) -> dict[str, Any]:
    """A page's record. Unless `whole`, menus, headers and footers are left out."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    if len(data) > MAX_PAGE:
        raise Unreadable(f"it is a page of over {MAX_PAGE >> 20} MiB")
    source = _decode(data, encoding)
    if source.count("<") > MAX_DEPTH:
        steps = (-1 if slash else 1 for slash in _NESTING.findall(source))
        if max(accumulate(steps, lambda depth, step: max(0, depth + step)), default=0) > MAX_DEPTH:
            raise Unreadable(f"it is nested over {MAX_DEPTH:,} deep")
    tree: Any = HTMLTree.parse(_POWER.sub(r"^\1", _XHTML_EMPTY.sub("", source)))
    page = {"title": (tree.title or "").strip() or None}
    for field, places in _FACTS.items():
        nodes = ((tree.document.query_selector(query), name) for query, name in places)
        page[field] = next((node.getattr(name) for node, name in nodes if node), None)

    # A picture's licence cannot be told from the page's, so all count, and the strictest wins.
    links = tree.document.query_selector_all("link[rel~=license][href], a[rel~=license][href]")
    page["license"] = " AND ".join(dict.fromkeys(link.getattr("href") for link in links)) or None

    if not tree.body:
        return {**page, "text": ""}
    for unseen in tree.body.query_selector_all("script, style, noscript, template, svg, rt, rp"):
        unseen.parent.remove_child(unseen)
    if not whole:
        _keep_content(tree)
    text = extract_plain_text(tree, list_bullets=False, alt_texts=False, form_fields=False)
    return {**page, "text": tidy("\n".join(map(str.strip, text.split("\n"))))}


def _keep_content(tree: Any) -> None:
    """Remove the elements that say they are furniture, and what stands outside the main one.

    Guessing from the density of links, as extractors do, drops the words between two links and
    misjudges scripts without spaces. An element that holds most of the text is never furniture.
    """
    root = tree.body
    for query, share in (("main, [role=main]", 0.2), ("article", 0.5)):
        found = root.query_selector_all(query)
        if len(found) == 1 and _size(found[0]) > share * _size(root):
            root = found[0]
    most = _size(root) * 0.6
    top = "" if root != tree.body else ", body > header, body > div > header"
    named = filter(_named_as_furniture, root.query_selector_all("[class], [id]"))
    for node in [*root.query_selector_all(_FURNITURE + top), *named]:
        if node != root and node.parent and _size(node) < most:
            node.parent.remove_child(node)
    while root != tree.body:
        for sibling in root.parent.child_nodes:
            if sibling != root:
                root.parent.remove_child(sibling)
        root = root.parent


def _named_as_furniture(node: Any) -> bool:
    """A name such as `social-care` or `has-sidebar` misleads, so running text is spared."""
    if not (name := _FURNITURE_NAME.search(f"{node.class_name} {node.id}")):
        return False
    unlinked = _size(node) - sum(map(_size, node.query_selector_all("a")))
    return unlinked < (1000 if name[1].lower().startswith("cookie") else 60)


def _size(node: Any) -> int:
    return len("".join((node.text or "").split()))


def _decode(data: bytes, named: str | None) -> str:
    """Unicode if it is that, since old declarations outlive conversions; else what is declared."""
    from resiliparse.parse.encoding import map_encoding_to_html5

    lenient = data.decode(errors="replace")
    if 0 < 10 * lenient.count("\ufffd") < len(data) - len(lenient):
        return lenient  # UTF-8, but for a stray byte
    declared = found[1].decode() if (found := _DECLARED.search(data, 0, 4096)) else None
    legacy = map_encoding_to_html5(label, False) if (label := named or declared) else None
    return data.decode(encoding_of(data, legacy or named))
