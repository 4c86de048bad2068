"""The steps of one DINO training."""

import math

import numpy as np
import torch

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.budget import Budget, warm_then_cosine
from napari_wsitx.learning.checkpoint import TrainingState
from napari_wsitx.learning.pixels import TilePixels
from napari_wsitx.learning.processes import Processes
from napari_wsitx.models.augment import random_views
from napari_wsitx.models.dino import Dino
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.vit import normalized
from napari_wsitx.presets import Design

_LARGE_AREA, _SMALL_AREA, _SMALL_VIEWS = (0.4, 1.0), (0.06, 0.2), 4
_SCRATCH_RATE, _PRETRAINED_RATE, _HEAD_RATE = 2e-3, 1e-5, 2e-3
_DECAY = (0.04, 0.4)
_WARM_UP = 0.1
_CLIP = 3
_TEACHER_MEMORY = (0.02, 250)  # a share of the run, and at most as many steps as momentum 0.996 gives


class DinoRun:
    def __init__(
        self,
        dino: Dino,
        design: Design,
        side: int,
        is_pretrained: bool,
        budget: Budget,
        runtime: Runtime,
        processes: Processes,
    ) -> None:
        self.dino, self.budget = dino.to(processes.device), budget
        self.history: list[dict[str, float]] = []
        self._side, self._is_pretrained, self._runtime, self._processes = side, is_pretrained, runtime, processes
        self._statistics = torch.tensor([design.mean, design.std], device=processes.device)
        self._shared = processes.sharing_gradients(self.dino)
        groups: dict[tuple[bool, bool], list[torch.nn.Parameter]] = {}
        for name, each in dino.student.named_parameters():
            groups.setdefault((name.startswith("vit."), each.ndim > 1 and name.endswith("weight")), []).append(each)
        self._optimizer = torch.optim.AdamW(
            [{"params": own, "in_encoder": key[0], "decays": key[1]} for key, own in groups.items()], fused=True
        )

    def step(self, pixels: TilePixels, batch: int, seed: int, used: float) -> tuple[float, float]:
        """Returns the loss, and the spread of its embeddings. A step's randomness depends on its number alone."""
        rng = np.random.default_rng((seed, self._processes.rank, self.budget.steps_taken))
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        tiles = torch.tensor(
            pixels.batch(rng.choice(len(pixels), batch, replace=len(pixels) < batch)), device=self._processes.device
        )
        patch = self.dino.student.vit.patch_embed.patch_size[0]
        small_side = max(round(self._side * 3 / 7 / patch), 2) * patch
        large, small = (
            torch.stack(
                [normalized(random_views(tiles, side, area, generator), *self._statistics) for _ in range(count)]
            )
            for side, area, count in ((self._side, _LARGE_AREA, 2), (small_side, _SMALL_AREA, _SMALL_VIEWS))
        )
        self._set_rates(used)
        self._optimizer.zero_grad()
        with self._runtime.mixed_precision():
            loss, spread = self._shared(large, small)
        if not loss.isfinite():
            raise WsitxError("Training has diverged. Use --precision float32, or a larger --batch.")
        loss.backward()
        if used < _WARM_UP:  # as DINO does for its first epoch
            self.dino.student.prototypes.grad.zero_()  # type: ignore[union-attr]
        torch.nn.utils.clip_grad_norm_(self.dino.student.parameters(), _CLIP)
        self._optimizer.step()
        self.budget.steps_taken += 1
        memory = np.clip(_TEACHER_MEMORY[0] * self.budget.steps_taken / max(used, 1e-3), 10, _TEACHER_MEMORY[1])
        self.dino.update_teacher(1 - (1 + math.cos(math.pi * used)) / 2 / memory)
        return loss.item(), spread.item()

    def _set_rates(self, used: float) -> None:
        # A new head's first gradients are noise, which would undo what a pretrained encoder knows.
        encoder_rate = _PRETRAINED_RATE * (used > _WARM_UP) if self._is_pretrained else _SCRATCH_RATE
        for group in self._optimizer.param_groups:
            group["lr"] = (encoder_rate if group["in_encoder"] else _HEAD_RATE) * warm_then_cosine(used, _WARM_UP)
            group["weight_decay"] = float(np.interp(used, (0, 1), _DECAY)) * group["decays"]

    @property
    def state(self) -> TrainingState:
        return TrainingState(self.dino, self._optimizer, self.budget, self.history)
