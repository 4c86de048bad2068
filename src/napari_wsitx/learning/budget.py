"""How long a training may go on."""

import math
import time
from dataclasses import dataclass

from napari_wsitx.errors import WsitxError


@dataclass
class Budget:
    """Minutes or steps, whichever run out first. Time spent waiting for other work does not count."""

    minutes: float | None
    steps: int | None
    seconds_spent: float = 0
    steps_taken: int = 0
    _started: float = 0

    @classmethod
    def of(cls, minutes: float | None, steps: int | None, usual_minutes: float) -> "Budget":
        if not all(0 < limit < math.inf for limit in (minutes, steps) if limit is not None):
            raise WsitxError("Give a training time, or a number of steps, above 0.")
        return cls(minutes or (None if steps else usual_minutes), steps)

    @property
    def used(self) -> float:
        return max(self.seconds_spent / 60 / (self.minutes or math.inf), self.steps_taken / (self.steps or math.inf))

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, *error: object) -> None:
        self.seconds_spent += time.perf_counter() - self._started


def warm_then_cosine(used: float, warm_up: float, start: float = 0.05) -> float:
    """The share of the learning rate to use."""
    return min(start + (1 - start) * used / warm_up, (1 + math.cos(math.pi * used)) / 2)
