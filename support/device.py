"""Where the work runs, at what precision, and the ways round some quirks of the kernels."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from support.console import UserError, notice

Value = TypeVar("Value")
CPU = torch.device("cpu")
CUDA_WHEELS = "https://download.pytorch.org/whl/cu126"


def choose_device(name: str | None = None) -> torch.device:
    """The CPU, or the accelerator that PyTorch finds; with no name, CUDA if it can be used."""
    trouble = cuda_trouble() if name in (None, "cuda") else ""
    if trouble and name:
        raise UserError(f"{trouble}; or use --device cpu")
    if trouble:
        notice(f"Warning: {trouble}.")
    if name not in (None, "cpu"):
        found = torch.accelerator.current_accelerator(check_available=True)
        if found is None or name != found.type:
            wanted = "CUDA GPU" if name == "cuda" else f"device {name!r}"
            raise UserError(f"PyTorch sees no {wanted}; use --device {found or 'cpu'}")
    torch.set_flush_denormal(True)  # an LSTM's gradients fade into numbers that slow a CPU down
    device = torch.device(name or ("cuda" if torch.cuda.is_available() and not trouble else "cpu"))
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length of caption
    return device


def cuda_trouble() -> str:
    """If there is an NVIDIA GPU that PyTorch can't use: why, and the cure."""
    if torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda").add(1).item()
            return ""
        except RuntimeError as error:  # as when this build has no code for so old a GPU
            cause = " ".join(str(error).partition("\n")[0].split())
    elif (gpu := nvidia_gpu()) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        built = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
        cause = f"this build {built}, and the GPU and its driver are: {gpu}"
    else:
        return ""
    return (
        f"PyTorch can't use this machine's GPU ({cause}); a build for CUDA 12.6 suits older GPUs "
        "and drivers, and Windows: pip install --force-reinstall torch torchvision --index-url "
        f"{CUDA_WHEELS}"
    )


def nvidia_gpu() -> str:
    """The first one's name and driver, as the driver's own tool gives them."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        said = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
    return said.strip().partition("\n")[0]


def announce(device: torch.device) -> None:
    """Say where the work will run, before any of it is slow."""
    dtype = str(half_precision(device) or "").removeprefix("torch.")
    notice(f"Device: {device}" + (f", with AMP in {dtype}." if dtype else "."))


@contextmanager
def within_memory(cure: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(f"the GPU has too little free memory; {cure}") from error


def moved(value: Value, device: torch.device) -> Value:
    """A tensor, or a named tuple of them to any depth, on the device."""
    if isinstance(value, Tensor):
        return cast(Value, value.to(device, non_blocking=device.type == "cuda"))
    if isinstance(value, tuple):
        return type(value)(*(moved(part, device) for part in value))  # type: ignore[arg-type]
    return value


def half_precision(device: torch.device) -> torch.dtype | None:
    """On CUDA, bf16 where the hardware has it, else fp16. A CPU stays in fp32."""
    if device.type != "cuda":
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def cpu_has_bf16() -> bool:
    """Without the instructions, bf16 is emulated, and slower than fp32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def amp_type(device: torch.device, cpu_amp: bool) -> torch.dtype | None:
    on_cpu = cpu_amp and device.type == "cpu" and cpu_has_bf16()
    return torch.bfloat16 if on_cpu else half_precision(device)


def autocast(device: torch.device, cpu_amp: bool = False) -> AbstractContextManager[object]:
    """AMP on CUDA. With `cpu_amp`, also on a CPU that gains by it."""
    dtype = amp_type(device, cpu_amp)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def cast_for_amp(frozen: nn.Module, device: torch.device, cpu_amp: bool = False) -> None:
    """Cast a frozen model's matrices once, as AMP would at every step. It then needs AMP.

    The other weights are copied, or they would keep the whole checkpoint mapped in memory.
    """
    if dtype := amp_type(device, cpu_amp):
        for module in frozen.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)
        for weight in frozen.parameters():
            weight.data = weight.data.clone()


def in_fp32(x: Tensor | torch.device) -> torch.autocast:
    """No AMP. Under it, cuDNN runs an RNN in fp16, not bf16, and loses its gradients."""
    return torch.autocast((x.device if isinstance(x, Tensor) else x).type, enabled=False)


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Not `.eval()`: on CUDA, an RNN in that mode can give no gradient."""
    active = [m for m in model.modules() if isinstance(m, nn.Dropout) and m.training]
    for module in active:
        module.eval()
    try:
        yield
    finally:
        for module in active:
            module.train()
