"""The card that says what a saved model is. Reading one needs no torch."""

import json
import logging
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from napari_wsitx.classes import Color, TissueClass
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame
from napari_wsitx.outputs import GENERATOR, check_replaceable, is_ours
from napari_wsitx.slides.grid import TileGrid
from napari_wsitx.slides.slide import Slide, checked_mpp

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
CARD = "card.json"
OWN_ENCODER = "./encoder"
"""Where a fine-tuned classifier keeps its encoder."""
WEIGHTS = "weights.safetensors"
_MIN_FINAL_CHECK = 0.9  # of the budget; scoring a check after that may itself use up the rest

Kind = Literal["classifier", "segmenter", "mil", "encoder"]
TITLES: dict[Kind, str] = {
    "classifier": "classifier",
    "segmenter": "segmenter",
    "mil": "slide model",
    "encoder": "encoder",
}


class TrainedOn(BaseModel):
    source: str
    """The name of the project, folder or table."""
    slides: dict[str, str] = {}
    """Each slide's key, and the digest of its labels at the time."""
    counts: dict[str, int] = {}
    """A classifier's tiles of each class."""
    class_values: list[int] = []
    """The classes' values in the project, which outlast a change of name."""
    seed: int
    settings: dict[str, float | None] = {}
    digest: str | None = None
    """Of a segmenter's labels, or a slide model's bags."""
    held_out: dict[str, str] = {}
    """What a segmenter was validated on, each with a digest of its labels."""
    started_from: str | None = None
    """The id of the model that it was fine-tuned from."""


class Check(BaseModel):
    """A point on a segmenter's curves."""

    step: int
    used: float
    """The share of the budget."""
    loss: float
    dice: float | None = None
    """On what was held out."""


