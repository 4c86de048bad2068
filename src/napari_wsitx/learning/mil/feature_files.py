"""Features that another program has computed, in the containers of CLAM, TRIDENT, STAMP, Slideflow and others."""

import pickle
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError, some

SUFFIXES = (".npy", ".h5", ".hdf5", ".npz", ".safetensors", ".pt", ".pth")
_ARRAY_NAMES = ("features", "feats", "embeddings", "feature", "embedding", "arr_0")
_COORDINATES_SUFFIX = ".index.npz"  # Slideflow writes tile coordinates beside each bag
_RECONSTRUCT_ARRAY: Any = np.empty(0).__reduce__()[0]
# A pickle may hold numeric NumPy arrays, such as coordinates, beside its tensors. NumPy 1 used another module name.
_NUMPY_GLOBALS: list[Any] = [
    _RECONSTRUCT_ARRAY,
    (_RECONSTRUCT_ARRAY, "numpy.core.multiarray._reconstruct"),
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


@dataclass(frozen=True)
class _StoredArray:
    """An array whose shape is known before its values are loaded."""

    shape: tuple[int, ...]
    load: Callable[[], Any]


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.endswith(_COORDINATES_SUFFIX)


def count_tiles(file: Path) -> int:
    with _open_array(file) as array:
        return _get_bag_shape(array, file)[0]


def read_features(file: Path) -> np.ndarray:
    """Return the float32 features in `file`, as (tiles, features)."""
    with _open_array(file) as array:
        shape = _get_bag_shape(array, file)
        values = array.load()
        if isinstance(values, torch.Tensor):  # NumPy has no bfloat16
            values = (values.float() if values.is_floating_point() else values).numpy(force=True)
        if values.dtype.kind not in "fiu":
            raise WsitxError(f"{file} holds {values.dtype}. Give numbers, with a row for each tile.")
        rows = values.reshape(shape).astype(np.float32, copy=False)
    if rows.size and not np.isfinite([rows.min(), rows.max()]).all():
        raise WsitxError(f"{file} holds values that are NaN or infinite. Extract its features again.")
    return rows


def _get_bag_shape(array: _StoredArray, file: Path) -> tuple[int, int]:
    shape = array.shape[1:] if len(array.shape) in (2, 3) and array.shape[:2] == (1, 0) else array.shape
    if shape[:1] == (0,):
        return 0, 0
    shape = shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
    if len(shape) != 2 or not shape[1]:
        raise WsitxError(f"{file} holds an array of shape {array.shape}. Give numbers, with a row for each tile.")
    limits.check(shape[0], limits.BAG_TILES, file, "tiles in a bag", "Split it.")
    limits.check(shape[1], limits.FEATURES, file, "features of a tile", "Check that its rows are the tiles.")
    return shape[0], shape[1]


@contextmanager
def _open_array(file: Path) -> Iterator[_StoredArray]:
    suffix = file.suffix.lower()
    try:
        if suffix == ".npy":
            mapped = np.lib.format.open_memmap(file, "r")
            yield _StoredArray(mapped.shape, lambda: mapped)
        elif suffix == ".npz":
            with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
                name = _select_name(archive.files, file)
                yield _StoredArray(_read_npz_shape(archive, name), lambda: archive[name])
        elif suffix == ".safetensors":
            with safe_open(file, "pt") as tensors:
                name = _select_name(tensors.keys(), file)
                yield _StoredArray(tuple(tensors.get_slice(name).get_shape()), lambda: tensors.get_tensor(name))
        elif suffix in (".pt", ".pth"):
            tensor = _load_torch_array(file)
            yield _StoredArray(tuple(tensor.shape), lambda: tensor)
        else:
            # HDF5 does not lock a file object. `locking=False` would lose to HDF5_USE_FILE_LOCKING in the environment,
            # and would fail if the caller has the file open too.
            with file.open("rb") as stream, h5py.File(stream, "r") as group:
                dataset = group[_select_name([key for key in group if isinstance(group.get(key), h5py.Dataset)], file)]
                yield _StoredArray(dataset.shape or (), lambda: dataset[...])
    except pickle.UnpicklingError as error:
        raise WsitxError(
            f"{file} holds more than arrays, or is damaged, and loading it could run code. Save only its features."
        ) from error
    except PermissionError as error:
        raise WsitxError(f"Cannot read features from {file}: {error.strerror}.") from error
    except (OSError, ValueError, EOFError, LookupError, RuntimeError, SafetensorError, zipfile.BadZipFile) as error:
        raise WsitxError(f"Cannot read features from {file}: {error}. Copy it again, or write it again.") from error


def _select_name(names: Collection[str], file: Path) -> str:
    for name in _ARRAY_NAMES:
        if name in names:
            return name
    raise WsitxError(
        f"{file} has no `features`, `feats` or `embeddings`, but only: {some(list(map(str, names))) or 'nothing'}. "
        "If those are tile coordinates, extract features first."
    )


def _read_npz_shape(archive: np.lib.npyio.NpzFile, name: str) -> tuple[int, ...]:
    assert archive.zip
    with archive.zip.open(f"{name}.npy") as stream:
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        return read_header(stream)[0]


def _load_torch_array(file: Path) -> torch.Tensor | np.ndarray:
    with torch.serialization.safe_globals(_NUMPY_GLOBALS):
        content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    if isinstance(content, dict):
        content = content[_select_name(content, file)]
    if not isinstance(content, torch.Tensor | np.ndarray):
        raise WsitxError(f"{file} holds a {type(content).__name__}. Give a tensor, with a row for each tile.")
    return content
