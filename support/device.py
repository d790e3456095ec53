"""Where the work runs, and at what precision."""

from contextlib import AbstractContextManager

import torch

from support.console import UserError


def choose_device(name: str | None = None) -> torch.device:
    """The named device; with no name, CUDA if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch sees no CUDA GPU; use --device cpu")
    torch.set_flush_denormal(True)  # an LSTM's gradients fade into numbers that slow a CPU down
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def half_precision(device: torch.device) -> torch.dtype | None:
    """On CUDA, bf16 where the hardware has it, else fp16. A CPU stays in fp32."""
    if device.type != "cuda":
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def autocast(device: torch.device) -> AbstractContextManager[object]:
    dtype = half_precision(device)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)
