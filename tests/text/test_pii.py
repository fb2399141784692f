import re

import phonenumbers
import pytest

from endonym.pipeline import privacy
from endonym.text.pii import mask_pii


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Ysgrifennwch at siân@enghraifft.cymru.", "Ysgrifennwch at [email]."),
        ("<sia\u0302n.o'neill+x@a-b.example.org>", "<[email]>"),
        ("անի@օրինակ.հայ, 请写信给li@example.cn谢谢", "[email], 请写信给[email]谢谢"),
        ("फोन ९८४१२३४५६७ वा ०१-४२३४५६७।", "फोन [phone] वा [phone]।"),
        ("07700 900123 (9am-5pm), 01248 382000x12", "[phone] (9am-5pm), [phone]x12"),
        ("Tel-02920871234, +49 30/12345678, 06.12.34.56.78", "Tel-[phone], [phone], [phone]"),
        ("+33\u202f1\u202f23\u202f45\u202f67\u202f89 ０３－１２３４－５６７８", "[phone] [phone]"),
        ("+९७७-९८४१२३४५६७", "[phone]"),
        ("Ffôn: +44 (0)29 2018 0123.", "Ffôn: [phone]."),
        ("(029) 2018 0123 neu 07700 900123", "[phone] neu [phone]"),
        ("0818 07 4000 0818 07 4001", "[phone] [phone]"),
        ("հեռ.՝ 091 12-34-56, 093123456,094123456", "հեռ.՝ [phone], [phone],[phone]"),
        ("[Glaoigh](tel:0818074000) (202) 555-0123", "[Glaoigh](tel:[phone]) [phone]"),
        ("Tel: 4234567, fax 382 001, hotel 4234567", "Tel: [phone], fax [phone], hotel 4234567"),
        ("Tel.01248 382000/01248 382001", "Tel.[phone]/[phone]"),
    ],
)
def test_emails_and_phone_numbers_are_masked(text, masked):
    assert mask_pii(text)[0] == masked


@pytest.mark.parametrize(
    "text",
    [
        "section 4.2.1.3, version 10.0.19045.3803, 192.168.100.200",
        "01.02.2024, 2024-01-02 10:30, 09.30-20.00, 2019-2020, २०८०।०२।२२, 01-02-2024 10",
        "£12 345 678 a 1 500 000 000 o bobl, 3.14159265358, 0.0123456789, 1,234,567,890",
        "ISBN 978-0-14-303943-3, ID AB0123456789, https://example.org/news/0123456789",
        "ar 05 03 2021, agor 0900-1700, ISBN 0-86243-123-4, 01/02/2024 - 03/02/2024, 2080/02/22",
        "@enw, logo@2x.png, pris 5@3.50, 1 2 3 4 5 6 7 8 9",
    ],
)
def test_versions_dates_amounts_and_isbns_are_not_masked(text):
    assert mask_pii(text, ("GB", "NP", "NO")) == (text, {})


@pytest.mark.parametrize("region", ["NO", "NP", "DK", "IS", "ES", "IN", "SG", "ML", "PL", "US"])
def test_an_excerpt_masks_the_numbers_of_any_country(region):
    number = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    written = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    assert privacy.excerpt(f"Ring {written} now") == "Ring [phone] now"


@pytest.mark.parametrize("contact", ["ani.petrosyan@example.org", "+44 7700 900123"])
def test_an_excerpt_shows_no_part_of_a_contact_wherever_it_is_cut(contact):
    for length in range(170, 200):
        text = f"{'x' * length} {contact} and more words to go past the end"
        for source_text in (text, text[:200]):
            shown = privacy.excerpt(source_text)
            assert not re.search(r"ani|\d", shown) and len(shown) <= 200
            assert privacy.excerpt(shown) == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("See /home/sian/My Notes/a.jsonl, line 3.", "See a.jsonl, line 3."),
        (r"In C:\Users\sian\work and ~/notes.", "In [path] and [path]."),
        ("gsm8k:cym:../sian/a.jsonl", "gsm8k:cym:a.jsonl"),
        ("/srv/models/Llama-3.1-8B", "Llama-3.1-8B"),
        ("/home/sian", "[path]"),
        ("chat_9841234567.txt, run-1735689600", "chat_[phone].txt, run-1735689600"),
        ("At http://10.0.0.5:8000/v1#big or http://gpu.lan/v1.", "At [server]#big or [server]."),
        ("https://me:pw@example.org/a?key=abc", "https://example.org/a?key=[key]"),
        (f"key sk-proj-{'aB3' * 10} is wrong", "key [key] is wrong"),
    ],
)
def test_paths_servers_and_keys_are_masked_for_sharing(text, shown):
    assert privacy.mask_for_sharing(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "kept 1,234,567 of 2,000,000; loss 9.512 to 1.140 (-0.123 to +0.456); 2000000000 tokens",
        "news 2024 (123 of 400), 12.345 13.456, 2024-01-02T10:30:00+00:00, run 20240102-103000",
        "Qwen/Qwen2.5-0.5B, claude-3-5-sonnet-20241022, gpt-4o-2024-08-06, split/test, /think",
        "0123456789abcdef0123456789012345 hf://datasets/a/b@0123456789abcdef/c/d.parquet",
        "https://creativecommons.org/licenses/by/4.0/ </tool_call> हो/होइन/छ and/or \\frac{1}{2}",
    ],
)
def test_figures_dates_hashes_and_model_names_stay(text):
    assert privacy.mask_for_sharing(text) == text


def test_any_part_of_a_registered_secret_is_masked(monkeypatch):
    privacy.register_secret("Zq7CANARY0123456789WXYZ")
    privacy.register_secret("sk-no-key-required")
    assert privacy.mask_secrets("Zq7CANAR***6789WXYZ is required") == "[key]***[key] is required"


def test_a_number_without_a_trunk_zero_needs_its_country():
    assert mask_pii("Ring 22 12 34 56")[0] == "Ring 22 12 34 56"
    assert mask_pii("Ring 22 12 34 56", ("NO",)) == ("Ring [phone]", {"[phone]": 1})


@pytest.mark.parametrize("kind", ["MOBILE", "FIXED_LINE"])
@pytest.mark.parametrize("region", ["NO", "DK", "IS", "FO", "GL", "EE", "ML", "SG", "FJ", "BT"])
def test_a_short_national_number_is_masked_without_its_usual_grouping(region, kind):
    kind = getattr(phonenumbers.PhoneNumberType, kind)
    digits = str(phonenumbers.example_number_for_type(region, kind).national_number)
    digits = digits[:-1] + "7"  # Some examples are round numbers.
    for written in (digits, f"{digits[:4]} {digits[4:]}"):
        assert mask_pii(f"Ring {written} i dag", (region,))[0] == "Ring [phone] i dag"


def test_round_amounts_dates_and_ranges_stay_where_phone_numbers_are_as_short():
    text = "45000000 kroner, 22 123 456 kroner, sak 22012024, mellom 4500-5500, rapport 20240131"
    text += ", i 2021 2022, i 2566-2567"
    assert mask_pii(text, ("NO", "DK")) == (text, {})
