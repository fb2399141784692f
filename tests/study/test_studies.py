import numpy as np
import pytest
from kit import kept_texts, only_task, prose, sentences, write_jsonl
from scipy import optimize, stats

from endonym import Sample, UserError, plan_recipe, run_recipe
from endonym.study.results import Gap
from endonym.study.scaling_law import fit
from endonym.study.summary import against_chance
from endonym.text.english import built_in_english


@pytest.fixture
def recipe(tmp_path, text, held_out, tokenizer):
    """Writes a recipe of one study on tiny models."""

    def write(use, table, train='size = "40k", tokens = "2k", corpus = "TEXT"', at_once=1):
        written = f"""[steps.study]
            use = "study {use}"
            test = "{held_out}"
            seeds = 2
            at_once = {at_once}
            workers = {at_once}
            train = {{ {train}, context = 32, dtype = "float32", workers = 1 }}
            {table}
            [steps.report]
            use = "report"
            artifacts = "@study"
        """
        written = written.replace('size = "40k"', 'size = "40k", tokenizer = "TOKENIZER"')
        written = written.replace("TEXT", str(text)).replace("TOKENIZER", str(tokenizer.path))
        (path := tmp_path / "recipe.toml").write_text(written)
        return path

    return write


def trained(out):
    return list(out.glob("study.runs/*seed*/manifest.json"))


def test_arms_are_ordinary_steps_with_scipys_intervals_and_are_reused(recipe, tmp_path):
    path = recipe("arms", "vary.learning_rate = [1e-4, 1e-2]")
    done = run_recipe(path, tmp_path / "out")
    slow, quick = (
        [only_task(done[f"study.runs/learning_rate-{rate}.seed{n}.scores"]) for n in (0, 1)]
        for rate in (0.0001, 0.01)
    )
    bits = [[task["bits_per_byte"] for task in arm] for arm in (slow, quick)]
    found = done["study"].manifest
    assert found.results["arms"]["learning_rate 0.01"]["bits per byte"] == bits[1]
    low, high = stats.ttest_rel(*bits).confidence_interval()
    assert found.summary.startswith("'learning_rate 0.01' won")
    assert f"the spread between seeds (±{(high - low) / 2:.3f})" in found.summary
    assert "<svg" in (page := (done["report"] / "report.html").read_text()) and ".seed0" not in page

    more = run_recipe(path, tmp_path / "out", overrides=["study.seeds=3"])
    ran = [name for name, artifact in more.items() if not artifact.skipped]
    assert len(ran) == 6 and all("seed2" in name for name in ran[:4])


def test_side_by_side_gives_what_one_after_another_does(recipe, tmp_path, capsys):
    table = 'arms.short.tokens = "1k"\narms.long.tokens = "2k"'
    alone, together = (
        run_recipe(recipe("arms", table, at_once=n), tmp_path / str(n), until="study")
        for n in (1, 2)
    )
    assert "2 at a time" in capsys.readouterr().err
    assert list(alone) == list(together)
    assert all(alone[n].manifest.outputs == together[n].manifest.outputs for n in alone)
    assert alone["study"].manifest.summary == together["study"].manifest.summary


def test_corpora_are_matched_in_size_and_cleared_of_the_test(recipe, tmp_path, held_out, text):
    leaky = [*map(prose, range(30)), sentences(1000)]
    table = (
        f'corpora.like = "{text}"\ncorpora.unlike = "{write_jsonl(tmp_path / "b.jsonl", leaky)}"'
    )
    done = run_recipe(recipe("corpora", table, 'size = "40k", tokens = "3k"'), tmp_path / "out")
    samples = {n.rpartition("sample-")[2]: kept_texts(a) for n, a in done.items() if "sample" in n}
    sizes = {name: len("".join(texts).encode()) for name, texts in samples.items()}
    assert sorted(samples["unlike-1of1"]) == sorted(leaky[:-1])
    for size in (sizes["like-1of1"], sizes["like-1of2"] + sizes["unlike-1of2"]):
        assert size == pytest.approx(sizes["unlike-1of1"], rel=0.05)
    means = {
        arm: np.mean(m["bits per byte"])
        for arm, m in done["study"].manifest.results["arms"].items()
    }
    assert means["like"] < means["like + unlike"] < means["unlike"]


def test_repetition_finds_where_the_gain_stops(recipe, tmp_path):
    scarce = write_jsonl(tmp_path / "scarce.jsonl", map(prose, range(2)))
    train = f'size = "40k", corpus = "{scarce}"'
    train += ', optimizer = "adamw", batch_tokens = 256, learning_rate = 0.02'
    found = run_recipe(recipe("repetition", "epochs = [40, 2]", train), tmp_path / "out")[
        "study"
    ].manifest
    assert found.results["gain_stops"] == 2 and "stops at 2 epochs" in found.summary
    assert [point.x for point in found.plots[0].series[0].points] == [2, 40]


def test_a_ladder_leaves_the_largest_out_of_its_fit(recipe, tmp_path):
    table = 'sizes = ["40k", "52k", "64k", "125k"]\npredict = "230k"'
    path = recipe("ladder", table, 'tokenizer = "TOKENIZER", corpus = "TEXT", tokens = 640')
    checked, blind = (
        run_recipe(path, tmp_path / "out", overrides=["study.seeds=1", f"study.check={check}"])[
            "study"
        ].manifest
        for check in ("true", "false")
    )
    assert (
        checked.results["law"]["b"] == blind.results["law"]["b"] and blind.results["error"] is None
    )
    (real,) = checked.results["arms"]["0.23m"]["bits per byte"]
    assert checked.results["error"] == pytest.approx(checked.results["predicted"] / real - 1)


