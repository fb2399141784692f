"""Starts the processes of a run, or joins those that torchrun started. The first one leads:
it alone runs the recipe, holds the lock and commits, and it hands the others each order.
"""

import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from endonym.pipeline.errors import UserError
from endonym.train.engine.metrics import History
from endonym.train.engine.run_spec import Order
from endonym.train.engine.trainer import train

_PATIENCE = timedelta(days=7)  # the others wait while the first does a recipe's corpus steps


def how_many(asked: int | None) -> int:
    if started := launched():
        return started
    gpus = torch.cuda.device_count()
    if gpus and asked and asked > gpus:
        raise UserError(f"There are {gpus} GPUs, too few for {asked} processes.")
    return asked or max(1, gpus)


def lead(order: Order, processes: int, scratch: Path) -> History:
    if processes == 1:
        return train(order, 1)
    if launched():
        _hand_out(order)
        return train(order, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    (meeting := scratch / "meeting").unlink(missing_ok=True)
    shared = {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    shared |= {"ENDONYM_MEETING": meeting.as_uri()}
    for library in ("GLOO", "NCCL"):  # one machine needs no port on the network
        os.environ.setdefault(
            f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo"
        )
    others = [
        subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            start_new_session=True,  # Ctrl-C is for the leader to tell of
        )
        for rank in range(1, processes)
    ]
    try:
        if not all(process.stdout and process.stdout.read(1) for process in others):
            raise OSError("A training process ended as it started.")
        _join(meeting.as_uri(), 0, processes, timedelta(minutes=30))
        _hand_out(order)
        return train(order, processes)
    except RuntimeError as error:
        time.sleep(1)  # a closed connection is noticed before the exit is
        if any(process.poll() is not None for process in others):
            raise OSError("One of the training processes died. Did memory run out?") from error
        raise
    finally:
        for process in others:
            process.kill()
            process.communicate()
        if dist.is_initialized():
            dist.destroy_process_group()


def follow() -> None:
    """Take part in each run that the leader hands out, until it has no more."""
    while order := _hand_out(None):
        try:
            train(order, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        except UserError:
            return  # the leader has met the same fault, and tells of it


def dismiss() -> None:
    """Under torchrun, let the others go."""
    _hand_out(None)


def launched() -> int:
    """How many processes torchrun has started, if it has."""
    return int(os.environ.get("WORLD_SIZE", 0)) if "RANK" in os.environ else 0


def _hand_out(order: Order | None) -> Any:
    if not dist.is_initialized():
        where = os.environ.get("ENDONYM_MEETING", "env://")
        _join(where, int(os.environ["RANK"]), launched(), _PATIENCE)
    dist.broadcast_object_list(carried := [order])
    return carried[0]


def _join(where: str, rank: int, processes: int, patience: timedelta) -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    dist.init_process_group("gloo", where, patience, processes, rank)


if __name__ == "__main__":
    # Standard input closes when the leader ends, however it ends.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    os.write(1, b"!")  # it has come as far as this
    os.dup2(2, 1)
    follow()
