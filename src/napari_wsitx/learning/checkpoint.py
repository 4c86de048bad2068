"""The file from which a stopped training resumes."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.budget import Budget
from napari_wsitx.models.weights import save_weights
from napari_wsitx.outputs import staged

_log = logging.getLogger(__name__)
_SECONDS_APART = 30


@dataclass
class TrainingState:
    networks: torch.nn.Module
    optimizer: torch.optim.Optimizer
    budget: Budget
    history: list[dict[str, Any]]


class Checkpoint:
    """`settings` stands for all that must be the same for a training to go on."""

    def __init__(self, file: Path, settings: str) -> None:
        self.file, self._settings = file, settings
        self._saved_at = monotonic()

    @classmethod
    def beside(cls, model: Path, settings: str) -> "Checkpoint":
        return cls(model.resolve().with_name(f"{model.resolve().name}.checkpoint"), settings)

    def save(self, state: TrainingState) -> None:
        moments = {
            f"{index}/{name}": each
            for index, own in state.optimizer.state_dict()["state"].items()
            for name, each in own.items()
        }
        about = {"seconds": state.budget.seconds_spent, "steps": state.budget.steps_taken, "history": state.history}
        tensors = state.networks.state_dict() | moments
        with staged(self.file) as partial:
            save_weights(tensors, partial, {"settings": self._settings, "state": json.dumps(about)})
        self._saved_at = monotonic()

    def resume(self, state: TrainingState) -> None:
        """If there is anything to go on from."""
        if not self.file.exists():
            return
        try:
            with safe_open(self.file, "pt") as opened:
                metadata = opened.metadata() or {}
        except (OSError, SafetensorError):
            metadata = {}
        if metadata.get("settings") != self._settings:
            raise WsitxError(f"{self.file} is from a training with other data or settings. Use those, or delete it.")
        tensors, moments = load_file(self.file), dict[int, dict[str, torch.Tensor]]()
        for key in [key for key in tensors if "/" in key]:
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = tensors.pop(key)
        state.networks.load_state_dict(tensors)
        state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": moments})
        for parameter, own in state.optimizer.state.items():
            # A fused optimiser pairs elements by their place in memory, so moments must be laid out as their weights.
            own |= {name: torch.empty_like(parameter).copy_(each) for name, each in own.items() if each.ndim}
        about = json.loads(metadata["state"])
        state.budget.seconds_spent, state.budget.steps_taken = about["seconds"], about["steps"]
        state.history[:] = about["history"]
        _log.warning(f"Resuming from {self.file}, after {state.budget.steps_taken} steps.")

    def save_now_and_then(self, state: TrainingState) -> None:
        if monotonic() - self._saved_at > _SECONDS_APART:
            self.save(state)

    @contextmanager
    def saving_if_stopped(self, state: TrainingState) -> Iterator[None]:
        """Not after an error of ours, such as divergence, whose weights would spoil the last good ones."""
        try:
            yield
        except BaseException as stop:
            if state.budget.steps_taken and not isinstance(stop, WsitxError):
                self.save(state)
                _log.warning(f"Stopped after {state.budget.steps_taken} steps. Run the same again to resume.")
            raise

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
