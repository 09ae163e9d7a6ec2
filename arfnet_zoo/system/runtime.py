"""The device, precision and memory settings that suit this machine."""

import ctypes
import functools
import os
import platform
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from arfnet_zoo.system.errors import ZooError, first_line

_PRECISIONS = {"bf16": torch.bfloat16, "fp32": torch.float32}
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@dataclass(frozen=True)
class Runtime:
    """Where the arithmetic runs, and in which type."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def detect(cls) -> "Runtime":
        """Choose from the hardware, unless ARFNET_ZOO_DEVICE or ARFNET_ZOO_PRECISION says."""
        name = os.environ.get("ARFNET_ZOO_DEVICE") or _best_device()
        try:
            device = torch.empty(0, device=name).device
        except (RuntimeError, AssertionError) as error:
            raise ZooError(
                f"Device {name!r} cannot be used ({first_line(error)}); set ARFNET_ZOO_DEVICE=cpu."
            ) from error
        precision = os.environ.get("ARFNET_ZOO_PRECISION") or (
            "bf16" if _has_native_bf16(device) else "fp32"
        )
        if precision not in _PRECISIONS:
            raise ZooError(f"ARFNET_ZOO_PRECISION is {precision!r}; use bf16 or fp32.")
        if device.type == "cpu":
            _keep_freed_memory()
        return cls(device, _PRECISIONS[precision])

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def inference_batch(self) -> int:
        """Images in one forward pass: on a CPU, few enough that activations stay in cache."""
        return 16 if self.on_cpu else 128

    def autocast(self) -> torch.autocast:
        """Mixed precision for a network whose weights stay in fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype != torch.float32)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make a job repeatable, with gradients on, and leave the caller's random state alone."""
    state = random.getstate()
    devices = range(torch.cuda.device_count())
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C for the moment it takes to hand over a result, so it is never half done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Emulated bf16 is slower than fp32, so ask for the instructions themselves.
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc handing each large tensor back to the kernel, to be faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
