"""The window's settings for running models."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from napari_wsitx.presets import DEFAULT_ENCODER

if TYPE_CHECKING:
    from napari_wsitx.models.runtime import Runtime


@dataclass
class Compute:
    device: str = "auto"
    precision: str = "auto"
    seed: int = 0
    head: str = "postnet"
    search: int = 0
    encoder: str = DEFAULT_ENCODER

    def use_head(self, head: str, search: int) -> None:
        self.head, self.search = head, search

    def runtime(self) -> "Runtime":
        """It loads torch, so call it from a task."""
        from napari_wsitx.models.runtime import Runtime

        return Runtime.choose(self.device, self.precision, self.encoder)
