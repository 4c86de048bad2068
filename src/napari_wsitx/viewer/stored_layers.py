"""Results that `analyze` wrote, perhaps on another machine, as layers on their slide."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_wsitx.analysis.masked_map import MaskedMap
from napari_wsitx.analysis.regions import Region
from napari_wsitx.analysis.stored import StoredResults
from napari_wsitx.analysis.views import ATTENTION_LIMITS
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.cohort import score_in_words
from napari_wsitx.viewer.map_layer import MapLayer
from napari_wsitx.viewer.styles import STYLES, Style

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

_GROUP = "Results"
_SHOWN_FIRST = ("mask", "class", "evidence")


def show_results(session: "Session", results: StoredResults) -> None:
    def work(progress: Progress) -> tuple[list[tuple[MaskedMap, Style]], list[Region]]:
        maps, regions = results.read()
        maps.sort(key=lambda each: each.spec.name not in _SHOWN_FIRST)
        return [(each, _style(each, results)) for each in maps], regions

    def show(found: tuple[list[tuple[MaskedMap, Style]], list[Region]]) -> None:
        if found[0]:
            session.stack.put(_GROUP, [MapLayer(*pair, session.placement) for pair in found[0]])
        session.regions.take(found[1])
        says = f" Its slide model says {score_in_words(*score)}." if (score := results.score) else ""
        session.workspace.tell(f"Showing the results in {results.folder}.{says}")

    session.tasks.start("Reading results", work, show, key=_GROUP, uses_model=False)


def _style(stored: MaskedMap, results: StoredResults) -> Style:
    name, run = stored.spec.name, results.run
    style = STYLES.get(name, Style(name, ""))
    about = {
        "relevancy": (run["relevancy"] or {}).get("class"),
        "evidence": (run.get("slide_model") or {}).get("evidence_for"),
    }
    style = replace(style, title=style.title + (f": {about[name]}" if about.get(name) else "") + " (results)")
    if name in ("attention", "epistemic") and np.isfinite(cells := np.asarray(stored.levels[-1])).any():
        low, high = (
            np.multiply(ATTENTION_LIMITS, np.nanmean(cells)) if style.glows else np.nanpercentile(cells, (1, 99))
        )
        style = replace(style, limits=(float(low), float(max(high, low + 1e-6))))
    return style