class Card(BaseModel):
    generator: str = GENERATOR
    format_version: int = FORMAT_VERSION
    kind: Kind
    architecture: str
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12], pattern="^[0-9a-f]+$")
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    classes: list[str]
    colors: list[Color]
    mask_values: list[int] | None = None
    """A segmenter's value for each class in the masks that it writes."""
    ignored: str | None = None
    """The value or colour that was unlabelled in its training masks."""
    stride: PositiveInt | None = None
    """Between a segmenter's windows, in its own pixels."""
    whole_slide: bool = False
    """Its one window is the whole slide, shrunk."""
    encoder: str
    encoder_digest: str | None = None
    tile_size: PositiveInt
    """The side of the network's input, in its own pixels."""
    mpp: PositiveFloat | None
    """Microns per pixel of that input, where known."""
    source_pixels: PositiveFloat
    """How many pixels of the training data one side of that input spanned."""
    preprocessing: dict[str, Any]
    network: dict[str, Any]
    trained_on: TrainedOn
    has_own_encoder: bool = False
    scores: dict[str, float] = {}
    history: list[Check] = []
    held_out_scores: dict[str, list[float]] = {}
    """A slide model's cross-validated probabilities, by slide key."""
    weights_digest: str = ""
    stopped: bool = False
    """Whether its training was stopped before the budget was used up."""

    @model_validator(mode="after")
    def _infer_stopped(self) -> Self:
        """Where a segmenter's card does not say, its curves do."""
        if self.kind == "segmenter" and "stopped" not in self.model_fields_set:
            self.stopped = not self.history or self.history[-1].used < _MIN_FINAL_CHECK
        return self

    @property
    def field_of_view(self) -> float | None:
        """The side of the network's input, in microns."""
        return self.mpp * self.tile_size if self.mpp else None

    @property
    def legend(self) -> tuple[TissueClass, ...]:
        """The classes with their values in maps."""
        return tuple(TissueClass(n, *pair) for n, pair in enumerate(zip(self.classes, self.colors, strict=True), 1))

    def with_classes_of(self, classes: Sequence[TissueClass]) -> "Card":
        """With the names and colours that its project now gives its classes."""
        by_value = {each.value: each for each in classes}
        if not self.trained_on.class_values:
            return self
        own = [by_value.get(value, was) for value, was in zip(self.trained_on.class_values, self.legend, strict=True)]
        return self.model_copy(update={"classes": [each.name for each in own], "colors": [each.color for each in own]})

    def grid(self, slide: Slide) -> TileGrid:
        """The slide, cut to the field of view that the model was trained on."""
        slide.require_brightfield()
        self.require_encoder()
        if self.field_of_view:
            side = self.field_of_view / slide.require_mpp()
            slide.step_for(self.field_of_view / self.tile_size)  # refuses one that is far too coarse
        elif slide.mpp and not self.whole_slide:
            raise WsitxError(
                f"This {TITLES[self.kind]} was trained on images of unknown resolution, so {slide.path.name} cannot be "
                "cut to match. Train it again with --mpp, the microns per pixel of those images."
            )
        else:
            side = self.source_pixels
        return self.grid_of(slide.frame, side)

    def require_encoder(self) -> None:
        if not self.encoder:
            raise WsitxError(
                "This slide model was trained on files of features, so it cannot look at pixels. Give it features from "
                "the same encoder, or train it on the slides."
            )

    def grid_of(self, frame: Frame, side: float) -> TileGrid:
        """The grid on which the network's input spans `side` pixels of the frame."""
        stride = self.stride or self.tile_size
        side = max(frame.width, frame.height) if self.whole_slide else side
        return TileGrid.over(frame, side * stride / self.tile_size, stride, self.tile_size - stride)

    def side_on_images(self, mpp: float | None) -> float:
        """How many pixels of image files the network's input spans. With no `mpp`, as many as in training."""
        if mpp is None or self.whole_slide:
            if self.field_of_view:
                width, trained_at = self.field_of_view, self.field_of_view / self.source_pixels
                assumed = f"at {trained_at:.4g} um per pixel" if self.kind == "segmenter" else f"{width:.4g} um wide"
                _log.warning(f"The images are taken to be {assumed}, as in training. If they are not, give --mpp.")
            return self.source_pixels
        if self.field_of_view is None:
            raise WsitxError(
                "The model's resolution is unknown, so --mpp cannot be matched. Leave it out, or train with it."
            )
        return self.field_of_view / checked_mpp(mpp)

    def class_index(self, name: str) -> int:
        if name not in self.classes:
            raise WsitxError(
                f"The {TITLES[self.kind]} has no class {name!r}. Choose one of: {', '.join(self.classes)}."
            )
        return self.classes.index(name)


def read_card(folder: Path) -> Card:
    file = folder / CARD
    if not file.is_file():
        raise WsitxError(f"{folder} is not a model: it has no {CARD}. Give a folder that `wsitx train` wrote.")
    try:
        content = json.loads(file.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise WsitxError(f"{folder} has model format {version}, which is newer than this napari-wsitx. Upgrade it.")
        return Card.model_validate(content)
    except (OSError, ValueError, LookupError, TypeError, ValidationError) as error:
        raise WsitxError(f"{file} is damaged. Copy the model again, or train it again.") from error


def check_model_folder(folder: Path, inputs: Sequence[object] = ()) -> None:
    """Before training, so that no time goes into a model that cannot be saved."""
    check_replaceable(folder, lambda target: is_ours(target / CARD), inputs)


def saved_models(models_folder: Path, kind: Kind) -> list[tuple[Path, Card]]:
    """A project's models of one kind, newest first."""
    models_by_id: dict[str, tuple[Path, Card]] = {}
    # A sync client names its copy of a model by adding to the original's name.
    for folder in sorted(models_folder.glob("[!.]*"), key=lambda folder: len(folder.name)):
        try:
            card = read_card(folder)
        except (WsitxError, OSError):
            continue
        if card.kind == kind:
            models_by_id.setdefault(card.id, (folder, card))
    return sorted(models_by_id.values(), key=lambda pair: pair[1].created, reverse=True)
