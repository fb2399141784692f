"""Scoring text in bits per byte."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from kit import items, only_task, sentences, tasks, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from endonym import Eval, Report, UserError


def copy_without_manifest(model, tmp_path):
    return shutil.copytree(
        model.path, tmp_path / "copy", ignore=shutil.ignore_patterns("manifest.json")
    )


def test_windowed_scoring_equals_scoring_one_token_at_a_time(do, model):
    texts = [sentences(1, 6), "a", "Բարև", sentences(2, 1)]
    hf_model, tokenizer = (
        auto.from_pretrained(model.path) for auto in (AutoModelForCausalLM, AutoTokenizer)
    )
    expected = []
    for text in texts:
        ids, total = [tokenizer.eos_token_id, *tokenizer(text).input_ids], 0.0
        for position in range(1, len(ids)):
            window_end = min(math.ceil(position / 16) * 16, len(ids) - 1)
            seen = torch.tensor([ids[max(0, window_end - 16) : position]])
            total += hf_model(seen).logits[0, -1].log_softmax(-1)[ids[position]].item()
        expected.append(total)

    evaluation = do(Eval, model, task=texts, context=16, dtype="float32")
    assert items(evaluation)[0]["tokens"] > 3 * 16
    assert [item["logprob"] for item in items(evaluation)] == pytest.approx(expected, abs=1e-3)
    size = len("".join(texts).encode())
    assert only_task(evaluation)["bits_per_byte"] == pytest.approx(
        -sum(expected) / math.log(2) / size
    )


def test_a_uniform_model_scores_the_log_of_its_vocabulary_size(do, model, tmp_path):
    uniform = AutoModelForCausalLM.from_pretrained(folder := copy_without_manifest(model, tmp_path))
    torch.nn.init.zeros_(uniform.model.norm.weight)
    uniform.save_pretrained(folder)
    # No merge covers this letter, so each byte is one of 400 equally likely tokens.
    assert only_task(do(Eval, folder, task=["ա" * 1001]))["bits_per_byte"] == pytest.approx(
        math.log2(400)
    )


def test_bytes_that_the_tokenizer_drops_are_not_counted(do, model, tmp_path):
    path = copy_without_manifest(model, tmp_path) / "tokenizer.json"
    tokenizer = json.loads(path.read_bytes())
    del tokenizer["model"]["vocab"]["~"]
    path.write_text(json.dumps(tokenizer))
    evaluation = do(Eval, path.parent, task=["ab~~~"])
    assert only_task(evaluation)["bytes"] == 2
    assert "cannot encode 3 bytes" in evaluation.manifest.warnings[-1]


def test_the_interval_matches_a_bootstrap(do, model):
    evaluation = do(Eval, model, task=[sentences(n, 1 + n % 3) + "?" * (n % 4) for n in range(200)])
    bits, sizes = np.array([(-i["logprob"] / math.log(2), i["bytes"]) for i in items(evaluation)]).T
    draws = np.random.default_rng(0).integers(200, size=(4000, 200))
    spread = np.std(bits[draws].sum(1) / sizes[draws].sum(1))
    assert only_task(evaluation)["margin"] == pytest.approx(1.96 * spread, rel=0.1)


def test_a_sample_is_whole_documents_in_their_order(do, model, text):
    sampled = items(do(Eval, model, task=text, max_bytes=2000))
    assert 2000 <= sum(item["bytes"] for item in sampled) < 2200
    assert [item["id"] for item in sampled] == sorted((item["id"] for item in sampled), key=int)


def test_a_broken_task_is_refused_before_the_model_loads(do, tmp_path):
    task = write_jsonl(tmp_path / "task.jsonl", ["fine", None])
    (tmp_path / "no-model").mkdir()
    with pytest.raises(UserError, match=r"task\.jsonl, line 2"):
        do(Eval, tmp_path / "no-model", task=task)


def test_text_tasks_can_be_named_and_a_trained_on_text_is_flagged(do, model, text, held_out):
    evaluation = do(Eval, model, task=(f"seen={text}", f"news={held_out}"), limit=5)
    assert [item["task"] for item in items(evaluation)] == ["seen"] * 5 + ["news"] * 5
    assert evaluation.manifest.warnings == [
        "seen is text that this model was trained on, so its score is too good."
    ]
    assert [task["trained_on"] for task in tasks(evaluation).values()] == [5, 0]
    opening = (do(Report, evaluation) / "report.html").read_text("utf-8").partition("<h2>")[0]
    assert "was trained on 5 of the 5 items" in opening


def test_what_an_ancestor_was_trained_on_is_flagged_too(do, chatty, text):
    warnings = do(Eval, chatty, task=f"seen={text}", limit=1).manifest.warnings
    assert warnings[0].startswith("seen is text that this model was trained on")


def test_a_file_whose_name_looks_like_a_task_is_a_file(do, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "lang=cym/a.jsonl", ["ba"])
    write_jsonl(tmp_path / "arc/a.jsonl", ["da"])
    evaluation = do(Eval, model, task=("lang=cym", "arc"))
    assert [item["task"] for item in items(evaluation)] == ["lang=cym", "arc"]


def test_an_adapter_on_an_adapter_loads_both(do, model, held_out, tmp_path):
    from peft import LoraConfig, get_peft_model

    hf_model, base = AutoModelForCausalLM.from_pretrained(model.path), model.path
    for name, modules in (("first", ["q_proj", "up_proj"]), ("second", ["up_proj", "v_proj"])):
        adapted = get_peft_model(
            hf_model, LoraConfig(target_modules=modules, init_lora_weights=False)
        )
        adapted.peft_config["default"].base_model_name_or_path = str(base)
        adapted.save_pretrained(base := tmp_path / name)
        hf_model = adapted.merge_and_unload()
    hf_model.save_pretrained(merged_path := copy_without_manifest(model, tmp_path))
    first, second, merged = (
        only_task(do(Eval, path, task=held_out, dtype="float32"))["bits_per_byte"]
        for path in (tmp_path / "first", tmp_path / "second", merged_path)
    )
    assert second == pytest.approx(merged, abs=1e-4)
    assert abs(second - first) > 0.01
