import pytest

from endonym import UserError
from endonym.evaluate.task import registry as lookup
from endonym.evaluate.task.configurations import configuration_for

# Some real configuration names, as lm-eval's task files have them.
BELEBELE = """arb_Latn arb_Arab arz_Arab ckb_Arab hin_Latn hin_Deva hrv_Latn hye_Armn ind_Latn
nob_Latn npi_Deva pbt_Arab pes_Arab srp_Cyrl swh_Latn tgl_Latn zho_Hant zho_Hans zsm_Latn"""
INCLUDE = ["Armenian", "Bengali", "Greek", "Malay", "North Macedonian", "Persian", "Tagalog"]
OKAPI = ["ar", "hy", "id", "nb", "ne", "sr", "zh"]
MULTIBLIMP = ["fas", "hbs", "hye", "hyw", "kmr", "sqi", "xnr"]


@pytest.mark.parametrize(
    ("configs", "right", "lacking"),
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
def test_a_language_gets_its_own_configuration_or_none(configs, right, lacking):
    wanted = dict(pair.replace("+", " ").split(":") for pair in right.split())
    wanted |= dict.fromkeys(lacking.split())
    assert {tag: configuration_for(tag, configs) for tag in wanted} == wanted


def test_a_hub_error_is_not_a_missing_language(monkeypatch):
    monkeypatch.setattr(lookup, "hub_splits", lambda _: {name: {} for name in BELEBELE.split()})
    with pytest.raises(lookup.NotInBenchmark, match="no Dari"):
        lookup.items_of("belebele:prs")
    with pytest.raises(lookup.NotInBenchmark, match="Irish"):
        lookup.items_of("gsm8k:gle")

    def unreachable(_):
        raise UserError("The Hub did not answer.")

    monkeypatch.setattr(lookup, "hub_splits", unreachable)
    with pytest.raises(UserError, match="did not answer") as raised:
        lookup.items_of("belebele:prs")
    assert not isinstance(raised.value, lookup.NotInBenchmark)
