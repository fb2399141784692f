"""What a licence's name says about using a text. It reads names and addresses, not legal terms."""

import re
import unicodedata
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


CLOSED = (Terms.NON_COMMERCIAL, Terms.NO_DERIVATIVES, Terms.RESERVED)
"""The terms that `gate` drops by default."""

_SIGNS = {
    Terms.NON_COMMERCIAL: r"nc|(cc)?by ?nc(sa|nd)?|(non|not? ?(for )?) ?comm?er[cz]ial\w*"
    r"|\w*comm?er[cz]ial\w*(?! use (is )?(allowed|permitted))"
    r"|(nicht ?)?kommerziell\w*|non ?profit|not for (profit|sale|resale)|anfasnachol"
    r"|некоммерческ\w*"
    r"|(research|academic|personal|private|educational|teaching|study|scientific|evaluation)"
    r" (use|only|purposes?|licen[cs]e)|for (research|education)|intel research|amlr|clarin aca",
    Terms.NO_DERIVATIVES: r"nd|(cc)?bynd|no ?(deriv|modific|adaptation)\w*"
    r"|sin ?(obras? )?derivad\w*"
    r"|sem ?deriva\w*|pas de modification|keine ?bearbeitung\w*|non opere derivate",
    Terms.RESERVED: r"(?<!some )rights reserved|proprietary|confidential|unlicensed"
    r"|(?<!not )restricted"
    r"|^(closed|private)|closed (access|source|licen[cs]e)|internal (use|only)|clarin res|fair use"
    r"|rightsstatements org \w+ inc|(ldc|elra) ?\w* (user|licen[cs]e|agreement)"
    r"|(no|not( for| to| be)*|never) (re ?)?"
    r"(distribut\w*|publish\w*|publication|reproduc\w*|cop(y|ying|ied)|shar(e|ed|ing)(?! alike))"
    r"|(no|not for) (ai|ml|machine learning|(model )?training|text and data mining)|noai"
    r"|permission (is )?(required|needed)|(without|requires?) (\w+ ){0,3}permission"
    r"|droits réservés|rechte vorbehalten|mit genehmigung|(derechos|direitos) reservados"
    r"|diritti riservati|rechten voorbehouden|права защищены|cedwir pob hawl|ceart ar cosaint"
    r"|版权所有|版權所有|الحقوق محفوظة|hak cipta dilindungi|haki zote zimehifadhiwa",
    Terms.SHARE_ALIKE: r"sa|share ?alike|[al]?gpl\w*|g?fdl|mpl|epl|eupl|odbl|cdla sharing"
    r"|(general|mozilla) public",
    Terms.OPEN: r"cc ?0|cc ?by|licenses by|attribution|public ?domain|pd|pddl|mit(?! press)"
    r"|apache|bsd|isc|zlib|unlicense|odc by|ogl|open government|cdla permissive",
}
_NOTICE = re.compile(r"©|\(c\)|copyright", re.IGNORECASE)
_NO_COPYRIGHT = r"(no|not in|not under|out of|free of) (known )?copyright|copyright (free|expired)"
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
    words = re.findall(r"[^\W\d_]+|\d+", unicodedata.normalize("NFKC", name).lower())
    return bool(re.search(rf"\b({pattern})\b", " ".join(words)))


def _is_only_a_notice(name: str) -> bool:
    """A copyright notice that grants nothing reserves all rights. "SA" may be a company's form."""
    granted = (
        f"{_SIGNS[Terms.OPEN]}|{_NO_COPYRIGHT}|by sa|{_SIGNS[Terms.SHARE_ALIKE][len('sa|') :]}"
    )
    return bool(_NOTICE.search(name)) and not _says(granted, name)


def terms_of(name: str | None) -> Terms:
    """The terms of a licence, from its SPDX id, its title or its address."""
    terms = next((t for t, signs in _SIGNS.items() if _says(signs, name or "")), Terms.UNKNOWN)
    parts = (name or "").split(" AND ")
    if terms not in CLOSED and any(map(_is_only_a_notice, parts)):
        return Terms.RESERVED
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
