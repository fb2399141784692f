"""Finding a language's configuration in a multilingual dataset."""

import pytest

from endonym import UserError
from endonym.evaluate.task import registry
from endonym.evaluate.task.configurations import find_configuration

# Some real configuration names, as lm-eval's task files have them.
BELEBELE = """arb_Latn arb_Arab arz_Arab ckb_Arab hin_Latn hin_Deva hrv_Latn hye_Armn ind_Latn
nob_Latn npi_Deva pbt_Arab pes_Arab srp_Cyrl swh_Latn tgl_Latn zho_Hant zho_Hans zsm_Latn"""
INCLUDE = ["Armenian", "Bengali", "Greek", "Malay", "North Macedonian", "Persian", "Tagalog"]
OKAPI = ["ar", "hy", "id", "nb", "ne", "sr", "zh"]
MULTIBLIMP = ["fas", "hbs", "hye", "hyw", "kmr", "sqi", "xnr"]


@pytest.mark.parametrize(
    ("configs", "matched", "unmatched"),
    [
        (
            BELEBELE.split(),
            "pus:pbt_Arab fa:pes_Arab ara:arb_Arab hi:hin_Deva hin_Latn:hin_Latn nep:npi_Deva "
            "fil:tgl_Latn cmn:zho_Hans zh-TW:zho_Hant no:nob_Latn msa:zsm_Latn",
            "prs fa-AF cnr hyw swc pbu kur kmr nno ary yue srp_Latn hbs",
        ),
        (
            INCLUDE,
            "ben:Bengali fil:Tagalog el:Greek mkd:North+Macedonian zsm:Malay pes:Persian",
            "prs hyw mal min",
        ),
        (OKAPI, "arb:ar npi:ne nor:nb cmn:zh", "arz msa cnr dty zho_Hant"),
        (MULTIBLIMP, "pes:fas hy:hye hyw:hyw ku:kmr als:sqi", "prs srp ckb aln doi"),
        (["aka_Latn", "prs_Arab", "pes_Arab", "twi_Latn"], "fas:pes_Arab prs:prs_Arab", "fat"),
    ],
)
def test_a_language_gets_its_own_configuration_or_none(configs, matched, unmatched):
    expected = dict(pair.replace("+", " ").split(":") for pair in matched.split())
    expected |= dict.fromkeys(unmatched.split())
    assert {tag: find_configuration(tag, configs) for tag in expected} == expected


def test_a_hub_error_is_not_a_missing_language(monkeypatch):
    monkeypatch.setattr(registry, "hub_splits", lambda _: {name: {} for name in BELEBELE.split()})
    with pytest.raises(registry.LanguageNotInBenchmark, match="no Dari"):
        registry.benchmark_files("belebele:prs")
    with pytest.raises(registry.LanguageNotInBenchmark, match="Irish"):
        registry.benchmark_files("gsm8k:gle")

    def unreachable(_):
        raise UserError("The Hub did not answer.")

    monkeypatch.setattr(registry, "hub_splits", unreachable)
    with pytest.raises(UserError, match="did not answer") as raised:
        registry.benchmark_files("belebele:prs")
    assert not isinstance(raised.value, registry.LanguageNotInBenchmark)
