"""Checks a study's runs before any of them trains, and says how many can run side by side."""

import os

import torch

from endonym.evaluate.steps import Eval
from endonym.evaluate.task.registry import find_tasks
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import say
from endonym.pipeline.runner import estimate
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Seat
from endonym.pipeline.workers import usable_cores
from endonym.study.base import Study
from endonym.train.distributed.launch import launched
from endonym.train.engine.memory import PROCESS_BYTES, room_for
from endonym.train.steps import Train

_ON_A_GPU = 4  # with more, small runs only take turns
_SPARE = 1.5  # for passes of more than one row


def seats_for(runs: list[Train], study: Study) -> list[Seat]:
    """None, if they are better run one after another with the whole machine."""
    if not runs:
        return []
    _check_texts(study)
    arms = dict.fromkeys(run.model_copy(update={"seed": 0}) for run in runs)
    say(f"Checking {len(arms)} arms before any is trained")
    need = max(estimate(arm).results["bytes"] for arm in arms) * _SPARE + PROCESS_BYTES
    if launched():
        return []
    cores, gpus, room = study.workers or usable_cores(), _gpus(), room_for(runs[0], 1)
    fitting = int(room // need)
    if gpus:  # a benchmark's replies take all the memory that they find
        fitting = min(fitting, 1 if study.task else _ON_A_GPU) * len(gpus)
    count = min(study.at_once or min(fitting, cores), len(runs))
    if count < 2:
        return []
    fields = {"workers": max(1, cores // count), "processes": 1}
    if not gpus:
        return [Seat(fields, {})] * count
    fields["gpu_memory"] = int(room / -(-count // len(gpus)) - 2**29)  # each has a context too
    return [Seat(fields, {"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]}) for n in range(count)]


def _check_texts(study: Study) -> None:
    texts = Eval(model="", task=(*study.test, *study.english))
    sources = [find_source(path) for field, path in texts.inputs() if field == "task"]
    for task in (task for task in find_tasks(texts, sources) if task.definition.kind != "bits"):
        raise UserError(f"test and english are plain texts, and {task.name} is not. It is a task.")


def _gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    return named.split(",")[:count]
