"""Which of a project's models is in use on each slide."""

import json
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from napari_wsitx.database import Database
from napari_wsitx.errors import WsitxError
from napari_wsitx.project.cards import Card, Kind, read_card, saved_models


class ModelSelection:
    """A model comes into use by finishing its training, or by being selected. The latest such event counts."""

    def __init__(self, database: Database, models_directory: Path) -> None:
        self._database = database
        self._models_directory = models_directory

    def select(self, kind: Kind, slide_key: str, model_directory: Path) -> None:
        """Put the model in `model_directory` in use on the slide."""
        is_in_project = model_directory.parent == self._models_directory
        location = model_directory.name if is_in_project else str(model_directory.absolute())
        selection = json.dumps([location, datetime.now(UTC).isoformat()])
        self._database.write("INSERT OR REPLACE INTO settings VALUES (?, ?)", (f"{kind}:{slide_key}", selection))

    def find_model_in_use(
        self, kind: Kind, slide_key: str, study_keys: Collection[str] = ()
    ) -> tuple[Path, Card] | None:
        """Return a model's directory and card. Finished models of the slides `study_keys` count for this slide too."""
        slide_keys = {slide_key, *study_keys}
        candidates = [
            (card.created, directory, card)
            for directory, card in saved_models(self._models_directory, kind)
            if not card.stopped and card.trained_on.slides.keys() & slide_keys
        ]
        for (selection,) in self._database.run("SELECT value FROM settings WHERE name = ?", (f"{kind}:{slide_key}",)):
            location, selection_time = json.loads(selection)
            directory = self._models_directory / location
            try:
                card = read_card(directory)
            except (WsitxError, OSError):  # it has been deleted, or its drive is not connected
                continue
            if card.kind == kind:
                candidates.append((datetime.fromisoformat(selection_time), directory, card))
        if not candidates:
            return None
        _, directory, card = max(candidates, key=lambda candidate: candidate[0])
        return directory, card
