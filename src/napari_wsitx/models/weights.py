"""Pretrained weights, from a local folder or the Hugging Face hub."""

import errno
import hashlib
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import tenacity
import torch
from huggingface_hub import constants as hub_constants
from huggingface_hub.errors import (
    GatedRepoError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import tqdm
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from napari_wsitx.errors import WsitxError
from napari_wsitx.progress import Progress

_log = logging.getLogger(__name__)

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_DOWNLOAD_ATTEMPTS = 4
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOLCK)  # these come with no file name
_MAX_TIMEOUT_SECONDS = 2**31 // 1000  # poll() takes milliseconds as a C int
_CAPPED_TIMEOUT_SECONDS = 600


def hub_file(repository: str, names: Sequence[str], folder: Path | None, progress: Progress) -> Path:
    """The first of these files that the repository has. Once downloaded, it is found with no network."""
    if file := find_hub_file(repository, names, folder, progress):
        return file
    if folder is not None:
        raise WsitxError(
            f"{folder / _get_local_name(repository) / names[0]} does not exist. "
            f"Download {_get_public_url(repository, names[0])} and save it under that name."
        )
    raise WsitxError(
        f"{repository} has no {' or '.join(names)} at {hub_constants.ENDPOINT}. "
        "Check the name, and choose a model in timm's or transformers' layout."
    )


def find_hub_file(repository: str, names: Sequence[str], directory: Path | None, progress: Progress) -> Path | None:
    """Return the first of `names` that the repository has, or None. `directory` replaces the hub."""
    if directory is not None:
        candidates = (directory / _get_local_name(repository) / name for name in names)
        return next((file for file in candidates if file.is_file()), None)
    name = names[0]
    try:
        # An entry is a path, None if the cache knows nothing of the file, or a sentinel if the hub lacks it.
        cache_entries = {name: huggingface_hub.try_to_load_from_cache(repository, name) for name in names}
        if cached_path := next((entry for entry in cache_entries.values() if isinstance(entry, str)), None):
            return Path(cached_path)
        for name in names:
            if cache_entries[name] is None and (file := _download_file(repository, name, progress)):
                return file
    except Exception as error:  # the hub client raises those of several HTTP libraries
        raise WsitxError(_describe_download_error(_get_cause(error), repository, name)) from error
    return None


def _download_file(repository: str, name: str, progress: Progress) -> Path | None:
    """Return the downloaded file, or None if the repository has no file `name`."""

    class Reporting(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **options: Any) -> None:
            progress(f"Downloading {_get_local_name(repository)}", self.n, self.total or 0)

    _cap_hub_timeouts()
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(_DOWNLOAD_ATTEMPTS),
        wait=tenacity.wait_exponential(),
        reraise=True,
    )
    try:
        return Path(retrying(huggingface_hub.hf_hub_download, repository, name, tqdm_class=Reporting))
    except OSError as error:
        cause = _get_cause(error)
        # A mirror's 404 lacks the header from which the client would raise RemoteEntryNotFoundError.
        if _get_status_code(cause) == 404 and not isinstance(cause, RepositoryNotFoundError):
            return None
        raise


def _cap_hub_timeouts() -> None:
    """Replace timeouts that raise OverflowError. The client prefers these constants to any argument."""
    for variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        seconds = getattr(hub_constants, variable)
        if seconds > _MAX_TIMEOUT_SECONDS:
            _log.warning(f"{variable}={seconds} overflows a socket timeout, so {_CAPPED_TIMEOUT_SECONDS} is used.")
            setattr(hub_constants, variable, _CAPPED_TIMEOUT_SECONDS)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, LocalEntryNotFoundError):  # the client has already retried the metadata request
        return False
    if status_code := _get_status_code(error):
        return status_code in _TRANSIENT_STATUS_CODES
    if _has_base_class(error, "ProxyError"):  # its text is the proxy's status line
        return str(error).startswith(tuple(map(str, _TRANSIENT_STATUS_CODES)))
    # A truncated body raises a plain OSError, and a failed Xet transfer an OSError or a RuntimeError.
    is_transfer_error = isinstance(error, OSError | RuntimeError) and not _is_storage_error(error)
    return is_transfer_error or _has_base_class(error, "TransportError")


def _describe_download_error(cause: BaseException, repository: str, name: str) -> str:
    if isinstance(cause, RepositoryNotFoundError):  # the hub does not tell a private repository from an absent one
        state = "gated" if isinstance(cause, GatedRepoError) else "gated, private or misspelt"
        return (
            f"{repository} is {state}. Ask for access at https://huggingface.co/{repository}, accept its licence, "
            "and then log in with `hf auth login`. Or give its weights as a file: NAME@FILE."
        )
    status_code = _get_status_code(cause)
    hub_message = cause.response.headers.get("X-Error-Message") if status_code else None  # type: ignore[attr-defined]
    if isinstance(cause, OfflineModeIsEnabled):
        reason = "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that variable."
    elif hub_message and status_code in (401, 403):
        reason = f"the hub answered HTTP {status_code} ({hub_message}). Check your token with `hf auth whoami`."
    elif status_code in (401, 403, 407):
        reason = (
            f"a proxy, firewall or mirror refused the request with HTTP {status_code}. "
            "Check HTTPS_PROXY and HF_ENDPOINT, or ask your administrator."
        )
    elif status_code:
        reason = f"{hub_constants.ENDPOINT} answered HTTP {status_code}. Try again later."
    elif _has_base_class(cause, "ProxyError"):
        reason = f"the proxy refused the connection ({cause}). Check HTTPS_PROXY, or ask your administrator."
    elif _has_base_class(cause, "TransportError"):
        reason = f"the connection to {hub_constants.ENDPOINT} failed ({cause!r}). Check it and try again."
    elif _is_storage_error(cause):
        reason = (
            f"the cache {hub_constants.HF_HUB_CACHE} is not writable ({cause}). "
            "Set HF_HUB_CACHE to a writable directory with free space."
        )
    else:
        reason = f"{type(cause).__name__}: {str(cause).rstrip('.')}."
    local_name = _get_local_name(repository)
    return (
        f"Could not download {local_name}/{name}: {reason} To work offline, save {_get_public_url(repository, name)} "
        f"as FOLDER/{local_name}/{name}, and set WSITX_WEIGHTS to FOLDER."
    )


def _get_cause(error: BaseException) -> BaseException:
    """Return the failure behind `error`. The client reports most failed metadata requests as a cache miss."""
    return error.__cause__ if isinstance(error, LocalEntryNotFoundError) and error.__cause__ else error


def _get_status_code(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _has_base_class(error: BaseException, class_name: str) -> bool:
    """Compare by name, because the client uses httpx or httpx2, depending on its version."""
    return any(base.__name__ == class_name for base in type(error).__mro__)


def _is_storage_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and (error.filename is not None or error.errno in _STORAGE_ERRNOS)


def _get_local_name(repository: str) -> str:
    return repository.removeprefix("timm/")


def _get_public_url(repository: str, name: str) -> str:
    return f"https://huggingface.co/{repository}/resolve/main/{name}"


def save_weights(tensors: Mapping[str, torch.Tensor], file: Path, metadata: dict[str, str] | None = None) -> None:
    """Write `tensors` as safetensors. A failed write raises OSError, which staged outputs report with their path."""
    try:
        save_file({key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}, file, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def load_weights(module: torch.nn.Module, file: Path) -> None:
    """Strictly, and from safetensors, which cannot hold code."""
    try:
        module.load_state_dict(load_file(file))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise WsitxError(
            f"{file} is damaged, or holds another model's weights. Delete it, then download or train it again."
        ) from error


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
