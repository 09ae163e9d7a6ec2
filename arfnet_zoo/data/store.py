"""Rows of one shape, in memory while they are few and in a private scratch file beyond that."""

import math
import os
import shutil
import tempfile
import weakref
from io import BufferedRandom

import torch
from torch import Tensor

from arfnet_zoo.system.errors import ZooError, explain_full_disk

MEMORY_BYTES = 512 * 2**20
_SPARE_DISK_BYTES = 256 * 2**20


class RowStore:
    """An append-only table of tensors, read back by index.

    The scratch file has no name, so no other user can open it and the system reclaims it even
    if the process is killed. It is read rather than mapped, which keeps resident memory flat.
    """

    def __init__(self, expected_rows: int = 0) -> None:
        self._expected_rows = expected_rows
        self._count = 0
        self._rows: list[Tensor] = []
        self._file: BufferedRandom | None = None
        self.shape = torch.Size()
        self.dtype = torch.uint8

    def __len__(self) -> int:
        return self._count

    def append(self, rows: Tensor) -> None:
        rows = rows.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        self.shape, self.dtype = rows.shape[1:], rows.dtype
        self._count += len(rows)
        self._rows.extend(rows)
        needed = max(self._count, self._expected_rows) * self._row_bytes
        if self._file is None and needed > MEMORY_BYTES:
            self._open(needed)
        if self._file is not None:
            with explain_full_disk(_scratch_root(), "set ARFNET_ZOO_SCRATCH to a larger one"):
                self._file.seek(0, os.SEEK_END)
                for row in self._rows:
                    self._file.write(_bytes_of(row))
                self._file.flush()
            self._rows.clear()

    def __getitem__(self, indices: Tensor) -> Tensor:
        if self._file is None:
            return torch.stack([self._rows[index] for index in indices.tolist()])
        rows = torch.empty(len(indices), *self.shape, dtype=self.dtype)
        for row, index in zip(rows, indices.tolist(), strict=True):
            self._file.seek(index * self._row_bytes)
            self._file.readinto(_bytes_of(row))
        return rows

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _open(self, needed: int) -> None:
        root = _scratch_root()
        os.makedirs(root, mode=0o700, exist_ok=True)
        if (free := shutil.disk_usage(root).free) < needed + _SPARE_DISK_BYTES:
            raise ZooError(
                f"The job needs {needed / 1e9:.1f} GB of scratch space but {root!r} has "
                f"{free / 1e9:.1f} GB free; set ARFNET_ZOO_SCRATCH to a larger disk."
            )
        folder = tempfile.TemporaryDirectory(prefix="arfnet-zoo-", dir=root)
        self._file = tempfile.TemporaryFile(dir=folder.name)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file, folder)
        if os.name == "posix":  # The open file outlives its folder.
            folder.cleanup()


def _scratch_root() -> str:
    return os.environ.get("ARFNET_ZOO_SCRATCH") or tempfile.gettempdir()


def _bytes_of(row: Tensor) -> memoryview:
    return row.view(-1).view(torch.uint8).numpy().data


def _discard(file: BufferedRandom, folder: tempfile.TemporaryDirectory[str]) -> None:
    file.close()
    folder.cleanup()
