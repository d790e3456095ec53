"""Worker processes that read the next batches while the device trains on this one."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from support import parallel
from support.console import UserError

MOST_BY_DEFAULT = 6


def worker_count(wanted: int | None, device: torch.device) -> int:
    """By default, none beside a CPU, whose cores are busy with training."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()
    if wanted and not can_fork:
        raise UserError("worker processes need a system that can fork; use --workers 0")
    if wanted is not None:
        return wanted
    spare = (os.cpu_count() or 1) // parallel.on_this_machine()[1] - 1
    return max(0, min(MOST_BY_DEFAULT, spare)) if device.type == "cuda" and can_fork else 0


class Loads(Dataset):
    """A user's mistake comes back as a value: raised in a worker, it would gain a traceback."""

    def __init__(self, load: Callable[[Any, int], Any]) -> None:
        self.load = load

    def __getitem__(self, job: tuple[int, Any]) -> Any:
        try:
            return self.load(job[1], job[0])
        except (UserError, OSError) as error:
            return error


def ignore_signals(_: int) -> None:
    """Ctrl-C and schedulers signal every process. Workers must outlive the save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def loaded(
    load: Callable[[Any, int], Any],
    numbered: Iterable[tuple[int, Any]],
    workers: int,
    device: torch.device,
) -> Generator[Any, None, None]:
    """`load(batch, number)` for each, in order. Close the generator to end the workers."""
    if not workers:
        yield from (load(batch, number) for number, batch in numbered)
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive a fork
    loader = DataLoader(
        Loads(load),
        sampler=numbered,
        batch_size=None,
        collate_fn=lambda batch: batch,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=ignore_signals,
        multiprocessing_context="fork",
    )
    batches: Any = iter(loader)
    try:
        for batch in batches:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        batches._shutdown_workers()  # or Python, as it exits, would wait for them for ever
