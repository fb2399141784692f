"""What a licence's name says about using a text. It reads names and addresses, not legal terms."""

import re
from collections.abc import Iterable
from enum import Enum


class Terms(Enum):
    """From the strictest down. A name that holds several licences gets the strictest."""

    NON_COMMERCIAL = "non-commercial"
    NO_DERIVATIVES = "no derivatives"
    RESERVED = "rights reserved"
    SHARE_ALIKE = "share-alike"
    OPEN = "open"
    UNKNOWN = "unknown"


_SIGNS = {
    Terms.NON_COMMERCIAL: r"nc|by ?nc(sa|nd)?"
    r"|\w*comm?er[cz]ial\w*(?! use (is )?(allowed|permitted))"
    r"|nicht kommerziell|(research|academic|personal) (use|only|purposes)",
    Terms.NO_DERIVATIVES: r"nd|no ?deriv\w*",
    Terms.RESERVED: r"rights reserved|proprietary",
    Terms.SHARE_ALIKE: r"sa|share ?alike|[al]?gpl\w*|g?fdl|mpl|epl|eupl|odbl|cdla sharing"
    r"|(general|mozilla) public",
    Terms.OPEN: r"cc ?0|cc ?by|licenses by|attribution|public ?domain|pd|pddl|mit(?! press)"
    r"|apache|bsd|isc|zlib|unlicense|odc by|ogl|open government|cdla permissive",
}
_FAMILIES = {
    "CC-BY-SA": r"sa|share ?alike",
    "GPL": r"l?gpl\w*|general public",
    "AGPL": r"agpl\w*",
    "MPL": r"mpl|mozilla public",
    "GFDL": r"g?fdl",
    "ODbL": r"odbl",
}
# One-way routes that the licences' own stewards declare.
_MAY_BECOME = {("CC-BY-SA", "GPL"), ("MPL", "GPL"), ("MPL", "AGPL")}


def _says(pattern: str, name: str) -> bool:
    return bool(
        re.search(rf"\b({pattern})\b", " ".join(re.findall(r"[^\W\d_]+|\d+", name.lower())))
    )


def terms_of(name: str | None) -> Terms:
    """The terms of a licence, from its SPDX id, its title or its address."""
    terms = next((t for t, signs in _SIGNS.items() if _says(signs, name or "")), Terms.UNKNOWN)
    parts = (name or "").split(" AND ")
    is_open = all(_says(_SIGNS[Terms.OPEN], p) and not _says("not|except", p) for p in parts)
    return Terms.UNKNOWN if terms is Terms.OPEN and not is_open else terms


def share_alike(names: Iterable[str]) -> list[str]:
    """Those that ask for the same terms on what is made from the text."""
    return [name for name in names if _says(_SIGNS[Terms.SHARE_ALIKE], name)]


def may_release(name: str, under: str) -> bool:
    """Whether share-alike text may go into a work under another licence, versions aside."""
    ours, theirs = (
        next((family for family, signs in _FAMILIES.items() if _says(signs, n)), n)
        for n in (name, under)
    )
    if terms_of(under) is not Terms.SHARE_ALIKE:
        return False
    return ours == theirs or (ours, theirs) in _MAY_BECOME
