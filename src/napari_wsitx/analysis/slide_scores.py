"""A slide model's probabilities for whole slides, remembered for the project's table."""

from pathlib import Path

from napari_wsitx.project.cards import Card
from napari_wsitx.project.memos import Memos
from napari_wsitx.project.scope import Reach
from napari_wsitx.slides.slide import Slide


def remember_score(cache_folder: Path, slide: Slide, reach: Reach, card: Card, probabilities: list[float]) -> None:
    Memos(cache_folder, slide.key).write(
        f"score-{card.id}", (slide.get_fingerprint(), slide.mpp, reach.digest()), probabilities
    )


def remembered_score(cache_folder: Path, slide: Slide, reach: Reach, card: Card) -> list[float] | None:
    return Memos(cache_folder, slide.key).read(f"score-{card.id}", (slide.get_fingerprint(), slide.mpp, reach.digest()))
