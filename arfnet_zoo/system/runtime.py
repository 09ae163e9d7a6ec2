"""The device and precision that suit this machine, and the conditions that a job runs in."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from arfnet_zoo.system.device import choose_device
from arfnet_zoo.system.errors import ZooError, explain_full_gpu
from arfnet_zoo.system.randomness import own_generators

_PRECISIONS = {"bf16": torch.bfloat16, "fp32": torch.float32}


@dataclass(frozen=True)
class Runtime:
    """Where the arithmetic runs, and in which type."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def detect(cls) -> Runtime:
        """Choose from the hardware, unless ARFNET_ZOO_DEVICE or ARFNET_ZOO_PRECISION says."""
        device = choose_device()
        precision = os.environ.get("ARFNET_ZOO_PRECISION") or (
            "bf16" if _has_native_bf16(device) else "fp32"
        )
        if precision not in _PRECISIONS:
            raise ZooError(f"ARFNET_ZOO_PRECISION is {precision!r}; use bf16 or fp32.")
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
    """Run a job repeatably, with gradients on, and leave the host's generators alone."""
    with own_generators(seed), torch.inference_mode(False), torch.enable_grad(), explain_full_gpu():
        yield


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


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Emulated bf16 is slower than fp32, so ask for the instructions themselves.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
