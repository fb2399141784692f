"""Saving: a model that transformers opens, and beside it all that a run needs to go on."""

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed.checkpoint as distributed

from endonym.model.load import Vocabulary, ends_of
from endonym.pipeline.ancestry import RUN_RECORD
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import latest_checkpoint, written_whole
from endonym.pipeline.progress import say
from endonym.train.distributed import collectives as group
from endonym.train.engine.checksums import is_whole, seal
from endonym.train.engine.metrics import History
from endonym.train.engine.model import Trainee
from endonym.train.engine.run_spec import Order
from endonym.train.kernels.lora import save_adapter
from endonym.train.optim.optimizer import Optimizer


class Checkpoints:
    """Every process calls each method. A checkpoint takes its name only once it is complete."""

    def __init__(
        self, order: Order, trainee: Trainee, optimizer: Optimizer, vocabulary: Vocabulary
    ) -> None:
        self._order, self._trainee, self._vocabulary = order, trainee, vocabulary
        self._weights, self._optimizer = trainee.weights(), optimizer
        self._state = {
            f"weight.{name}": w.detach() for name, w in self._weights.items()
        } | optimizer.state

    def restore(self) -> History | None:
        """Load the latest whole checkpoint, whatever number of processes wrote it."""
        if group.leads():
            self._discard_damaged()
        group.meet()
        if not (folder := latest_checkpoint(self._order.checkpoint)):
            return None
        saved = distributed.FileSystemReader(folder / "state").read_metadata().state_dict_metadata
        if saved.keys() != self._state.keys():
            raise UserError(
                f"{folder} was trained in another precision than this hardware's. "
                "Resume it on hardware like that, or choose another folder."
            )
        with warnings.catch_warnings(action="ignore"):  # that there is only one process
            distributed.load(self._state, checkpoint_id=folder / "state", no_dist=group.size() == 1)
        return History(**json.loads((folder / "state/history.json").read_bytes()))

    def _discard_damaged(self) -> None:
        home = self._order.checkpoint
        while (folder := latest_checkpoint(home)) and not is_whole(folder):
            shutil.rmtree(folder)
            then = "goes back to the one before" if latest_checkpoint(home) else "starts again"
            say(f"The checkpoint {folder} was cut off or damaged, so training {then}.")

    def keep_only_latest(self) -> None:
        """Make room for another model, so that the disk never holds more than two."""
        if group.leads():
            home = self._order.checkpoint
            for folder in set(home.glob("step-*")) - {latest_checkpoint(home)}:
                shutil.rmtree(folder)

    def save(self, history: History) -> None:
        """The checkpoint before this one stays, in case this one is damaged later."""
        self.keep_only_latest()
        home = self._order.checkpoint
        partial = home.with_name("partial-checkpoint")
        if group.leads():
            shutil.rmtree(partial, ignore_errors=True)
        group.meet()
        with _writing(partial), warnings.catch_warnings(action="ignore"):
            distributed.save(
                self._state, checkpoint_id=partial / "state", no_dist=group.size() == 1
            )
        self.export(partial)
        if group.leads():
            record = json.dumps(self._order.record.model_dump(), default=str)
            (partial / RUN_RECORD).write_text(record)
            with written_whole(partial / "state/history.json", durable=True) as file:
                file.write(json.dumps(asdict(history)).encode())
            seal(partial)
            home.mkdir(exist_ok=True)
            partial.replace(home / f"step-{len(history.losses)}")

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        """The model, or the adapter, with its tokenizer."""
        order, model = self._order, self._trainee.model
        gathered = {}
        for name, weight in self._weights.items():
            exact = self._optimizer.exact(name)
            if group.leads():
                gathered[weight] = exact
        if not group.leads():
            return
        settings, end = model.generation_config, self._vocabulary.end
        if end not in ends_of(model):  # a base that has been given a template
            settings.eos_token_id = [end, *ends_of(model)]
        with _writing(folder):
            if order.step.is_lora():
                named = {name: gathered[weight] for name, weight in self._weights.items()}
                save_adapter(model, named, order.step, order.origin, folder)
                settings.save_pretrained(folder)
            else:
                state = model.state_dict(keep_vars=True)
                named = {name: gathered.get(value, value.detach()) for name, value in state.items()}
                model.save_pretrained(folder, state_dict=named)
            self._vocabulary.saved.save_pretrained(folder)


@contextmanager
def _writing(place: Path) -> Iterator[None]:
    """torch, safetensors and tokenizers hide a full disk behind errors of their own."""
    try:
        yield
    except (Exception, distributed.CheckpointException) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise OSError(f"{place} could not be written; is the disk full? ({cause})") from error
