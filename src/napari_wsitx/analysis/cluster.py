"""Analysing slides on a dask.distributed cluster: a task for each slide, on storage that all machines share."""

import getpass
import itertools
import logging
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import distributed
import filelock
import torch

from napari_wsitx.analysis.orders import Order, Outcome, Request, carry_out
from napari_wsitx.analysis.results import Plan
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.trained import Model, load_any_model
from napari_wsitx.scratch import create_scratch

_log = logging.getLogger("napari_wsitx")
_CONNECT_SECONDS, _POLL_SECONDS = 15, 0.3
_one_slide_at_a_time = threading.Lock()  # a worker's threads would share one device, and multiply its memory


def run_on_cluster(
    scheduler: Any, orders: Sequence[Order], request: Request, models: Sequence[Model], progress: Progress
) -> Iterator[tuple[Order, Outcome]]:
    """In the order in which they finish. dask gives a lost worker's slide to another, which resumes from the cache."""
    with ExitStack() as stack:
        progress("Connecting to the cluster", 0, 0)
        try:
            client = stack.enter_context(distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise WsitxError(f"No dask scheduler answers at {scheduler} ({error}). Check its address.") from error
        # A copy, so that workers all load the same weights even if the model is trained again meanwhile.
        # It is beside the results, as the project may be read-only.
        shared = stack.enter_context(create_scratch(orders[0].folder.parent))
        for model in models:
            model.save(shared / model.card.id)
        folders = tuple(shared / model.card.id for model in models)
        pending = {
            client.submit(_work, order, request, folders, key=f"wsitx-{order.folder.name}-{uuid.uuid4().hex}"): order
            for order in orders
        }
        while pending:
            stage = "Waiting for the cluster's workers" if _has_no_workers(client) else "Analysing on the cluster"
            progress(stage, len(orders) - len(pending), len(orders))
            time.sleep(_POLL_SECONDS)
            for future in [each for each in pending if each.done()]:
                order = pending.pop(future)
                yield order, _received(future, order)


def _has_no_workers(client: Any) -> bool:
    with suppress(Exception):  # a lost scheduler fails the pending slides, and those say so
        return not client.nthreads()
    return False


def _received(future: Any, order: Order) -> Outcome:
    try:
        outcome, notices = future.result()
    except distributed.KilledWorker:
        return Outcome(error=f"Each worker that took {order.path} died. They may need more memory.")
    except CancelledError:
        return Outcome(error="The scheduler was lost. Run the same again to resume.")
    except Exception as error:
        return Outcome.of_failure(error, order.path)
    for notice in notices:
        _log.warning(notice)
    return outcome


def _work(order: Order, request: Request, models: tuple[Path, ...]) -> tuple[Outcome, list[str]]:
    with _one_slide_at_a_time:
        _log.addHandler(notices := BufferingHandler(capacity=1000))
        try:
            outcome = Outcome(carry_out(order, _plan(request, models), unwatched))
        except Exception as error:
            outcome = Outcome.of_failure(error, order.path)
        finally:
            _log.removeHandler(notices)
        return outcome, [record.getMessage() for record in notices.buffer]


@lru_cache(1)
def _plan(request: Request, models: tuple[Path, ...]) -> Plan:
    if request.device in ("auto", "cuda") and (count := torch.cuda.device_count()) > 1:
        request = replace(request, device=f"cuda:{_own_place()[0] % count}")
    return request.plan([load_any_model(folder) for folder in models])


@cache
def _own_place() -> tuple[int, filelock.BaseFileLock]:
    """A number that no other worker with these GPUs has on this machine. It is free again when the process ends."""
    name = f"wsitx-gpu-{digest_of((getpass.getuser(), os.environ.get('CUDA_VISIBLE_DEVICES')))}"
    prefix = Path(tempfile.gettempdir()) / name
    try:
        return _acquire_free_lock(filelock.FileLock, str(prefix))
    except (OSError, NotImplementedError):  # the temporary directory is on storage with no file locks
        return _acquire_free_lock(filelock.SoftFileLock, f"{prefix}-soft")


def _acquire_free_lock(lock_type: type[filelock.BaseFileLock], prefix: str) -> tuple[int, filelock.BaseFileLock]:
    for number in itertools.count():
        with suppress(filelock.Timeout):
            lock = lock_type(f"{prefix}-{number}.lock", thread_local=False)
            lock.acquire(blocking=False)
            break
    return number, lock
