"""The table that says how each slide of a run has fared."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_wsitx.analysis.columns import class_header
from napari_wsitx.analysis.orders import Order, Outcome
from napari_wsitx.outputs import check_replaceable, has_header, staged, write_csv

NAME = "summary.csv"
_COLUMNS = ["slide", "status", "folder", "tiles", "unread", "seconds", "error"]


@dataclass
class Entry:
    listed_as: str
    order: Order | None = None
    outcome: Outcome = field(default_factory=Outcome)
    skipped: bool = False


def check_summary(out: Path) -> None:
    check_replaceable(out / NAME, has_header(*_COLUMNS), advice="Move it, or choose another folder.")


def write_summary(out: Path, entries: Sequence[Entry], classes: Sequence[str], hides_names: bool) -> None:
    """`classes` are the slide model's, if there is one. An error names files, so it stays out where names must."""
    rows: list[list[object]] = []
    for entry in entries:
        if entry.order and (run := entry.outcome.run):
            verdict, tiles = run.get("slide_model"), run["tiles"]
            scores = [verdict["prediction"], *verdict["probabilities"].values()] if verdict else []
            status = "skipped" if entry.skipped else "done"
            rows.append(
                [
                    entry.listed_as,
                    status,
                    entry.order.folder.name,
                    tiles["count"],
                    tiles["unread"],
                    run["seconds"],
                    None,
                    *scores,
                ]
            )
        else:
            rows.append(
                [
                    entry.listed_as,
                    "failed" if entry.outcome.error else "waiting",
                    *[None] * 4,
                    None if hides_names else entry.outcome.error,
                ]
            )
    header = _COLUMNS + (class_header(classes) if classes else [])
    with staged(out / NAME) as partial:
        write_csv(partial, header, (row + [None] * (len(header) - len(row)) for row in rows))
