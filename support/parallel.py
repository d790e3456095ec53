"""Several training processes, as `torchrun` starts them. With one, all of this does nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from support.console import UserError

Value = TypeVar("Value")
PATIENCE = timedelta(days=7)  # a machine that has its features waits for one that must make them


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Meet the other processes. On CUDA, each takes a GPU of its own."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"several processes need --device cuda or cpu, not {device}; start one")
    if device.type == "cuda":
        if (processes := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > torch.cuda.device_count():
            raise UserError(
                f"{processes} processes need a GPU each, and PyTorch sees "
                f"{torch.cuda.device_count()}; lower --nproc-per-node"
            )
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def on_this_machine() -> tuple[int, int]:
    """This process's number among those of its machine, and their count."""
    if size() == 1:
        return 0, 1
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def share(items: Sequence[Value]) -> list[Value]:
    """This process's part of work that every machine must do, as each has its own cache."""
    number, count = on_this_machine()
    return list(items[number::count])


def turns(batches: Iterator[Value], start: int, end: int, each: int) -> Iterator[tuple[int, Value]]:
    """This process's numbered batches, `each` for every step from `start` to `end`."""
    return islice(enumerate(batches), start * each * size() + rank(), end * each * size(), size())


def from_first(compute: Callable[[], Value]) -> Value:
    """Only the first process computes, and so touches the run folder. All get its answer."""
    if size() == 1:
        return compute()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = compute()
        except (UserError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome, device=torch.device("cpu"))
    if outcome[1]:
        raise outcome[1]
    return outcome[0]


def same_everywhere(value: object, what: object) -> None:
    if from_first(lambda: value) != value:
        raise UserError(f"{what} differs from the first machine's; copy that corpus here")


def means(values: dict[str, float]) -> dict[str, float]:
    """Each value's mean over the processes."""
    if size() == 1:
        return values
    shares = torch.tensor([*values.values()], dtype=torch.float64) / size()
    dist.all_reduce(shares)
    return dict(zip(values, shares.tolist()))


def anywhere(fact: bool) -> bool:
    """Whether it holds in any process. It waits for them all."""
    return means({"fact": fact})["fact"] > 0


class Call(nn.Module):
    """DistributedDataParallel watches `forward` alone, and MSSRD has two losses."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, terms: Callable[..., dict[str, Tensor]], *args: Any) -> dict[str, Tensor]:
        return terms(*args)


def replica(model: nn.Module) -> nn.Module:
    """A `Call` whose backward pass averages the model's gradients over the processes."""
    if size() == 1:
        return Call(model)
    # MSSRD's re-decoder is unused at first, and no buffer changes in training.
    return DistributedDataParallel(
        Call(model), find_unused_parameters=True, broadcast_buffers=False
    )
