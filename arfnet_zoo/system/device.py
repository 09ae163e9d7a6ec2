"""Choosing a device that works."""

import functools
import logging
import os

import torch

from arfnet_zoo.system.errors import ZooError, explain_full_gpu, first_line


def choose_device() -> torch.device:
    """The one that ARFNET_ZOO_DEVICE names, or else the best. No other device is touched."""
    name = os.environ.get("ARFNET_ZOO_DEVICE") or _best_device()
    try:
        with explain_full_gpu():
            return _tried(name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ZooError(
            f"Device {name!r} cannot be used ({first_line(error)}); set ARFNET_ZOO_DEVICE=cpu."
        ) from error


def _tried(name: str) -> torch.device:
    """Only a real operation shows that this build of torch has kernels for a card."""
    result = torch.ones(1, device=name) + 1
    result.item()
    return result.device


@functools.cache
def _best_device() -> str:
    name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        _tried(name)
    except RuntimeError as error:
        logging.getLogger("arfnet_zoo").warning(
            "The GPU cannot be used (%s), so the CPU is.", first_line(error)
        )
        return "cpu"
    return name
