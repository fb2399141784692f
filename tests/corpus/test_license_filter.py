"""Tests of the `gate` step, which filters documents by licence."""

import json

import pytest
from kit import kept_ids, prose, rejected, write_jsonl

from endonym import Dedup, Gate, TrainTokenizer, UserError
from endonym.pipeline.licenses import classify_license


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        (
            "non-commercial",
            [
                "CC-BY-NC-4.0",
                "cc by-nc-sa 3.0",
                "https://creativecommons.org/licenses/by-nc-nd/4.0/",
                "Attribution-NonCommercial",
                "MIT AND CC_BY_NC",
                "research use only",
                "CC-BY-NC4.0",
                "Attribution - Pas d'Utilisation Commerciale",
                "Attribution-NoCommercial",
            ],
        ),
        ("non-commercial", ["Non-commercial use permitted", "CCBYNC", "CC BY, educational use"]),
        ("no derivatives", ["CC-BY-ND-4.0", "Attribution, no modifications", "CC BY SinDerivadas"]),
        ("rights reserved", ["© Éditions Exemple SA", "Copyright 2020 Papur", "Cedwir pob hawl"]),
        ("rights reserved", ["Attribution; do not redistribute", "Nur mit Genehmigung", "closed"]),
        ("rights reserved", ["http://rightsstatements.org/vocab/InC/1.0/", "Tous droits réservés"]),
        ("open", ["Copyright 2020 Papur, MIT", "CC BY 4.0, some rights reserved"]),
        ("open", ["Crown copyright, OGL", "CC-BY, commercial use allowed"]),
        ("share-alike", ["© Papur, CC BY-SA 4.0"]),
        ("unknown", ["No known copyright", "used with permission"]),
        ("rights reserved", ["© 2020. All rights reserved."]),
        (
            "share-alike",
            [
                "CC-BY-SA",
                "https://creativecommons.org/licenses/by-sa/4.0/deed.an",
                "GPL-3.0-or-later",
                "GPLv2",
                "MPL-2.0",
                "ODbL",
            ],
        ),
        (
            "open",
            [
                "CC0-1.0",
                "CC-BY-4.0",
                "https://creativecommons.org/licenses/by/4.0/",
                "public-domain (US)",
                "odc-by",
                "OGL-UK-3.0",
                "Apache-2.0",
                "MIT, Acme Inc",
            ],
        ),
        ("unknown", [None, "other", "licence", "Tatoeba terms of use", "Not in the public domain"]),
        ("unknown", ["CC-BY-4.0 AND other"]),
        ("open", ["CC-BY-4.0 AND MIT"]),
    ],
)
def test_licence_names_are_classified_by_their_terms(terms, names):
    assert {classify_license(name).value for name in names} == {terms}


def test_restricted_licences_are_dropped_and_share_alike_terms_carry_forward(do):
    names = ["CC-BY-NC-SA-4.0", "CC-BY-SA-4.0", "MPL-2.0", "MIT", None]
    rows = [{"id": n, "text": prose(n), "license": name} for n, name in enumerate(names)]
    gated = do(Gate, rows)
    assert kept_ids(gated) == ["1", "2", "3", "4"]
    assert rejected(gated)["0"]["reason"] == "non_commercial"
    later = do(TrainTokenizer, do(Dedup, gated), vocab_size=300)
    assert json.loads((later / "manifest.json").read_bytes())["share_alike"] == [
        "CC-BY-SA-4.0",
        "MPL-2.0",
    ]
    assert kept_ids(do(Gate, rows, release_under="CC-BY-SA-4.0", unknown="drop")) == ["1", "3"]
    assert kept_ids(do(Gate, rows, release_under="Apache-2.0", allow=[names[0]])) == ["0", "3", "4"]
    with pytest.raises(UserError, match="non_commercial"):
        do(Gate, rows[:1])


def test_a_licence_in_a_list_an_object_or_front_matter_is_checked(do, tmp_path):
    barred = "CC-BY-NC-4.0"
    shapes = [
        {"license": ["MIT", barred]},
        {"license": {"name": barred}},
        {"meta": {"license": barred}},
    ]
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "a", **shape} for shape in [*shapes, {}]])
    (tmp_path / "in/b.md").write_text(f"---\nlicense:\n  - {barred}\n---\nb")
    (tmp_path / "in/c.html").write_text(
        '<a rel=license href="/licenses/by/4.0">c</a><a rel=license href="/by-nc/4.0">d</a>'
    )
    assert kept_ids(do(Gate, tmp_path / "in")) == ["a.jsonl:4"]
