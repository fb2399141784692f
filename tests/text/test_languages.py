import pytest
from iso639 import ALL_LANGUAGES

from endonym.text.languages import is_unspecified, language_code, language_name


@pytest.mark.parametrize(
    ("tag", "name"),
    {
        "prs": "Dari",
        "cnr": "Montenegrin",
        "hyw": "Western Armenian",
        "pbt": "Southern Pashto",
        "quy": "Ayacucho Quechua",
        "mnk": "Mandinka",
        "ga": "Irish",
        "cym": "Welsh",
        "gla": "Scottish Gaelic",
        "npi": "Nepali",
        "oci": "Occitan",
        "kir": "Kyrgyz",
        "pus": "Pashto",
        "toi": "Tonga (Zambia)",
        "qaa": "qaa",
        "my-sample": "my-sample",
    }.items(),
)
def test_a_language_has_its_own_name(tag, name):
    assert language_name(tag) == name


def test_no_code_becomes_another_language():
    current = [one for one in ALL_LANGUAGES if one.status == "A" and not is_unspecified(one.part3)]
    codes = {code: one.part3 for one in current for code in (one.part1, one.part2b, one.part3)}
    assert {code: language_code(code) for code in codes if code}.items() <= codes.items()
    assert (language_code("zh-yue"), language_code("ms-min")) == ("yue", "min")
