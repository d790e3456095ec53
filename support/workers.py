"""Processes that read the next batches while the device trains, and signals that ask to stop."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from support import parallel
from support.console import UserError

MOST_BY_DEFAULT = 6
SIGNALS = (signal.SIGINT, signal.SIGTERM)

Load = Callable[[Any, int], Any]
worker_load: Load  # a worker inherits it, as it can't be pickled


def worker_count(wanted: int | None, device: torch.device) -> int:
    """By default, none beside a CPU, whose cores are busy with training."""
    can_fork = "fork" in multiprocessing.get_all_start_methods()
    if wanted and not can_fork:
        raise UserError("worker processes need a system that can fork; use --workers 0")
    if wanted is not None:
        return wanted
    spare = (os.cpu_count() or 1) // parallel.on_this_machine()[1] - 1
    return max(0, min(MOST_BY_DEFAULT, spare)) if device.type == "cuda" and can_fork else 0


def loaded(
    load: Load, numbered: Iterable[tuple[int, Any]], workers: int
) -> Generator[Any, None, None]:
    """`load(batch, number)` for each, in order. Close the generator to end the workers.

    Batches come back as arrays, through a pipe. PyTorch's own loader would put them in /dev/shm,
    of which a Docker container has only 64 MB.
    """
    if not workers:
        yield from (load(batch, number) for number, batch in numbered)
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive a fork
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), begin_work, (load,))
    jobs = (pool.submit(work, batch, number) for number, batch in numbered)
    try:
        ahead = deque(islice(jobs, 2 * workers))
        while ahead:
            ahead.extend(islice(jobs, 1))
            yield converted(ahead.popleft().result(), np.ndarray, torch.from_numpy)
    except BrokenExecutor as error:
        raise UserError(
            "a worker process was killed; add --resume, with fewer --workers"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def begin_work(load: Load) -> None:
    """Ctrl-C and schedulers signal every process. A worker outlives the save, not its parent."""
    global worker_load
    worker_load = load
    torch.set_num_threads(1)
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def follow(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, args=[multiprocessing.parent_process()], daemon=True).start()


def work(batch: Any, number: int) -> Any:
    return converted(worker_load(batch, number), Tensor, Tensor.numpy)


def converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """A value of that kind, or a named tuple of them to any depth."""
    if isinstance(value, tuple):
        return type(value)(*(converted(part, kind, convert) for part in value))
    return convert(value) if isinstance(value, kind) else value


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, so that the step can end and be saved."""
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:  # under torchrun, SIGTERM can come twice
            raise KeyboardInterrupt
        stop.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request) for number in SIGNALS if in_main_thread}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
