"""Fetching files from the Hugging Face Hub, and reading weights, with plain messages on failure."""

from http.client import responses
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from arfnet_zoo.system.errors import ZooError, first_line

# Some machines set this to decades for "never", and the HTTP client overflows past 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 86_400)

_REMEDIES = {
    401: "log in again with `hf auth login`, and check HF_TOKEN",
    403: "check the token's permissions, the account's limits and any proxy",
    429: "wait a few minutes and try again",
}


class DownloadError(ZooError):
    """A file is neither in the cache nor to be had from the Hub."""


def hub_failure(error: BaseException) -> str:
    """The cause of a failed request, in the Hub's own words where it gave any, and the remedy."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, HfHubHTTPError):  # A failed upload is wrapped.
        cause = cause.__cause__
    if not isinstance(cause, HfHubHTTPError):
        return f"{first_line(error)}; check the connection and try again"
    status = cause.response.status_code
    remedy = _REMEDIES.get(status, "try again later" if status >= 500 else "put that right")
    return f"the Hub answered {_answer(cause)}; {remedy}"


def _answer(error: HfHubHTTPError) -> str:
    status = error.response.status_code
    said = " ".join((error.server_message or responses.get(status, "")).split())
    return f"{status}, {said[:300]!r}"


def is_cached(hub_id: str, filename: str) -> bool:
    repository, _, revision = hub_id.partition("@")
    return isinstance(try_to_load_from_cache(repository, filename, revision=revision or None), str)


def download(hub_id: str, filename: str, cache_dir: str | Path | None = None) -> Path:
    """The local copy of a file of `owner/name[@revision]`. Once cached, it needs no network."""
    repository, _, revision = hub_id.partition("@")
    try:
        path = hf_hub_download(repository, filename, revision=revision or None, cache_dir=cache_dir)
    except HFValidationError as error:
        raise DownloadError(f"{hub_id!r} is not a Hub id; write it as owner/name.") from error
    except LocalEntryNotFoundError as error:
        # The client reports a refusal or a server's fault as if there were no connection.
        if isinstance(error.__cause__, HfHubHTTPError):
            raise DownloadError(
                f"Downloading {filename} of {repository} failed: {hub_failure(error.__cause__)}."
            ) from error
        raise DownloadError(
            f"{filename} of {repository} is not cached and could not be downloaded; "
            "connect to the Hub once, or copy HF_HOME from a machine that has it."
        ) from error
    except GatedRepoError as error:
        raise DownloadError(
            f"{repository} is gated; accept its terms on the Hub and run `hf auth login`."
        ) from error
    except (RepositoryNotFoundError, RevisionNotFoundError) as error:
        said = f" ({_answer(error)})" if error.server_message else ""
        raise DownloadError(
            f"The Hub has no {hub_id}{said}; "
            "check the name, or run `hf auth login` if it is private."
        ) from error
    except EntryNotFoundError as error:
        raise DownloadError(
            f"{repository} has no {filename}; only classifiers in safetensors format are loaded."
        ) from error
    except Exception as error:  # The HTTP client's own errors have no common base with these.
        raise DownloadError(
            f"Downloading {filename} of {repository} failed: {hub_failure(error)}."
        ) from error
    return Path(path)


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except FileNotFoundError as error:
        raise ZooError(f"{str(path)!r} is missing; restore it.") from error
    except SafetensorError as error:
        raise ZooError(
            f"{str(path.resolve())!r} is truncated or damaged; "
            "restore it, or delete it if it is a download, which is then fetched again."
        ) from error
