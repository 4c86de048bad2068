"""Running a network over many images, in the batches that suit its device."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import torch

from napari_wsitx.errors import WsitxError

Item = TypeVar("Item")
# Pixels in one batch. On a CPU, larger batches only fall out of a core's cache.
_BATCH_PIXELS = {"cpu": 3 * 224**2, "mps": 64 * 224**2, "cuda": 256 * 224**2}
_BATCHES_IN_A_ROW = 4
_MOST_STREAMS = 12  # more would queue for the GIL
_starting_workers = threading.Lock()


class Batched:
    """Runs a function over uint8 images in batches `side_by_side`, which shrink for good when memory runs out."""

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor], device: torch.device, cost: float = 1) -> None:
        self._function = function
        self._device = device
        self._pixels = _BATCH_PIXELS[device.type] / cost

    def appetite(self, side: int) -> int:
        """How many images of this side keep the device busy."""
        return math.ceil(_BATCHES_IN_A_ROW * self._pixels / side**2) * _streams(self._device)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """(n, y, x, 3) uint8 -> the function's n results, as float32."""
        area, streams = images.shape[1] * images.shape[2], _streams(self._device)
        while True:
            rounds = math.ceil(len(images) / streams / max(self._pixels // area, 1))
            batches = np.array_split(images, min(rounds * streams, len(images)))
            try:
                # Nothing waits for a GPU until all are under way, so it computes while the next is being copied.
                results = side_by_side(self._run, batches, self._device)
                return np.concatenate([each.cpu().numpy() for each in results])
            except RuntimeError as error:
                self._pixels = smaller_batch(len(batches[0]), error) * area

    def _run(self, batch: np.ndarray) -> torch.Tensor:
        pixels = torch.empty(batch.shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        pixels.numpy()[:] = batch
        return self._function(pixels.to(self._device, non_blocking=self._device.type == "cuda")).float()


def side_by_side(
    function: Callable[[Item], torch.Tensor], items: Sequence[Item], device: torch.device
) -> list[torch.Tensor]:
    """On a CPU each core takes items of its own, which is half as fast again as sharing every step of one.

    So the function runs on other threads, and must set its own autocast and gradient modes.
    """
    if min(count := _streams(device), len(items)) < 2:
        return list(map(function, items))
    return list(_workers(count, torch.get_num_threads() // count, os.getpid()).map(function, items))


def on_one_core(function: Callable[[], Item]) -> Item:
    """For small work beside a running model. Shared out, its threads would spin as they waited for the busy cores."""
    return _workers(1, 1, os.getpid()).submit(function).result() if _streams(torch.device("cpu")) > 1 else function()


def in_batches(function: Callable[..., torch.Tensor], images: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
    """For (B, 3, H, W) `images`, and `more` that has a row for each."""
    size = max(_BATCH_PIXELS["cpu"] // math.prod(images.shape[2:]), 1) if images.is_cpu else len(images)
    batches = list(zip(*(each.split(size) for each in (images, *more)), strict=True))
    with torch.autocast(images.device.type, enabled=False):  # it would reach this thread's batches alone
        return torch.cat(side_by_side(lambda batch: function(*batch), batches, images.device))


def _streams(device: torch.device) -> int:
    # Once the interpreter is leaving, pools take no more work.
    is_shared, threads = device.type == "cpu" and threading.main_thread().is_alive(), torch.get_num_threads()
    return threads // math.ceil(threads / _MOST_STREAMS) if is_shared else 1


def smaller_batch(size: int, error: RuntimeError) -> int:
    """The batch size to try after `error`, which is raised again unless it is for lack of memory."""
    # MPS raises a plain RuntimeError.
    if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
        raise error
    if size == 1:
        raise WsitxError("The GPU has no memory for even one tile. Free some, or use --device cpu.") from error
    return size // 2


@cache
def _workers(count: int, threads_each: int, process: int) -> ThreadPoolExecutor:
    """A forked `process` needs its own."""
    pool, all_started = ThreadPoolExecutor(count, "wsitx-model"), threading.Barrier(count)

    def take_a_share(number: int) -> None:
        torch.get_num_threads()  # a thread's first call takes on the process's setting, and would undo ours
        all_started.wait()
        torch.set_num_threads(threads_each)

    with _starting_workers:
        usual = torch.get_num_threads()
        list(pool.map(take_a_share, range(count)))
        torch.set_num_threads(usual)  # which is also what new threads start with
    return pool
