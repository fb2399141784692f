"""Strips HTML and Markdown, and leaves alone what only looks like them: `a < b`, `2*3*4`."""

import html
import re

# YAML between `---`, or TOML between `+++`: every line is a field, or goes on with one.
_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=[\w-]+ ?[:=])"
    r"((?:(?:[\w-]+ ?[:=].*|[ \t#\[\]].*|- .*|)\n){1,200}?)\1[ \t]*(?:\n|\Z)"
)
_FIELD = re.compile(r"^([\w-]+) ?[:=](.*(?:\n(?:[ \t]|- ).*)*)", re.MULTILINE)

_HIDDEN = re.compile(r"<!--|<(script|style)\b[^<>]{0,999}>", re.IGNORECASE)
_TAG = re.compile(
    r"<(/?)([a-zA-Z][\w:-]*+)((?:\s++[\w:-]++(?:\s*=\s*(?:\"[^\"<]*\"|'[^'<]*'|[^\s<>\"']++))?)*+)\s*(/?)>"
)
_LINE_TAGS = {"br", "li", "tr", "dt", "dd"}
_BLOCK_TAGS = {"p", "div", "hr", "ul", "ol", "table", "blockquote", *(f"h{n}" for n in range(1, 7))}
_INLINE_TAGS = {"a", "b", "i", "u", "em", "strong", "span", "sub", "sup", "font", "small", "code"}
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}\d{0,2}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")

# An address, which the margin may have broken, and perhaps a title. `[2](see p. 4)` is neither.
_TARGET = (
    r"\((?= ?(?:https?:|[^()\s]{0,999}?(?:[/#]|[.:]\w)))(?:[^()]{1,999}+|\([^()]{0,99}\)){1,9}+\)"
)
_IMAGE = re.compile(rf"!\[[^\[\]]{{0,999}}+\]{_TARGET}")
_LINK = re.compile(rf"\[(\s?)([^\[\]]{{0,999}}+)\]{_TARGET}( (?=[.,;:)](?:\s|$)))?")
_SURE_HEADING = re.compile(r"\n(?:##+ +\S.*|# +\S.*\n)\n")
# Each starts with its own character, which lets the search skip ahead. What is before comes second.
_STRONG = re.compile(r"\*(?<![A-Za-z0-9)\]*\\]\*)\*(?=\S)([^*\n]{1,999}+)\*\*(?![0-9*])")
_EMPHASIS = [
    re.compile(rf"{m}(?<![\w)\]*\\/=]{m})(?=[^\s{m}])([^{m}\n]{{1,999}}+)(?<=\S){m}(?![\w*])")
    for m in (r"\*", "_")
]
# A heading's marks, a quotation's, a rule, or the line under a table's head.
_LINE_MARK = re.compile(
    r"\n(?:(?: *[*-] )?#{1,6}[ \t]+|(?:> ?)+"
    r"|[ \t]*+(?:(?:[*_=-] ?){3,}+|\|?(?: ?:?-{3,}+:? ?\|?)++)[ \t]*(?=\n|$))"
)
_ESCAPE = re.compile(r"\\([.+*_#!\[\]-])")


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """The fields at the top of a Markdown file, each as one line, and the rest of the file."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    fields = {key: " ".join(value.split()).strip("\"' ") for key, value in _FIELD.findall(found[2])}
    return {key: value.removeprefix("- ") for key, value in fields.items()}, text[found.end() :]


def strip_html(text: str) -> str:
    """Remove tags and spell out entities."""
    if "<" in text:
        text = _without_hidden(text)
        closed = {name.lower() for slash, name, _, _ in _TAG.findall(text) if slash}
        text = _TAG.sub(lambda tag: _instead_of(tag, closed), text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def _without_hidden(text: str) -> str:
    """Comments, scripts and styles. One that never ends may be a mention, and stays."""
    parts, at = [], 0
    while start := _HIDDEN.search(text, at):
        ending = re.compile(f"</{start[1]}\\s*>" if start[1] else "-->", re.IGNORECASE)
        if not (end := ending.search(text, start.end())):
            break
        parts.append(text[at : start.start()])
        at = end.end()
    return "".join([*parts, text[at:]])


def _instead_of(tag: re.Match[str], closed: set[str]) -> str:
    """`<name>` is a tag only if it has attributes or an end. Otherwise it is a placeholder."""
    name, attributes = tag[2].lower(), tag[3]
    sure = name in closed or tag[4] or "=" in attributes
    if not sure and (attributes or name not in _LINE_TAGS | _BLOCK_TAGS):
        return tag[0]
    if name in _BLOCK_TAGS:
        return "\n\n"
    if name in _LINE_TAGS:
        return "" if tag[1] else "\n"
    # Cells and other twins, as in `<td>a</td><td>b</td>`, must not run together.
    return (
        " " if tag[1] and name not in _INLINE_TAGS and tag.string.startswith("<", tag.end()) else ""
    )


def is_markdown(text: str) -> bool:
    """Whether the text has a link, bold type or a heading, which plain text does not."""
    return bool(
        ("](" in text and _LINK.search(text))
        or ("**" in text and _STRONG.search(text))
        or ("# " in text and _SURE_HEADING.search(f"\n{text}"))
    )


def strip_markdown(text: str) -> str:
    """Keep the words of links, headings and emphasis. List markers stay, as in plain text."""
    text = _LINK.sub(_link_text, _IMAGE.sub("", f"\n{text}"))
    text = _LINE_MARK.sub("\n", text)
    for emphasis in (_STRONG, *_EMPHASIS):
        text = emphasis.sub(_inside, text)
    return _ESCAPE.sub(_inside, text)[1:]


def _inside(found: re.Match[str]) -> str:
    return found[1].rstrip()


def _link_text(link: re.Match[str]) -> str:
    """Converters pad links with spaces, as in `see [ this ](/page) .`, and those go too."""
    return link[2].strip() + ("" if link[1] else link[3] or "")
