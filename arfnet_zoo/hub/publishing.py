"""Uploading a model to the Hugging Face Hub."""

import tempfile
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from torch import nn

from arfnet_zoo.hub.saving import write_folder
from arfnet_zoo.system.errors import ZooError, first_line

_REMEDIES = {
    401: "log in with `hf auth login`",
    403: "use a token that may write there",
    409: "it already exists; choose another name or pass --overwrite",
}


def publish(model: nn.Module, hub_id: str, *, private: bool = True, overwrite: bool = False) -> str:
    """Upload the folder that `save` writes to `owner/name`, in one commit, and return its URL."""
    check_hub_id(hub_id)
    api = HfApi()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        write_folder(model, folder, hub_id)
        files = [CommitOperationAdd(file.name, file) for file in sorted(folder.iterdir())]
        try:
            url = api.create_repo(hub_id, private=private, exist_ok=overwrite)
            # The Hub ignores `private` when the repository is already there.
            if overwrite and private and not api.repo_info(hub_id).private:
                raise ZooError(
                    f"{hub_id} is public; pass --public to publish there, or choose another name."
                )
            api.create_commit(hub_id, files, commit_message="Upload the model")
        except ZooError:
            raise
        except HfHubHTTPError as error:
            remedy = _REMEDIES.get(error.response.status_code, first_line(error))
            raise ZooError(f"Publishing {hub_id} failed: {remedy}.") from error
        except Exception as error:  # The HTTP client's own errors have no common base with these.
            raise ZooError(
                f"Publishing {hub_id} failed ({first_line(error)}); check the connection."
            ) from error
    return str(url)


def check_hub_id(hub_id: str) -> None:
    try:
        validate_repo_id(hub_id)
    except HFValidationError as error:
        raise ZooError(f"{hub_id!r} is not a Hub id; write it as owner/name.") from error
    if "/" not in hub_id:
        raise ZooError(f"{hub_id!r} has no owner; write it as owner/name.")
