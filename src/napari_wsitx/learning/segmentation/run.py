"""The steps and checks of one segmenter's training."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from napari_wsitx.errors import WsitxError
from napari_wsitx.learning.budget import Budget, warm_then_cosine
from napari_wsitx.learning.checkpoint import Checkpoint, TrainingState
from napari_wsitx.learning.segmentation import overlap
from napari_wsitx.learning.segmentation.crops import Crops
from napari_wsitx.models.augment import warped_crops
from napari_wsitx.models.batches import Batched, smaller_batch
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.transunet import IGNORED, TransUNet, segmentation_loss
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import Check

_BATCH_PIXELS = {"cpu": 6 * 224**2, "mps": 8 * 224**2, "cuda": 12 * 512**2}
_LARGEST_BATCH = 32
_STEM_RATE, _BLOCK_RATE, _NEW_RATE = 6e-4, 1e-4, 3e-3
_FINE_TUNING = 0.5  # of those rates
_WARM_UP, _WEIGHT_DECAY = 0.05, 0.05
_AVERAGED = 0.1  # about this share of the steps so far
_POINTS, _CHECKS, _LEAST_STEPS_APART = 50, 10, 10
_MOST_EMPTY_BATCHES = 200
_NOISE = 0.01  # in held-out Dice. Among checks that close, the one that has trained longest is the best.

Watch = Callable[[Sequence[Check]], None]
"""Called with the curves so far."""


class SegmenterRun:
    """What is scored and kept is a running average of the weights, which is steadier than the last step."""

    def __init__(
        self,
        network: TransUNet,
        crops: Crops,
        held_out: tuple[np.ndarray, np.ndarray],
        budget: Budget,
        runtime: Runtime,
        seed: int,
        is_fine_tuning: bool,
    ) -> None:
        self._network = network.to(runtime.device).train().requires_grad_(True)
        self._average = copy.deepcopy(network).eval().requires_grad_(False)
        self._best = copy.deepcopy(self._average)
        self._crops, self._held_out, self._runtime, self._seed = crops, held_out, runtime, seed
        self._is_fine_tuning = is_fine_tuning
        stem, blocks = network.pretrained_parameters()
        known = {*stem, *blocks}
        groups = stem, blocks, [each for each in network.parameters() if each not in known]
        optimizer = torch.optim.AdamW([{"params": each} for each in groups], weight_decay=_WEIGHT_DECAY, fused=True)
        self.state = TrainingState(nn.ModuleList([network, self._average, self._best]), optimizer, budget, [])
        self._crop = network.crop
        self._batch = int(np.clip(_BATCH_PIXELS[runtime.device.type] // self._crop**2, 1, _LARGEST_BATCH))
        self._losses: list[float] = []

    @property
    def history(self) -> list[Check]:
        return [Check(**each) for each in self.state.history]

    def best(self) -> tuple[TransUNet, Check | None]:
        """A copy of the network that has scored best, with its check; with nothing held out, the latest."""
        check = self._best_check()
        return copy.deepcopy(self._best if check else self._average), check

    @torch.enable_grad()
    def train(self, progress: Progress, watch: Watch, checkpoint: Checkpoint | None) -> None:
        budget, draw = self.state.budget, self.state.budget.steps_taken
        with ThreadPoolExecutor(1, "wsitx-read") as reader:
            upcoming = reader.submit(self._draw, draw)
            while (used := budget.used) < 1:
                progress(self._stage(), used, 1)
                if checkpoint:
                    checkpoint.save_now_and_then(self.state)
                with budget:
                    batch, draw = upcoming.result(), draw + 1
                    upcoming = reader.submit(self._draw, draw)
                    try:
                        self._step(*batch, used)
                    except RuntimeError as error:
                        self._batch = smaller_batch(self._batch, error)
                if not budget.steps_taken and (draw > _MOST_EMPTY_BATCHES or budget.used >= 1):
                    raise WsitxError("The labelled areas are smaller than the segmenter's pixels. Label larger areas.")
                if self._losses and int(budget.used * _POINTS) > int(used * _POINTS):
                    self._record()
                    watch(self.history)
        if self._losses or (self.state.history and self.state.history[-1]["dice"] is None and len(self._held_out[0])):
            self._record()
            watch(self.history)

    def _stage(self) -> str:
        scores = [each["dice"] for each in self.state.history if each["dice"] is not None]
        return "Training the segmenter" + (f", held-out Dice {scores[-1]:.3f}" if scores else "")

    def _draw(self, number: int) -> tuple[np.ndarray, np.ndarray, int]:
        rng = np.random.default_rng((self._seed, number))
        return *self._crops.batch(self._batch, rng), int(rng.integers(2**62))

    def _step(self, tiles: np.ndarray, classes: np.ndarray, seed: int, used: float) -> None:
        device, optimizer = self._runtime.device, self.state.optimizer
        images, targets = (torch.tensor(each[: self._batch], device=device) for each in (tiles, classes))
        images, targets = warped_crops(images, targets, self._crop, torch.Generator().manual_seed(seed))
        if (targets == IGNORED).all():
            return
        share = warm_then_cosine(used, _WARM_UP, start=0.2) * (_FINE_TUNING if self._is_fine_tuning else 1)
        for group, rate in zip(optimizer.param_groups, (_STEM_RATE, _BLOCK_RATE, _NEW_RATE), strict=True):
            group["lr"] = rate * share
        optimizer.zero_grad()
        with self._runtime.mixed_precision():
            logits = self._network(images)
        (loss := segmentation_loss(logits, targets)).backward()
        optimizer.step()
        self.state.budget.steps_taken += 1
        self._losses.append(loss.item())
        self._follow(min(1, 1 / (_AVERAGED * self.state.budget.steps_taken)))

    @torch.no_grad()
    def _follow(self, share: float) -> None:
        for averaged, now in zip(self._average.state_dict().values(), self._network.state_dict().values(), strict=True):
            if averaged.is_floating_point():
                averaged.lerp_(now, share)

    def _record(self) -> None:
        budget, history = self.state.budget, self.state.history
        last = next((each for each in reversed(history) if each["dice"] is not None), {"step": 0, "used": 0})
        is_due = int(budget.used * _CHECKS) > int(last["used"] * _CHECKS)
        is_due = budget.used >= 1 or (is_due and budget.steps_taken - last["step"] >= _LEAST_STEPS_APART)
        loss = float(np.mean(self._losses)) if self._losses else history[-1]["loss"]
        check = Check(step=budget.steps_taken, used=min(budget.used, 1), loss=loss)
        if is_due and len(self._held_out[0]):
            with budget:
                check.dice = self._score()
        history.append(check.model_dump())
        self._losses.clear()
        if check == self._best_check():
            self._best.load_state_dict(self._average.state_dict())

    def _best_check(self) -> Check | None:
        scored = [each for each in self.history if each.dice is not None]
        # What is held out says nothing of the corrections, so an early check must not win before they are learnt.
        late = [each for each in scored if each.used > 0.5] if self._is_fine_tuning else scored
        least = max((each.dice or 0 for each in late), default=0) - _NOISE
        return next((each for each in reversed(late) if (each.dice or 0) >= least), None)

    def _score(self) -> float:
        @torch.inference_mode()
        def classes(images: torch.Tensor) -> torch.Tensor:
            with self._runtime.mixed_precision():
                return self._average(images).argmax(1)

        images, truth = self._held_out
        found = Batched(classes, self._runtime.device, cost=1.5)(images).astype(int)
        return overlap.mean_dice(overlap.confusion(truth, found, self._network.classes))
