import pytest

from endonym.text.contacts import mask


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
        ("Tel.01248 382000/01248 382001", "Tel.[phone]/[phone]"),
    ],
)
def test_t16_masked(text, masked):
    assert mask(text)[0] == masked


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
def test_t16_untouched(text):
    assert mask(text, ("GB", "NP", "NO")) == (text, {})


def test_a_number_without_a_trunk_zero_needs_its_country():
    assert mask("Ring 22 12 34 56")[0] == "Ring 22 12 34 56"
    assert mask("Ring 22 12 34 56", ("NO",)) == ("Ring [phone]", {"[phone]": 1})
