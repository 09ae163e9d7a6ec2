"""Moving a served model to ONNX Runtime, if that is faster for it on this machine."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

from arfnet_zoo.hub.saving import save
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.runtime import Runtime

# ONNX Runtime has no bf16 kernels, which only a smaller network can make up for.
_MOST_PARAMETERS_AGAINST_BF16 = 10_000_000


def may_choose() -> bool:
    choice = os.environ.get("ARFNET_ZOO_RUNTIME") or "fastest"
    if choice not in ("fastest", "pytorch"):
        raise ZooError(f"ARFNET_ZOO_RUNTIME is {choice!r}; use fastest or pytorch.")
    return choice == "fastest"


def could_gain(model: nn.Module, runtime: Runtime) -> bool:
    if isinstance(model, ExportedModel) or not runtime.on_cpu:
        return False
    size = sum(parameter.numel() for parameter in model.parameters())
    return runtime.dtype == torch.float32 or size < _MOST_PARAMETERS_AGAINST_BF16


async def exported(model: nn.Module) -> ExportedModel:
    """The model's float export, which `export` has checked against its logits.

    Another process traces it, since tracing changes how every module in a process runs.
    """
    with tempfile.TemporaryDirectory(prefix="arfnet-zoo-") as scratch:
        folder, file = Path(scratch, "model"), Path(scratch, "model.onnx")
        await asyncio.to_thread(save, model, folder)
        # -P, or a module in the working folder could stand in for the package.
        command = sys.executable, "-P", "-m", "arfnet_zoo", "export", folder, "-o", file
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        try:
            _, said = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise ZooError(said.decode(errors="replace").strip().rpartition("\n")[2])
        return await asyncio.to_thread(ExportedModel, file)
