"""A setting that would do nothing is refused by name."""

import pytest

from endonym import Ftpo, Sft, Train, UserError, run
from endonym.study.steps import MatchedArms

SCRATCH = {"corpus": "c", "size": "1m", "tokenizer": "t", "tokens": 1}
ADAPTED = {"corpus": "c", "base": "b", "tokens": 1}


@pytest.mark.parametrize(
    ("kind", "required", "name", "value"),
    [
        (Train, SCRATCH, "rank", 8),
        (Train, SCRATCH, "method", "lora"),
        (Train, ADAPTED | {"method": "full"}, "alpha", 8),
        (Train, ADAPTED | {"final_rate": 1}, "schedule", "cosine"),
        (Sft, {"conversations": "c", "base": "b"}, "replay_share", 0.5),
        (Sft, {"conversations": "c", "base": "b", "system": "Be brief."}, "name", "Mali"),
        (Ftpo, {"loops": "l", "base": "b"}, "processes", 2),
        (Ftpo, {"loops": "l", "base": "b"}, "average", 0.5),
        (Ftpo, {"loops": "l", "base": "b"}, "embeddings_first", 0.5),
    ],
)
def test_a_setting_that_would_do_nothing_is_named(kind, required, name, value):
    assert not kind(**required).missing_requirements()
    (error,) = kind(**required, **{name: value}).missing_requirements()
    assert f"--{name.replace('_', '-')} does nothing" in error


def test_a_run_that_was_finished_with_such_a_setting_is_still_skipped(
    tiny, text, tmp_path, monkeypatch
):
    step = Train(corpus=text, tokens=64, rank=8, **tiny)
    with pytest.raises(UserError, match="--rank does nothing from scratch"):
        run(step, tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Train, "unused_settings", lambda _: {})
        run(step, tmp_path / "out")
    assert run(step, tmp_path / "out").skipped


def test_more_layers_than_the_model_has_cannot_be_checkpointed(do, tiny, text):
    with pytest.raises(UserError, match="--recompute is 99"):
        do(Train, text, tokens=64, recompute=99, **tiny)


@pytest.mark.parametrize(("methods", "refused"), [(["lora", "full"], False), (["full"], True)])
def test_a_study_may_share_a_setting_that_only_some_variants_use(methods, refused):
    vary = {"method": methods, "epochs": [1, 2]}
    study = MatchedArms(test="t", train={"corpus": "c", "base": "b", "rank": 8}, vary=vary)
    runs = [run for run in study.expand("s").runs.values() if isinstance(run, Train)]
    assert {bool(run.missing_requirements()) for run in runs} == {refused}
    assert {run.settings(defaults=False)["rank"] for run in runs} == {8}
