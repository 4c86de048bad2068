"""Which model layer shows, and what the colours on the slide mean. It stays in sight below the tabs."""

import html
from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_wsitx.classes import TissueClass
from napari_wsitx.viewer import region_list
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.map_layer import MapLayer
from napari_wsitx.viewer.workspace import Workspace

_MOST_CLASSES, _LONGEST_NAME = 14, 24


class Legend(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.showing = self.choice(
            "The model layer that lies on the slide.", lambda layer: self.session.stack.show_only(layer)
        )
        self.key = QLabel(wordWrap=True, minimumWidth=1)
        self.key.setTextFormat(Qt.TextFormat.RichText)
        self.add_row(self.showing)
        self.add_row(self.key)

    def refresh(self) -> None:
        session, lines = self.workspace.session, []
        layers = [(f"Show {each.style.title}", each) for each in session.stack.all] if session else []
        self.showing.offer(
            [("Show no model layer", None), *layers], shown := session.stack.showing if session else None
        )
        self.showing.setVisible(bool(layers))
        if shown:
            lines += [html.escape(shown.style.meaning), _key(shown)]
        if session and session.labels.layer.visible and (names := session.store.class_names()):
            classes = [each for each in session.project.classes.all() if each.name in names]
            lines.append(f"{'Outlined labels' if session.labels.layer.contour else 'Labels'}: {_named(classes)}")
        if session and session.regions.regions:
            lines.append(f'<span style="color: {region_list.COLOR}">\N{WHITE SQUARE}</span> {region_list.CAPTION}')
        self.key.setText("<br>".join(lines))
        self.setVisible(bool(layers or lines))


def _key(shown: MapLayer) -> str:
    if classes := shown.map.spec.classes:
        return _named(classes)
    low, high = shown.layer.contrast_limits
    colors = (shown.layer.colormap.map(np.linspace(0, 1, 16))[:, :3] * 255).astype(int).tolist()
    return f"{low:.2g} {''.join(map(_block, colors))} {high:.2g}"


def _named(classes: Sequence[TissueClass]) -> str:
    entries = [
        f"{_block(each.color)}&nbsp;{html.escape(each.name[:_LONGEST_NAME])}" for each in classes[:_MOST_CLASSES]
    ]
    return " ".join(entries) + f" and {len(classes) - _MOST_CLASSES} more" * (len(classes) > _MOST_CLASSES)


def _block(color: tuple[int, ...]) -> str:
    return f'<span style="color: rgb{tuple(color)}">\N{FULL BLOCK}</span>'
