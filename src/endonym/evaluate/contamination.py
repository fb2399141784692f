"""Finds test text that a model was trained on."""

from collections.abc import Sequence

from endonym.evaluate.lookup import Task
from endonym.model.llama import with_history
from endonym.pipeline.lineage import lineage
from endonym.pipeline.sources import Source


def trained_on(models: Sequence[Source], tasks: Sequence[Task]) -> list[str]:
    """The plainest leak: the very files that the model, or one that it is made from, was given."""
    made = lineage([model for model in map(with_history, models) if model.artifact])
    seen = {
        record.digest
        for manifest in (entry.manifest for entry in made)
        for record in manifest.inputs
        if (manifest.kind, record.field) in {("train", "corpus"), ("sft", "replay")}
    }
    return [
        f"{task.name} is text that this model was trained on, so its score is too good."
        for task in tasks
        if any(source.digest in seen for source in task.data)
    ]
