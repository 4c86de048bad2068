"""The dock: a tab for each step of the work, between the open slide and the legend."""

from napari import Viewer
from qtpy.QtCore import QSize, Qt, QTimer
from qtpy.QtWidgets import QFrame, QScrollArea, QSizePolicy, QTabWidget, QVBoxLayout, QWidget

from napari_wsitx.errors import WsitxError
from napari_wsitx.viewer.dock.explore_panel import ExplorePanel
from napari_wsitx.viewer.dock.export_panel import ExportPanel
from napari_wsitx.viewer.dock.header import Header
from napari_wsitx.viewer.dock.label_panel import LabelPanel
from napari_wsitx.viewer.dock.legend import Legend
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.dock.regions_panel import RegionsPanel
from napari_wsitx.viewer.dock.review_panel import ReviewPanel
from napari_wsitx.viewer.dock.settings_panel import SettingsPanel
from napari_wsitx.viewer.dock.slide_panel import SlidePanel
from napari_wsitx.viewer.dock.status import Status
from napari_wsitx.viewer.dock.train_panel import TrainPanel
from napari_wsitx.viewer.workspace import Workspace

_WIDTH = 380


class Workbench(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.workspace = workspace = Workspace.of(napari_viewer)
        self.header = Header(workspace)
        self.slide = SlidePanel(workspace)
        self.settings = SettingsPanel(workspace)
        self.regions = RegionsPanel(workspace)
        self.explore = ExplorePanel(workspace)
        self.label = LabelPanel(workspace)
        self.train = TrainPanel(workspace)
        self.review = ReviewPanel(workspace)
        self.export = ExportPanel(workspace)
        self.legend = Legend(workspace)
        self.status = Status(workspace)
        pages = {
            "Slide": _page(self.slide, self.settings),
            "Explore": _page(self.regions, self.explore),
            "Label": _page(self.label),
            "Train": _page(self.train),
            "Review": _page(self.review),
            "Export": _page(self.export),
        }
        self.tabs = QTabWidget(usesScrollButtons=False)
        self.tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)  # a click leaves the keys with the canvas
        for title, page in pages.items():
            self.tabs.addTab(page, title)
        self.tabs.setCurrentWidget(pages["Explore"])  # so that a first slide's regions are one click away

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for widget in (self.header, self.tabs, self.legend, self.status):
            layout.addWidget(widget, widget is self.tabs)
        self.setMinimumWidth(_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        self.review.began.connect(lambda: self.tabs.setCurrentWidget(pages["Review"]))
        # Many changes come at once, and one refresh serves them all.
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.refresh)
        workspace.changed.connect(self._soon.start)
        self._panels = self.findChildren(Panel)
        self.refresh()

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH, 2000)  # napari gives a dock no more height than it asks for

    def refresh(self) -> None:
        try:
            for panel in self._panels:
                panel.refresh()
        except WsitxError as error:
            self.workspace.report(error)


def _page(*panels: Panel) -> QScrollArea:
    content, page = QWidget(), QScrollArea(widgetResizable=True)
    column = QVBoxLayout(content)
    column.setContentsMargins(0, 2, 0, 0)
    for panel in panels:
        column.addWidget(panel)
    column.addStretch(1)
    page.setFrameShape(QFrame.Shape.NoFrame)
    page.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    page.setWidget(content)
    return page
