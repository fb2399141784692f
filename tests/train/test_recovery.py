"""A run goes on, to the same weights, after its files are damaged or its compiler fails."""

import pytest
import torch

from endonym import Train, run
from endonym.train.engine import trainer as loop


@pytest.fixture(scope="module")
def step(text, tiny):
    return Train(corpus=text, tokens=448, batch_tokens=64, checkpoint_every=3, **tiny)


@pytest.fixture(scope="module")
def unbroken(step, tmp_path_factory):
    return run(step, tmp_path_factory.mktemp("unbroken") / "model").manifest


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "pattern", "said"),
    [
        (flip, "checkpoint/step-6/state/*.distcp", "Going on from step 3"),
        (cut, "checkpoint/step-*/state/.metadata", "starts again"),
        (flip, "scratch/tokens-1/0", "made again"),
        (cut, "scratch/tokens-1/0*", "Going on from step 6"),
    ],
)
def test_damaged_files_are_never_trained_on(
    step, unbroken, tmp_path, monkeypatch, capsys, damage, pattern, said
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.Run, "_check_finite", lambda *_: 1 / 0)
        run(step, tmp_path)
    assert [damage(path) for path in (tmp_path / ".work").glob(pattern)]
    assert run(step, tmp_path).manifest.outputs == unbroken.outputs
    assert said in capsys.readouterr().err


def test_compiled_code_that_fails_in_a_later_backward_pass_is_given_up(
    step, unbroken, tmp_path, monkeypatch
):
    passes = []

    def fail_in_the_end(gradient):
        passes.append(None)
        if len(passes) > 3:
            raise OSError("no compiler")

    def backend(graph, _):
        def compiled(*inputs):
            outputs = graph(*inputs)
            for output in [one for one in outputs if one.requires_grad][:1]:
                output.register_hook(fail_in_the_end)
            return outputs

        return compiled

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda work, **named: real(work, backend=backend))
    made = run(step.model_copy(update={"compile": "always"}), tmp_path).manifest
    assert len(passes) == 4 and not made.results["compiled"]
    assert "trained uncompiled" in made.warnings[0]
    torch.testing.assert_close(made.results["loss"], unbroken.results["loss"])
