"""The settings that most users never need, folded away, and the cache."""

import math
import os

from magicgui.widgets import ComboBox, Container, FileEdit
from qtpy.QtWidgets import QDoubleSpinBox, QInputDialog
from superqt import QCollapsible
from superqt.utils import signals_blocked

from napari_wsitx.presets import DEFAULT_ENCODER, PRECISIONS, PRESETS
from napari_wsitx.progress import Progress
from napari_wsitx.project.cache_space import in_words
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.model_layers import ATTENTION
from napari_wsitx.viewer.workspace import Workspace

_OTHER = "Another…"


class SettingsPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.cache_size = Text()
        self.limit = QDoubleSpinBox(
            maximum=1e6,
            decimals=1,
            prefix="At most ",
            suffix=" GB",
            specialValueText="No limit",
            keyboardTracking=False,
        )
        self.limit.setToolTip("Beyond it, the results of the slides that were used longest ago go.")
        self.limit.valueChanged.connect(self.guarded(self._set_limit))
        self.clear = self.button(
            "Clear cache",
            "Remove what models have computed, except on the open slide. Labels and models stay.",
            lambda: self._measure(clear=True),
        )
        self.add_row(self.cache_size)
        self.add_row(self.limit, self.clear)

        compute = workspace.compute
        self.tile_size = ComboBox(
            label="Tile size",
            choices=(64, 112, DEFAULT_TILE_SIZE),
            value=DEFAULT_TILE_SIZE,
            tooltip="In pixels at 0.5 µm. Smaller tiles suit a small biopsy.",
        )
        device = ComboBox(
            label="Device",
            tooltip="Where models run. auto takes a GPU if there is one.",
            choices=list(dict.fromkeys((compute.device, "auto", "cpu", "cuda", "mps"))),
        )
        precision = ComboBox(
            label="Precision",
            tooltip="auto is the fastest that keeps the answers of float32.",
            choices=list(dict.fromkeys((compute.precision, *PRECISIONS))),
        )
        weights = FileEdit(
            label="Weights",
            mode="d",
            value=os.environ.get("WSITX_WEIGHTS"),
            nullable=True,
            tooltip="A folder of pretrained weights. Empty: the Hugging Face hub.",
        )
        self.encoder = ComboBox(
            label="Encoder",
            choices=list(dict.fromkeys((compute.encoder, DEFAULT_ENCODER, *PRESETS, _OTHER))),
            tooltip="For attention, regions and new classifiers. Most pathology encoders are gated, and slow on a CPU.",
        )
        self.encoder.native.activated.connect(self.guarded(self._set_encoder))
        heads = {
            "PostNet": ("postnet", 0),
            "PostNet, best of 20": ("postnet", 20),
            "Monte Carlo dropout": ("dropout", 0),
            "Ensemble": ("ensemble", 0),
        }
        self.head = ComboBox(
            label="Classifier", choices=list(heads), tooltip="How the classifier measures its confidence."
        )
        self.head.changed.connect(lambda name: workspace.compute.use_head(*heads[name]))
        self.tile_size.native.activated.connect(self.guarded(self._set_tile_size))
        device.changed.connect(lambda name: setattr(workspace.compute, "device", name))
        precision.changed.connect(lambda name: setattr(workspace.compute, "precision", name))
        weights.changed.connect(lambda folder: os.environ.update(WSITX_WEIGHTS=str(folder or "")))
        self._settings = Container(widgets=[self.encoder, self.tile_size, self.head, device, precision, weights])
        folded = QCollapsible("Settings")
        folded.layout().setContentsMargins(0, 0, 0, 0)
        folded.addWidget(self._settings.native)
        self.add_row(folded)

    def refresh(self) -> None:
        project, session = self.workspace.project, self.workspace.session
        with signals_blocked(self.limit):
            if not self.limit.hasFocus():
                self.limit.setValue(0 if (limit := project.cache.limit) == math.inf else limit)
        self.tile_size.enabled = session is not None
        if session and (size := project.tile_size(session.slide)) in self.tile_size.choices:
            self.tile_size.value = size

    def showEvent(self, event: object) -> None:
        self.guarded(self._measure, keeps_message=True)()

    def _set_limit(self) -> None:
        self.workspace.project.cache.limit = self.limit.value() or math.inf
        self._measure()

    def _measure(self, clear: bool = False) -> None:
        cache, session = self.workspace.project.cache, self.workspace.session
        spared = {session.slide.key} if session else set()

        def work(progress: Progress) -> str:
            if clear:
                cache.clear({each.name for each in cache.entries()} - spared)
            cache.trim(spared, done_with=())
            sizes = {each.name: each.size for each in cache.entries()}
            own = f", of which {in_words(sum(sizes.get(key, 0) for key in spared))} is this slide's" * bool(spared)
            return f"Cached results take {in_words(sum(sizes.values()))}{own}."

        self.workspace.tasks.start("Measuring the cache", work, self.cache_size.setText, key=self, uses_model=False)

    def _set_encoder(self) -> None:
        compute, name = self.workspace.compute, self.encoder.value
        if name == _OTHER:
            typed, accepted = QInputDialog.getText(
                self, "Encoder", "A timm ViT, a hub id, or a folder or file of weights:"
            )
            name = typed.strip() if accepted and typed.strip() else compute.encoder
            self.encoder.choices = list(dict.fromkeys((name, *self.encoder.choices)))
        self.encoder.value = compute.encoder = name
        if (session := self.workspace.session) and session.models.is_on(ATTENTION):
            session.models.hide(ATTENTION)
            session.models.show_attention(session.models.head)

    def _set_tile_size(self) -> None:
        session = self.session
        session.project.set_tile_size(session.slide, self.tile_size.value)
        if session.models.is_on(ATTENTION):
            session.models.show_attention(session.models.head)
