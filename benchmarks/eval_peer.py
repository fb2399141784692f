"""Give lm-eval exactly the same requests as an endonym evaluation.

As a script, it runs one of the two tools in its own process, to measure its peak memory.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

import endonym
from endonym.data.benchmark_items import read_rows
from endonym.evaluate.scoring import generative, multiple_choice
from endonym.evaluate.task.fewshot import prepare_task
from endonym.evaluate.task.registry import find_tasks
from endonym.pipeline.sources import find_source


def load_lm_eval(model: str, dtype: str, batch_size: int = 1) -> Any:
    """Load a model with lm-eval's Hugging Face backend."""
    from lm_eval.models.huggingface import HFLM

    # cuDNN attention plans a kernel for every new length, which would take most of lm-eval's time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return HFLM(model, dtype=dtype, device=device, batch_size=batch_size)


def lm_eval_requests(step: endonym.Eval, rows: list[dict[str, Any]]) -> tuple[str, list[Any]]:
    """Return the name of the lm-eval method to call, and its requests.

    `rows` are the items of endonym's evaluation, which show which documents were sampled.
    """
    from lm_eval.api.instance import Instance

    sources = [find_source(path) for field, path in step.inputs() if field == "task"]
    (task,) = find_tasks(step, sources)
    if task.definition.kind == "bits":
        texts = {str(row.fields["id"]): row.fields["text"] for row in read_rows(sources[0])}
        method, inputs = "loglikelihood_rolling", [(texts[row["id"]],) for row in rows]
    else:
        prepared = prepare_task(task, step)
        items = [
            (item.question, shots)
            for item, shots in zip(prepared.items, prepared.shots, strict=True)
        ]
        if task.definition.kind == "choice":
            pairs = [
                multiple_choice.build_loglikelihood_request(*item, step.scoring[0], " ")
                for item in items
            ]
            method, inputs = "loglikelihood", [(text, end) for text, ends in pairs for end in ends]
        else:
            prompts = [generative.build_prompt(prepared, *item, False, step) for item in items]
            limits = {"until": list(prompts[0].stop), "max_gen_toks": prompts[0].max_tokens}
            method = "generate_until"
            inputs = [(prompt.text, limits | {"do_sample": False}) for prompt in prompts]
    return method, [Instance(method, {}, arguments, 0) for arguments in inputs]


def main(settings: str, batch_size: str, out: str) -> None:
    """Run lm-eval at this batch size, or endonym if it is 0, and write the peak memory in MB.

    endonym must run first, because lm-eval's requests are built from its output.
    """
    step, folder = endonym.Eval(**json.loads(settings)), Path(out)
    if batch_size == "0":
        shutil.rmtree(folder, ignore_errors=True)
        endonym.run(step, folder)
    else:
        rows = list(map(json.loads, (folder / "items.jsonl").read_bytes().splitlines()))
        method, requests = lm_eval_requests(step, rows)
        peer = load_lm_eval(step.model, step.dtype, int(batch_size))
        peer._max_length = step.context or 8192
        getattr(peer, method)(requests, disable_tqdm=True)
    # Read VmHWM, because `ru_maxrss` also includes the peak of the parent process.
    resident = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    peak = (
        torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 1024 * int(resident[0])
    )
    (folder / "peak").write_text(str(peak / 1e6))


if __name__ == "__main__":
    main(*sys.argv[1:])
