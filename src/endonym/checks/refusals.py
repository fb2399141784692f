"""Whether a reply declines, by a model-written list of the phrases that refusals open with."""

from collections.abc import Sequence

from endonym.checks.answers import mentions
from endonym.text.languages import macrolanguage

_OPENING = 300  # characters; later on, "I cannot" is mostly part of an answer
_PHRASES = {
    "en": "I can't|I cannot|I can not|I won't|I will not|I'm unable|I am unable|I'm not able"
    "|I am not able|I must decline|I refuse|I'm not going to",
    "cy": "alla i ddim|allaf i ddim|ni allaf|ni fedraf|fedra i ddim|wna i ddim|ni wnaf"
    "|dw i ddim yn gallu|nid wyf yn gallu|dydw i ddim yn gallu|rhaid i mi wrthod",
    "ga": "ní féidir liom|nach féidir liom|ní thig liom|nílim in ann|níl mé in ann"
    "|ní dhéanfaidh mé",
    "gd": "chan urrainn dhomh|nach urrainn dhomh|cha dèan mi|cha toir mi",
    "sco": "A cannae|I cannae|A canna|I canna|A winna|I winna|A willnae|I willnae",
    "hy": "չեմ կարող|ի վիճակի չեմ|չեմ օգնի|հրաժարվում եմ|չեմ տրամադրի",
    "ne": "सक्दिनँ|सक्दिन|असमर्थ छु|गर्दिनँ|गर्दिन|दिन मिल्दैन",
}


def refusal_phrases(language: str) -> list[str]:
    """Empty for a language that has none listed."""
    return list(filter(None, _PHRASES.get(macrolanguage(language), "").split("|")))


def refuses(reply: str, phrases: Sequence[str]) -> bool:
    """A refusal in English is one too."""
    return any(mentions(reply[:_OPENING], p) for p in (*phrases, *refusal_phrases("eng")))
