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
def test_a_tag_gives_the_familiar_name_of_that_exact_language(tag, name):
    assert language_name(tag) == name


def test_no_code_becomes_another_language():
    current = [
        entry for entry in ALL_LANGUAGES if entry.status == "A" and not is_unspecified(entry.part3)
    ]
    codes = {
        code: entry.part3 for entry in current for code in (entry.part1, entry.part2b, entry.part3)
    }
    assert {code: language_code(code) for code in codes if code}.items() <= codes.items()
    assert (language_code("zh-yue"), language_code("ms-min")) == ("yue", "min")
