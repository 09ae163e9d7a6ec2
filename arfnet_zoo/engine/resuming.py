"""What a job has finished, kept on disk so that a killed job can go on from there.

A job is repeatable, so it resumes by running again from the top. Its long steps, the passes over
the images and the training runs, have names, and each picks up what was saved under its own.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, held, resume_folder, write_tensors
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime

_IDENTITY = "job.sha256"


_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def resumable(output: PathLike) -> Iterator[None]:
    """Let the `train` or `adapt` call inside resume after a kill or an error.

    Its progress is kept in a private, hidden folder by `output` until the block succeeds.
    """
    folder = resume_folder(Path(output).expanduser().resolve())
    token = _folder.set(folder)
    try:
        with _kept_on_failure(folder, output):
            yield
    finally:
        _folder.reset(token)


@contextmanager
def _kept_on_failure(folder: Path, output: PathLike) -> Iterator[None]:
    if not distributed.is_leader():
        yield
        return
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with held(folder) as ours:
        if not ours:
            raise ZooError(f"Another job is writing {str(output)!r}; wait, or choose another.")
        try:
            yield
        except BaseException:
            if any(folder.glob("*.safetensors")):
                log.warning("The finished steps are kept in %s, for the next run.", folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def suspended() -> Iterator[None]:
    """Neither keep nor pick up the steps inside."""
    token = _folder.set(None)
    try:
        yield
    finally:
        _folder.reset(token)


def begin(model: nn.Module, images: ImageSet, *settings: object) -> None:
    """Say what the job is. Progress that another job left is dropped."""
    if (folder := _folder.get()) is None or not distributed.is_leader():
        return
    facts = settings, images.preprocessing, Runtime.detect(), distributed.size(), torch.__version__
    digest = hashlib.sha256(repr(facts).encode() + b"".join(images.digests))
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    file = folder / _IDENTITY
    if file.exists() and file.read_text() == digest.hexdigest():
        return
    if saved := list(folder.glob("*.safetensors")):
        log.warning("The images, model or settings have changed, so the job starts afresh.")
    for path in saved:
        path.unlink()
    with atomic(file) as draft:
        draft.write_text(digest.hexdigest())


class Step:
    """A long step, under a name that no other in its job has. Outside `resumable`, a no-op."""

    def __init__(self, name: str) -> None:
        folder = _folder.get()
        self._path = folder / f"{name}.safetensors" if folder else None

    @property
    def is_kept(self) -> bool:
        return self._path is not None and distributed.is_leader()

    def saved(self) -> dict[str, Tensor]:
        tensors = {}
        if self._path and self.is_kept and self._path.exists():
            try:
                tensors = load_file(self._path)
            except SafetensorError:
                log.warning("A saved step is damaged, and is done afresh.")
        return distributed.broadcast(tensors)

    def save(self, tensors: dict[str, Tensor]) -> None:
        if self._path and self.is_kept:
            with atomic(self._path) as draft:
                write_tensors(tensors, draft)
