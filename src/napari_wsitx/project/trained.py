"""Trained models, and their folders: safetensors weights beside a card."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from napari_wsitx.errors import WsitxError
from napari_wsitx.models.batches import Batched
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.encoder_settings import EncoderSettings
from napari_wsitx.models.encoder_source import CONFIG, config_for
from napari_wsitx.models.heads.head import Head
from napari_wsitx.models.heads.postnet import PostNet
from napari_wsitx.models.heads.sampled import SampledHead
from napari_wsitx.models.mil.network import MilNetwork
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.transunet import TransUNet
from napari_wsitx.models.weights import file_digest, load_weights, save_weights
from napari_wsitx.outputs import staged_folder
from napari_wsitx.presets import Design
from napari_wsitx.progress import Progress
from napari_wsitx.project.cards import CARD, OWN_ENCODER, TITLES, WEIGHTS, Card, check_model_folder, read_card
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project


@dataclass(frozen=True)
class TrainedModel:
    card: Card
    network: nn.Module

    def save(self, folder: StrPath) -> None:
        check_model_folder(Path(folder))
        with staged_folder(Path(folder), last=CARD) as partial:
            save_weights(self.network.state_dict(), partial / WEIGHTS)
            card = self.card.model_copy(update={"weights_digest": file_digest(partial / WEIGHTS)})
            if card.has_own_encoder:
                shutil.copytree(card.encoder, partial / OWN_ENCODER)
                card.encoder = OWN_ENCODER
            self._save_more(partial)
            (partial / CARD).write_text(card.model_dump_json(indent=2), encoding="utf-8")

    def _save_more(self, folder: Path) -> None:
        """Files that a kind of model needs besides."""

    def save_in(self, project: Project) -> Path:
        """Save it among the project's models, where the window finds it."""
        folder = project.models_folder / f"{self.card.kind}-{self.card.created:%Y%m%d-%H%M%S}-{self.card.id[:4]}"
        self.save(folder)
        return folder


@dataclass(frozen=True)
class OnFeatures(TrainedModel):
    def encoder(self, runtime: Runtime, progress: Progress) -> Encoder:
        self.card.require_encoder()
        try:
            settings = EncoderSettings.from_card(self.card.preprocessing)
        except (ValueError, LookupError, TypeError) as error:
            raise WsitxError(
                f"The {CARD} of this {TITLES[self.card.kind]} has invalid preprocessing ({error}). Copy it again."
            ) from error
        encoder = load_encoder(runtime, self.card.tile_size, progress, self.card.encoder, settings)
        if encoder.digest != self.card.encoder_digest:
            raise WsitxError(
                f"This {TITLES[self.card.kind]} was trained on other weights of {encoder.name}. "
                "Use those weights, or train it again."
            )
        return encoder


@dataclass(frozen=True)
class Classifier(OnFeatures):
    network: Head


@dataclass(frozen=True)
class SlideModel(OnFeatures):
    network: MilNetwork


@dataclass(frozen=True)
class Segmenter(TrainedModel):
    network: TransUNet

    def probabilities(self, runtime: Runtime) -> Batched:
        """Windows -> (n, classes, side, side)."""
        network = self.network.to(runtime.device).for_inference(runtime.wide_range_dtype)

        @torch.inference_mode()
        def run(windows: Tensor) -> Tensor:
            return network(windows).contiguous().softmax(1)

        return Batched(run, runtime.device, cost=1.5)

    def mask_values(self) -> np.ndarray:
        return np.array(self.card.mask_values or range(len(self.card.classes)), np.uint8)


@dataclass(frozen=True)
class TrainedEncoder(TrainedModel):
    design: Design

    def _save_more(self, folder: Path) -> None:
        (folder / CONFIG).write_text(config_for(self.design))


def describe_encoder(encoder: Encoder | None) -> dict[str, Any]:
    """Return the card fields of a model on the features of `encoder`, or on feature files if it is None."""
    if encoder is None:
        return {"encoder": "", "tile_size": 1, "preprocessing": {}}
    directory = Path(encoder.name)
    is_inside_model = directory == directory.parent / OWN_ENCODER and (directory.parent / CARD).is_file()
    return {
        "encoder": encoder.name,
        "encoder_digest": encoder.digest,
        # An encoder that wsitx trained may be retrained under its name, so the model keeps a copy.
        "has_own_encoder": (directory / CARD).is_file() or is_inside_model,
        "tile_size": encoder.size,
        "preprocessing": {**asdict(encoder.settings), "taps": encoder.taps},
    }


def is_encoder(model: object) -> bool:
    """Whether it names one, and not a model of another kind."""
    if isinstance(model, TrainedModel):
        return False
    return not (Path(str(model)) / CARD).is_file() or read_card(Path(str(model))).kind == "encoder"


Model = Classifier | Segmenter | SlideModel
Loaded = TypeVar("Loaded", bound=TrainedModel)


def load_model(model: TrainedModel | StrPath, kind: type[Loaded]) -> Loaded:
    if not isinstance(loaded := load_any_model(model), kind):
        raise WsitxError(
            f"{'That' if model is loaded else model} is a {TITLES[loaded.card.kind]}, which is of no use here."
        )
    return loaded


def load_any_model(model: TrainedModel | StrPath) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, TrainedModel):
        raise WsitxError("That is an encoder. Save it, and give its folder as `encoder`.")
    folder = Path(model)
    card = read_card(folder)
    if card.kind == "encoder":
        raise WsitxError(f"{folder} is an encoder. Give it with --encoder.")
    if card.has_own_encoder:
        card.encoder = str((folder / OWN_ENCODER).resolve())
    if not (folder / WEIGHTS).is_file() or file_digest(folder / WEIGHTS) != card.weights_digest:
        raise WsitxError(f"{folder / WEIGHTS} is missing or damaged. Copy the model again, or train it again.")
    try:
        if card.kind == "classifier":
            head = PostNet if card.architecture == "postnet" else SampledHead
            loaded: Model = Classifier(card, head(**card.network))
        elif card.kind == "mil":
            loaded = SlideModel(card, MilNetwork(**card.network))
        else:
            loaded = Segmenter(card, TransUNet(**card.network))
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise WsitxError(f"{folder / CARD} is damaged. Copy the model again, or train it again.") from error
    load_weights(loaded.network.eval().requires_grad_(False), folder / WEIGHTS)
    return loaded
