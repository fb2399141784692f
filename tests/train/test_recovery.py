"""A run still reaches the same weights after its files are damaged or its compiler fails."""

import pytest
import torch

from endonym import Train, run
from endonym.train.engine.trainer import Trainer


@pytest.fixture(scope="module")
def step(text, tiny):
    return Train(corpus=text, tokens=448, batch_tokens=64, checkpoint_every=3, **tiny)


@pytest.fixture(scope="module")
def uninterrupted(step, tmp_path_factory):
    return run(step, tmp_path_factory.mktemp("uninterrupted") / "model").manifest


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "pattern", "message"),
    [
        (flip_a_bit, "checkpoint/step-6/state/*.distcp", "Resuming from step 3"),
        (truncate, "checkpoint/step-*/state/.metadata", "starts again"),
        (flip_a_bit, "scratch/tokens-1/0", "being rebuilt"),
        (truncate, "scratch/tokens-1/0*", "Resuming from step 6"),
    ],
)
def test_damaged_files_are_never_trained_on(
    step, uninterrupted, tmp_path, monkeypatch, capsys, damage, pattern, message
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_check_finite", lambda *_: 1 / 0)
        run(step, tmp_path)
    assert [damage(path) for path in (tmp_path / ".work").glob(pattern)]
    assert run(step, tmp_path).manifest.outputs == uninterrupted.outputs
    assert message in capsys.readouterr().err


def test_compiled_code_that_fails_in_a_later_backward_pass_falls_back_to_eager(
    step, uninterrupted, tmp_path, monkeypatch
):
    passes = []

    def fail_on_fourth_pass(gradient):
        passes.append(None)
        if len(passes) > 3:
            raise OSError("no compiler")

    def backend(graph, _):
        def compiled(*inputs):
            outputs = graph(*inputs)
            for output in [tensor for tensor in outputs if tensor.requires_grad][:1]:
                output.register_hook(fail_on_fourth_pass)
            return outputs

        return compiled

    torch_compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: torch_compile(function, backend=backend)
    )
    manifest = run(step.model_copy(update={"compile": "always"}), tmp_path).manifest
    assert len(passes) == 4 and not manifest.results["compiled"]
    assert "trained uncompiled" in manifest.warnings[0]
    torch.testing.assert_close(manifest.results["loss"], uninterrupted.results["loss"])
