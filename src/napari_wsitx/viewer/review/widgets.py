"""The list of items, the present item, and the buttons that decide it."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QAbstractListModel, QModelIndex, QSize, Qt
from qtpy.QtGui import QIcon, QPainter, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QListView, QPushButton, QWidget

from napari_wsitx.learning.review.item import Picture, ReviewItem
from napari_wsitx.learning.review.queue import ReviewQueue
from napari_wsitx.viewer.dock.controls import Choice, Text
from napari_wsitx.viewer.review import steps
from napari_wsitx.viewer.review.controller import Step
from napari_wsitx.viewer.review.thumbnails import Thumbnails

LISTS = [("Probably wrong", "doubtful"), ("Worth labelling", "unlabelled")]
_NO_LABEL = "no label"


class ItemList(QListView):
    def __init__(self, thumbnails: Thumbnails, size: int, select: Callable[[ReviewItem], None]) -> None:
        super().__init__(uniformItemSizes=True, iconSize=QSize(size, size))
        self._model = _Items(thumbnails, size)
        self.setModel(self._model)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # it would take the review's keys for a search
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.clicked.connect(lambda index: select(self._model.items[index.row()]))
        thumbnails.ready.connect(self.viewport().update)

    def show_queue(self, queue: ReviewQueue | None) -> None:
        if (items := queue.items if queue else []) != self._model.items:
            self._model.beginResetModel()
            self._model.items = items
            self._model.endResetModel()
        if queue and queue.current:
            self.setCurrentIndex(self._model.index(items.index(queue.current)))


class _Items(QAbstractListModel):
    def __init__(self, thumbnails: Thumbnails, size: int) -> None:
        super().__init__()
        self.items: list[ReviewItem] = []
        self._thumbnails, self._size = thumbnails, size

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.items)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        item = self.items[index.row()]
        if role == Qt.ItemDataRole.DecorationRole:
            icon = QIcon(pixmap := self._thumbnails.get(item.picture, self._size))
            icon.addPixmap(pixmap, QIcon.Mode.Selected)  # Qt would tint it, and the stain's colour matters
            return icon
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{item.given or _NO_LABEL}\n\N{RIGHTWARDS ARROW} {item.suggested or _NO_LABEL}"
        return None


class ItemDetail(QWidget):
    """Both classes, both confidences, and similar tiles of each class."""

    def __init__(self, thumbnails: Thumbnails, size: int) -> None:
        super().__init__()
        self._thumbnails, self._size = thumbnails, size
        self._queue: ReviewQueue | None = None
        self._rows: list[tuple[Text, QLabel]] = []
        self.text = Text()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(2)
        self._grid.setColumnStretch(0, 1)
        self._grid.addWidget(self.text, 0, 0, 1, 2)
        thumbnails.ready.connect(self._draw)

    def show_queue(self, queue: ReviewQueue | None) -> None:
        self._queue = queue
        self._draw()

    def _draw(self) -> None:
        queue = self._queue
        item = queue.current if queue else None
        self.text.setText(
            _described(queue, item)
            if queue and item
            else "Nothing is left in this list. Export writes the labels as they are now."
            if queue
            else ""
        )
        similar = item.opinion.similar if item and item.opinion else {}
        names = sorted(similar, key=lambda name: not item or name not in (item.given, item.suggested))
        while len(self._rows) < len(names):
            self._rows.append((Text(), QLabel()))
            for column, widget in enumerate(self._rows[-1]):
                self._grid.addWidget(widget, len(self._rows), column)
        numbers = {name: f"{n}: " for n, name in enumerate(queue.ledger.class_names()[:9], 1)} if queue else {}
        for row, (caption, strip) in enumerate(self._rows):
            strip.setVisible(row < len(names))
            caption.setText("")
            if row < len(names) and item and item.opinion:
                caption.setText(
                    f"{numbers.get(names[row], '')}{names[row]}, {item.opinion.probabilities[names[row]]:.0%}"
                )
                strip.setPixmap(self._strip(similar[names[row]]))

    def _strip(self, pictures: list[Picture]) -> QPixmap:
        strip = QPixmap(max(len(pictures), 1) * (self._size + 2), self._size)
        strip.fill(Qt.GlobalColor.transparent)
        painter = QPainter(strip)
        for number, picture in enumerate(pictures):
            painter.drawPixmap(number * (self._size + 2), 0, self._thumbnails.get(picture, self._size))
        painter.end()
        return strip


class DecisionButtons(QWidget):
    def __init__(self, decide: Callable[[Step], None], move: Callable[[Step], None]) -> None:
        super().__init__()
        self.keep = _button(
            "Keep (K)", "Leave it as it is. It will not come back.", lambda: decide(steps.DECISIONS["K"])
        )
        self.accept = _button(
            "Relabel (R)",
            "Take the suggestion. Shift+R: for the whole connected region.",
            lambda: decide(steps.DECISIONS["R"]),
        )
        self.skip = _button("Skip (N)", "Decide later. Shift+N goes back.", lambda: move(steps.MOVES["N"]))
        self.exclude = _button(
            "Exclude (D)", "Keep the label, but drop it from training.", lambda: decide(steps.DECISIONS["D"])
        )
        self.pick = Choice("Give it another class. The keys 1 to 9 do too.")
        self.pick.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.pick.activated.connect(lambda: self._pick(decide))
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        for number, button in enumerate((self.keep, self.accept, self.skip, self.exclude)):
            grid.addWidget(button, *divmod(number, 3))
        grid.addWidget(self.pick, 1, 1, 1, 2)

    def _pick(self, decide: Callable[[Step], None]) -> None:
        if name := self.pick.value:
            decide(lambda queue: queue.relabel(name))

    def show_queue(self, queue: ReviewQueue | None) -> None:
        item = queue.current if queue else None
        self.setVisible(item is not None)
        if queue and item:
            self.accept.setText("Erase (R)" if item.suggested is None else "Relabel (R)" if item.given else "Label (R)")
            self.exclude.setEnabled(item.given is not None)
            self.pick.offer([("Another class…", None), *((name, name) for name in queue.ledger.class_names())], None)


def _button(text: str, tip: str, action: Callable[[], None]) -> QPushButton:
    button = QPushButton(text, toolTip=tip)
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.clicked.connect(lambda: action())
    return button


def _described(queue: ReviewQueue, item: ReviewItem) -> str:
    start = f"{len(queue.items)} left. This is " + (f"labelled {item.given}" if item.given else "unlabelled")
    if item.area is not None:
        start += f" on {item.picture.source_name}" + (f", {item.tiles} tiles" if item.tiles > 1 else "")
    if item.mask_confidence is not None:
        return f"{start}; the mask has {item.suggested}, with a confidence of {item.mask_confidence:.2f}."
    if (opinion := item.opinion) is None:
        return f"{start}; the second reader has {item.suggested or _NO_LABEL}."
    looks = f"unfamiliar tissue, nearest to {item.suggested}" if opinion.unfamiliar else f"looks like {item.suggested}"
    familiar = (
        f"{'no' if opinion.unfamiliar else 'yes'} (epistemic {opinion.epistemic:.1f}, of {opinion.bar:.1f} needed)"
    )
    return (
        f"{start}; {looks}.\nSure of the class: {opinion.aleatoric:.0%} (aleatoric)\n"
        f"Seen its like: {familiar}\nMost similar labelled tiles:"
    )
