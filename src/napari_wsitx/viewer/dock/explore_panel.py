"""Attention and relevancy: what the models look at."""

from napari_wsitx.presets import METHODS
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.model_layers import ATTENTION
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.windows.heads import HeadsWindow
from napari_wsitx.viewer.workspace import Workspace

_SHARES = (1.0, 0.8, 0.6, 0.4, 0.2)


class ExplorePanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.attention = self.checkbox(
            "Attention", "Where a DINO vision transformer looks. It needs no labels.", self._set_attention
        )
        self.head = self.choice("Each head attends to other structures.", lambda head: self._set_attention(True))
        self.share = self.choice(
            "Show only the patches that hold this share of each tile's attention.", self._set_share
        )
        self.head.offer([("all heads", None)], None)
        self.share.offer([("all of it" if share == 1 else f"top {share:.0%}", share) for share in _SHARES], None)
        self.heads = self.button("Attention heads side by side…", "For the middle of the view.", self._open_heads)
        self.window_beside: HeadsWindow | None = None
        self.explained = self.choice("The class to explain.")
        self.explained.offer([("train first", None)], None)
        self.method = self.choice("libra finds a class best. generic and lrp roll attention out.")
        self.method.offer([(name, name) for name in METHODS], None)
        self.explain = self.button(
            "Explain", "", lambda: self.session.models.show_relevancy(self.explained.value, self.method.value)
        )
        self.add_heading("What the models look at")
        self.add_row(self.attention, self.head, self.share)
        self.add_row(self.explain, self.explained, self.method)
        self.add_row(self.heads)

    def refresh(self) -> None:
        self.attention.setChecked(False)
        super().refresh()

    def show_state(self, session: Session) -> None:
        self.attention.setChecked(session.models.is_on(ATTENTION))
        heads = [(f"head {head + 1}", head) for head in range(session.models.heads)]
        self.head.offer([("all heads", None), *heads], self.head.value)
        self.share.setCurrentIndex(_SHARES.index(session.models.share))
        card = session.models.card("classifier")
        options = [(name, name) for name in card.classes] if card else [("train first", None)]
        self.explained.offer(options, self.explained.value)
        for control in (self.explain, self.explained, self.method):
            control.setEnabled(card is not None)
        self.explain.setToolTip(
            "Relevancy: what in this view speaks for the class." if card else "Train a classifier first."
        )

    def _set_share(self, share: float) -> None:
        self.session.models.share = share
        self._set_attention(True)

    def _open_heads(self) -> None:
        self.window_beside = HeadsWindow.shown_for(self.workspace)

    def _set_attention(self, on: bool) -> None:
        if on:
            self.session.models.show_attention(self.head.value)
        else:
            self.session.models.hide(ATTENTION)
