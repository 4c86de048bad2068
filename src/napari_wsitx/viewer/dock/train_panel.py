"""Training the classifier and the segmenter, and using what they say."""

import os
import shlex
import subprocess
from functools import partial
from pathlib import Path

import shapely
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QDoubleSpinBox, QFileDialog, QListWidget, QListWidgetItem

from napari_wsitx.presets import ARCHITECTURES
from napari_wsitx.project.cards import Card, Kind, read_card, saved_models
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.viewer.cohort import EVIDENCE
from napari_wsitx.viewer.dock.controls import Text
from napari_wsitx.viewer.dock.curves import Curves
from napari_wsitx.viewer.dock.dialogs import show_slide_table
from napari_wsitx.viewer.dock.panel import Panel
from napari_wsitx.viewer.model_layers import GROUP_OF
from napari_wsitx.viewer.session import Session
from napari_wsitx.viewer.training import FINE_TUNE, RESUME, WHOLE_SLIDE
from napari_wsitx.viewer.workspace import Workspace

_FROM_FOLDER = "folder"
# napari's themes leave a list's tick boxes invisible.
_TICKS = """
QListView::indicator { width: 12px; height: 12px; border: 1px solid gray; border-radius: 2px }
QListView::indicator:checked { background: #009E73 }
"""


class TrainPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._others: list[SlideRecord] = []
        self._saved: tuple[object, dict[Kind, list[tuple[Path, Card]]]] = (None, {})
        self.uses = Text()
        self.others = QListWidget(toolTip="Tick other labelled slides to learn from them too.", visible=False)
        self.others.setStyleSheet(_TICKS)
        self.others.itemClicked.connect(self.guarded(self._choose_others))
        self.minutes = QDoubleSpinBox(
            value=2,
            minimum=0.1,
            maximum=600,
            decimals=1,
            prefix="for ",
            suffix=" min",
            toolTip="The segmenter's training time.",
        )
        self.train = {
            "classifier": self.button(
                "Train classifier",
                "PostNet: a class and two confidences for each tile, in seconds.",
                lambda: self.session.training.train_classifier(),
            ),
            "segmenter": self.button(
                "Train segmenter",
                "TransUNet: a class for each pixel.",
                lambda: self.session.training.train_segmenter(self.minutes.value(), start=self.start.value),
            ),
        }
        self.start = self.choice("What the segmenter starts from. medium and published need a GPU.")
        self._offered: object = None
        self.curves = Curves()
        self.evidence = self.checkbox(
            "Evidence", "Show the slide model's evidence, and list the deciding tiles.", workspace.cohort.set_evidence
        )
        self.slide_model = self.button(
            "Slide model…", "Learn from one label for each slide.", lambda: show_slide_table(workspace)
        )
        self.verdict = Text()
        self.shown = {
            kind: self.checkbox(group, f"Show what the {kind} says.", partial(self._set_shown, kind))
            for kind, group in GROUP_OF.items()
        }
        self.models = {kind: self.choice(f"The {kind} in use.", self._use) for kind in GROUP_OF}
        self.notes = {kind: Text() for kind in GROUP_OF}
        self.accept_view = self.button(
            "Accept view",
            "Take the mask in this view into the labels, where there are none yet.",
            self._accept_view,
        )
        self.accept_with_tools = self.checkbox(
            "Tools accept mask",
            "Brush, polygon and fill take their classes from the mask, where there are no labels yet.",
            self._set_accepting,
        )
        self.copy_command = self.button(
            "Copy the command for other slides",
            "`wsitx analyze` with the models in use, for a terminal or a cluster.",
            self._copy_command,
        )
        self.add_row(self.uses)
        self.add_row(self.others)
        for kind in GROUP_OF:
            if kind == "segmenter":
                self.add_row(self.train[kind], self.minutes)
                self.add_row(self.start)
                self.add_row(self.curves)
            else:
                self.add_row(self.train[kind])
            self.add_row(self.shown[kind], self.models[kind])
            self.add_row(self.notes[kind])
        self.add_row(self.accept_view, self.accept_with_tools)
        self.add_row(self.evidence, self.slide_model)
        self.add_row(self.verdict)
        self.add_row(self.copy_command)

    def show_state(self, session: Session) -> None:
        self._list_others(session)
        others, names = session.training.others, session.training.class_names()
        source = "this slide" + (f" and {len(others)} more" if others else "")
        uses = f"Learns {len(names)} classes from {source}." if len(names) > 1 else "Label at least two classes first."
        self.uses.setText(uses + " Tick other slides to learn from:" * bool(self._others))
        for kind, group in GROUP_OF.items():
            self.train[kind].setEnabled(len(names) > 1 and not session.training.is_running(kind))
            chosen = session.models.chosen.get(kind)
            known = dict([*self._saved_models(session)[kind], *([chosen] if chosen else [])])
            options = [(_format_title(card), folder) for folder, card in known.items()]
            self.models[kind].offer(
                [
                    *([] if chosen else [("choose one" if known else "none yet", None)]),
                    *options,
                    ("From a folder…", _FROM_FOLDER),
                ],
                chosen and chosen[0],
            )
            self.shown[kind].setEnabled(chosen is not None)
            self.shown[kind].setChecked(session.models.is_on(group))
            self.notes[kind].setText(_note(chosen[1], session) if chosen else "")
        self._show_segmenter(session)
        self.evidence.setEnabled(self.workspace.cohort.model is not None)
        self.evidence.setChecked(session.models.is_on(EVIDENCE))
        self.verdict.setText(self.workspace.cohort.verdict if self.evidence.isChecked() else "")
        self.copy_command.setEnabled(bool(self._models_in_use()))
        has_mask = session.models.has_mask
        self.accept_with_tools.setChecked(session.tools.instead_of_painting is not None)
        self.accept_view.setEnabled(has_mask)
        self.accept_with_tools.setEnabled(has_mask)

    def _show_segmenter(self, session: Session) -> None:
        training, card = session.training, session.models.card("segmenter")
        starts = [
            *[("Fine-tune the one in use", FINE_TUNE)] * (card is not None),
            *((f"New: {name}", name) for name in ARCHITECTURES),
            ("New: whole slide at 512 px", WHOLE_SLIDE),
        ]
        if resumable := training.find_resumable_model():
            stopped_card = resumable[1]
            is_latest = card is None or stopped_card.created >= card.created
            starts.insert(
                0 if is_latest else 1, (f"Resume the one of {stopped_card.created.astimezone():%H:%M:%S}", RESUME)
            )
        is_running = training.is_running("segmenter")
        # After a training, the usual next step is first in the list.
        self.start.offer(starts, self.start.value if (starts, card and card.id) == self._offered else None)
        self._offered = starts, card and card.id
        self.start.setEnabled(not is_running)
        self.minutes.setEnabled(self.start.value != RESUME)
        self.curves.show_history(training.curves(), card.scores.get("best_step") if card and not is_running else None)

    def _saved_models(self, session: Session) -> dict[Kind, list[tuple[Path, Card]]]:
        folder = session.project.models_folder
        if (listing := sorted(folder.glob("*"))) != self._saved[0]:  # reading every card at each stroke would add up
            self._saved = listing, {kind: saved_models(folder, kind) for kind in GROUP_OF}
        return self._saved[1]

    def _list_others(self, session: Session) -> None:
        others = [each for each in session.project.labelled_slides() if each.key != session.slide.key]
        if others != self._others:
            self._others = others
            self.others.clear()
            for each in others:
                QListWidgetItem(each.path.name, self.others)
            self.others.setVisible(bool(others))
            self.others.setFixedHeight(min(len(others), 3) * self.others.sizeHintForRow(0) + 8)
        for row, each in enumerate(others):
            self.others.item(row).setCheckState(
                Qt.CheckState.Checked if each in session.training.others else Qt.CheckState.Unchecked
            )

    def _choose_others(self) -> None:
        ticked = [
            row for row in range(self.others.count()) if self.others.item(row).checkState() == Qt.CheckState.Checked
        ]
        self.session.training.others = [self._others[row] for row in ticked]

    def _set_shown(self, kind: Kind, on: bool) -> None:
        models = self.session.models
        if on:
            models.use(*models.chosen[kind])
        else:
            models.hide(GROUP_OF[kind])

    def _use(self, folder: Path | str | None) -> None:
        if folder == _FROM_FOLDER:
            folder = QFileDialog.getExistingDirectory(self, "Choose a model's folder")
        if folder:
            self.session.models.use(Path(folder), read_card(Path(folder)))

    def _models_in_use(self) -> list[Path]:
        in_use = *self.session.models.chosen.values(), self.evidence.isChecked() and self.workspace.cohort.model
        return [each[0] for each in in_use if each]

    def _copy_command(self) -> None:
        models = (word for folder in self._models_in_use() for word in ("--model", str(folder)))
        words = ["wsitx", "analyze", *models, "--project", str(self.session.project.folder), "--out", "results"]
        QApplication.clipboard().setText((subprocess.list2cmdline if os.name == "nt" else shlex.join)(words) + " ")
        self.workspace.tell("Copied. Paste it into a terminal, and add the slides or their folder.")

    def _accept_view(self) -> None:
        self.session.models.accept(shapely.box(*self.session.view))

    def _set_accepting(self, on: bool) -> None:
        session = self.session
        session.tools.instead_of_painting = session.models.accept if on else None
        if on:
            session.show_labels("paint")


def _format_title(card: Card) -> str:
    description = "stopped" if card.stopped else f"{len(card.classes)} classes"
    return f"{card.created.astimezone():%d %b %H:%M:%S}, {description}"


def _note(card: Card, session: Session) -> str:
    notes = ["Its training was stopped early."] if card.stopped else []
    if (accuracy := card.scores.get("held_out_accuracy")) is not None:
        notes.append(f"Agrees with {accuracy:.0%} of held-out labels.")
    if (dice := card.scores.get("held_out_dice")) is not None:
        notes.append(f"Dice of {dice:.2f} on held-out labels.")
    if card.trained_on.slides.get(session.slide.key) not in (None, session.store.digest()):
        notes.append("The labels have changed since: train again.")
    return " ".join(notes)
