"""Counts where code would wait for a GPU: each time that Python needs a value from a tensor.

The same operations run on every device, so a CPU can count them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

INDEXING = ("index", "index_put", "index_put_")  # which read only an index that is a mask
COPIES = (Tensor.tolist, Tensor.numpy, Tensor.cpu)
TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def host_reads(work: Callable[[], object]) -> list[str]:
    """The name of each read that `work` makes, in its backward passes too."""
    reads = []

    class Copies(TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in COPIES:
                reads.append(func.__name__)
            return func(*args, **kwargs or {})

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = func.overloadpacket.__name__
            if name in INDEXING:
                reading = any(each is not None and each.dtype == torch.bool for each in args[1])
            else:
                reading = bool(TAGS.intersection(func.tags))
            if reading:
                reads.append(name)
            return func(*args, **kwargs or {})

    with Copies(), Operators():
        work()
    return reads
