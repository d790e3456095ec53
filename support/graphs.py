"""What keeps a GPU busy: steps that are compiled as whole graphs, and loops that seldom wait.

A step is a plain function of tensors. It reads no value back and changes none of its arguments, so
it can be compiled once and replayed as a CUDA graph. pipeline/compiling.py turns that on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from support.console import UserError

CHECK_EVERY = 8  # tokens
BACKEND: Any = "inductor"
MOST_GRAPHS = 64  # of one function; a size that has changed once is free from then on


def until_done(
    step: Callable, state: Any, limit: int, decoder: nn.Module, *more: Any
) -> tuple[list[Any], bool]:
    """Repeat `state, output = step(state, decoder, *more)` until all of `state.done` holds.

    Gives the outputs, and whether that happened within the `limit`. To ask is to wait for the
    device, so it asks only now and then, and takes back the steps that went past the end.
    """
    outputs, done, generators, later = [], [], [], compiled_for(decoder, step)
    for count in range(1, limit + 1):
        # The first step settles the state's shapes and types, so it would need a graph of its own.
        state, output = (step if count == 1 else later)(state, decoder, *more)
        outputs.append(output)
        done.append(state.done.all())
        generators.append(torch.get_rng_state())
        # Counted back from the limit, so that the last step is one of those that ask.
        due = count >= min(limit, CHECK_EVERY) and (limit - count) % CHECK_EVERY == 0
        if due and True in (answers := torch.stack(done).tolist()):
            last = answers.index(True)
            torch.set_rng_state(generators[last])
            return outputs[: last + 1], True
    return outputs, False


def is_compiled(module: nn.Module) -> bool:
    return getattr(module, "compiled", False)


def compiled_for(decoder: nn.Module, step: Callable) -> Callable:
    """A step that needs no gradient: as it is, or compiled if its decoder is marked so."""
    if not is_compiled(decoder):
        return step
    graph = compiled(step, replayed=next(decoder.parameters()).is_cuda)

    def run(*args: Any) -> Any:
        results = graph(*tree_map_only(Tensor, lambda x: x.detach().contiguous(), args))
        return tree_map_only(Tensor, Tensor.clone, results)  # the next replay overwrites them

    return run


def compiled(function: Callable, replayed: bool = False, dynamic: bool | None = None) -> Callable:
    """The function as one graph. If `replayed`, as a CUDA graph too, for each shape."""
    torch._dynamo.config.allow_rnn = True  # we only read an LSTM's weights
    torch._dynamo.config.recompile_limit = MOST_GRAPHS
    mode = "reduce-overhead" if replayed else None
    graph = torch.compile(function, fullgraph=True, dynamic=dynamic, backend=BACKEND, mode=mode)

    def run(*args: Any, **named: Any) -> Any:
        if replayed:
            torch.compiler.cudagraph_mark_step_begin()
        with explained():
            return graph(*args, **named)

    return run


@contextmanager
def explained(compiled: bool = True) -> Iterator[None]:
    """Whatever goes wrong in compiled code, there is the plain way."""
    try:
        yield
    except Exception as error:
        if not compiled or isinstance(error, UserError | OSError):
            raise
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"the compiled model failed ({cause}); add --no-compile") from error
