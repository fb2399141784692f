"""Gives lm-eval the very requests of an evaluation. As a program, runs one side for its memory."""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

import endonym
from endonym.data.benchmark_items import read_rows
from endonym.evaluate.scoring import generative as replies
from endonym.evaluate.scoring import multiple_choice as choices
from endonym.evaluate.task.fewshot import set_exam
from endonym.evaluate.task.registry import find_tasks
from endonym.pipeline.sources import find_source


def peer_for(model: str, dtype: str, batch_size: int = 1) -> Any:
    from lm_eval.models.huggingface import HFLM

    # By default it plans a cuDNN kernel for every new length, which takes most of its time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return HFLM(model, dtype=dtype, device=device, batch_size=batch_size)


def requests_of(step: endonym.Eval, rows: list[dict[str, Any]]) -> tuple[str, list[Any]]:
    """lm-eval's method, and what to pass it. Our `rows` say which documents were drawn."""
    from lm_eval.api.instance import Instance

    sources = [find_source(path) for field, path in step.inputs() if field == "task"]
    (task,) = find_tasks(step, sources)
    if task.definition.kind == "bits":
        texts = {str(row.fields["id"]): row.fields["text"] for row in read_rows(sources[0])}
        method, asked = "loglikelihood_rolling", [(texts[row["id"]],) for row in rows]
    else:
        exam = set_exam(task, step)
        items = [(item.question, shots) for item, shots in zip(exam.items, exam.shots, strict=True)]
        if task.definition.kind == "choice":
            pairs = [choices._ask(*item, step.scoring[0], " ") for item in items]
            method, asked = "loglikelihood", [(text, end) for text, ends in pairs for end in ends]
        else:
            prompts = [replies._prompt(exam, *item, False, step) for item in items]
            limits = {"until": list(prompts[0].stop), "max_gen_toks": prompts[0].max_tokens}
            method, asked = (
                "generate_until",
                [(p.text, limits | {"do_sample": False}) for p in prompts],
            )
    return method, [Instance(method, {}, arguments, 0) for arguments in asked]


def main(settings: str, batch_size: str, out: str) -> None:
    """A batch size of 0 runs ours, which must come first."""
    step, folder = endonym.Eval(**json.loads(settings)), Path(out)
    if batch_size == "0":
        shutil.rmtree(folder, ignore_errors=True)
        endonym.run(step, folder)
    else:
        rows = list(map(json.loads, (folder / "items.jsonl").read_bytes().splitlines()))
        method, requests = requests_of(step, rows)
        peer = peer_for(step.model, step.dtype, int(batch_size))
        peer._max_length = step.context or 8192
        getattr(peer, method)(requests, disable_tqdm=True)
    # The usual figure for a process's peak also holds that of the one that started it.
    resident = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    peak = (
        torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 1024 * int(resident[0])
    )
    (folder / "peak").write_text(str(peak / 1e6))


if __name__ == "__main__":
    main(*sys.argv[1:])
