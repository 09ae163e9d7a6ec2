"""Uploading a model to the Hugging Face Hub."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from torch import nn

from arfnet_zoo.hub.saving import write_folder
from arfnet_zoo.system.download import hub_failure
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import ATTACHED_FILES


def publish(
    model: nn.Module,
    hub_id: str,
    *,
    private: bool = True,
    averages: bool = True,
    overwrite: bool = False,
) -> str:
    """Upload the folder that `save` writes to `owner/name`, in one commit, and return its URL.

    `averages=False` leaves out the averages of the images that the model has seen.
    """
    check_hub_id(hub_id)
    api = HfApi()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        write_folder(model, folder, hub_id, averages=averages)
        files = [CommitOperationAdd(file.name, file) for file in sorted(folder.iterdir())]
        with _explained(hub_id):
            url = _create(api, hub_id, private, overwrite)
        with _explained(
            hub_id, "" if overwrite else " The repository now exists: add --overwrite."
        ):
            stale = _stale_files(api, hub_id, folder) if overwrite else []
            api.create_commit(hub_id, [*files, *stale], commit_message="Upload the model")
    return url


def _stale_files(api: HfApi, hub_id: str, folder: Path) -> list[CommitOperationDelete]:
    """What an earlier model left, such as averages that are now to be withheld."""
    absent = sorted(name for name in ATTACHED_FILES.values() if not (folder / name).exists())
    there = {file.rfilename for file in api.model_info(hub_id).siblings or ()}
    return [CommitOperationDelete(name) for name in absent if name in there]


def _create(api: HfApi, hub_id: str, private: bool, overwrite: bool) -> str:
    try:
        url = api.create_repo(hub_id, private=private, exist_ok=overwrite)
    except HfHubHTTPError as error:
        if error.response.status_code != 409:
            raise
        raise ZooError(
            f"{hub_id} already exists; choose another name or pass --overwrite."
        ) from error
    # The Hub ignores `private` when the repository is already there. Opening one would also
    # expose its history, so that is left to its owner.
    if overwrite and bool(api.repo_info(hub_id).private) != private:
        raise ZooError(
            f"{hub_id} is public; pass --public to publish there, or choose another name."
            if private
            else f"{hub_id} is private; make it public in its settings, or leave out --public."
        )
    return str(url)


@contextmanager
def _explained(hub_id: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # The HTTP client's own errors have no common base with the Hub's.
        raise ZooError(f"Publishing {hub_id} failed: {hub_failure(error)}.{advice}") from error


def check_hub_id(hub_id: str) -> None:
    try:
        validate_repo_id(hub_id)
    except HFValidationError as error:
        raise ZooError(f"{hub_id!r} is not a Hub id; write it as owner/name.") from error
    if "/" not in hub_id:
        raise ZooError(f"{hub_id!r} has no owner; write it as owner/name.")