def test_the_law_is_scipys_and_its_interval_holds_the_truth_as_often_as_it_says():
    sizes, chance, held = np.repeat([1e6, 2e6, 4e6, 8e6], 3), np.random.default_rng(0), 0

    def law(size, a, b, c):
        return a * size**-b + c

    for _ in range(200):
        bits = law(sizes, 60, 0.35, 0.5) + chance.normal(0, 0.004, len(sizes))
        found = fit(sizes, bits, 16e6, 3)
        held += (
            found.low <= law(16e6, 60, 0.35, 0.5) + chance.normal(0, 0.004 / 3**0.5) <= found.high
        )
    theirs, _ = optimize.curve_fit(law, sizes, bits, (60, 0.35, 0.5))
    assert found.at(16e6) == pytest.approx(law(16e6, *theirs), rel=1e-3)
    assert 180 <= held <= 198


def test_stock_and_extended_get_the_same_arithmetic(recipe, tmp_path, model):
    other = str.maketrans("bcdfglmnprstaeiouâ", "բգդզթլմնպրստաեիոըէ")
    own, test = (
        write_jsonl(tmp_path / f"{some[0]}.jsonl", [sentences(n).translate(other) for n in some])
        for some in (range(60), range(900, 905))
    )
    train = f'base = "{model.path}", corpus = "{own}", flops = 6e8, rank = 4, learning_rate = 5e-3'
    path = recipe("tokenizers", 'add = 150\nstarts = ["fitted"]', train)
    done = run_recipe(path, tmp_path / "out", overrides=[f"study.test={test}", "study.seeds=1"])
    runs = [a.manifest.results for a in done.values() if a.manifest.kind == "train"]
    assert [run["embedding_steps"] > 0 for run in runs] == [False, False, True]
    assert runs[1]["tokens"] < runs[0]["tokens"]
    assert all(run["tokens"] * run["flops_a_token"] == pytest.approx(6e8, rel=0.02) for run in runs)
    assert "below stock" in done["study"].manifest.summary
    stock, extended = done["study"].manifest.results["bytes_a_second"].values()
    assert stock > 0 and extended > 0


def test_a_base_is_scored_too_and_a_named_task_is_kept_out_of_training(recipe, tmp_path, model):
    own = write_jsonl(tmp_path / "own.jsonl", [*map(sentences, range(9)), built_in_english()[0]])
    table = 'task = "english-prose"\nlimit = 2\nvary.rank = [1, 2]'
    path = recipe("arms", table, f'base = "{model.path}", corpus = "{own}", tokens = 64')
    done = run_recipe(path, tmp_path / "out", overrides=["study.seeds=1"])
    assert len(kept_texts(next(iter(done.values())))) == 9
    assert [row[0] for row in done["study"].manifest.tables[0].rows] == [
        "the base",
        "rank 1",
        "rank 2",
    ]


LADDER = 'tokenizer = "TOKENIZER", corpus = "TEXT"'


@pytest.mark.parametrize(
    ("use", "table", "train", "message"),
    [
        (
            "ladder",
            'sizes = ["40k", "64k", "125k"]\npredict = "1m"',
            LADDER,
            "3 sizes leave nothing",
        ),
        (
            "ladder",
            'sizes = ["40k", "52k", "64k", "125k"]\npredict = "230k"\ntokens_a_parameter = 0.5',
            LADDER,
            r"tokens cannot be drawn with at most 4 epochs .* has [\d,]+",
        ),
        (
            "corpora",
            'corpora = { a = "TEXT", b = "TEXT" }\nsize = "1m"',
            'size = "40k", tokens = 64',
            r"1,000,000 bytes of text are wanted, and there are [\d,]+",
        ),
        ("arms", "vary.learning_rat = [1, 2]", None, "Did you mean 'learning_rate'"),
        ("arms", "vary.learning_rate = [1]", None, "two arms or more"),
        (
            "arms",
            'arms.a.corpus = "nowhere"\narms.b = {}',
            None,
            r"toml:8: steps.study.arms.a.corpus",
        ),
        (
            "arms",
            'vary.warmup = [1, 2]\nenglish = "tool-contract:cym"',
            None,
            "is not. It is a task",
        ),
        ("repetition", "", None, "sets tokens itself"),
    ],
)
def test_an_impossible_study_is_refused_before_any_training(
    use, table, train, message, recipe, tmp_path
):
    path = recipe(use, table, *filter(None, [train]))
    with pytest.raises(UserError, match=message):
        run_recipe(path, tmp_path / "out")
    assert not trained(tmp_path / "out")
    if "size" in table and "3 sizes" not in message:
        assert not plan_recipe(path, tmp_path / "out").results["ready"]


@pytest.mark.parametrize(
    ("gap", "seeds", "words"),
    [
        (Gap(0.01, 0.02, 0), 3, "is within"),
        (Gap(0.03, 0.02, 0.04), 3, "too short"),
        (Gap(9, 0, 0), 1, "One seed"),
    ],
)
def test_a_gap_that_chance_could_make_is_not_called_a_win(gap, seeds, words):
    assert words in against_chance(gap, seeds)


def test_a_smaller_sample_lies_inside_a_larger_one(do, small_shards):
    texts = list(map(prose, range(100)))
    small, large = (kept_texts(do(Sample, texts, size=size)) for size in (5000, 20_000))
    assert set(small) < set(large) and 20_000 <= len("".join(large).encode()) < 20_500
