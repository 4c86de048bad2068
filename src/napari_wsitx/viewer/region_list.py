"""The open slide's regions of interest, as they are found and stepped through."""

from functools import partial
from typing import TYPE_CHECKING

from napari_wsitx.analysis import views
from napari_wsitx.analysis.regions import Region
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.presets import DEFAULT_METHOD
from napari_wsitx.progress import Progress
from napari_wsitx.viewer.cohort import EVIDENCE

if TYPE_CHECKING:
    from napari_wsitx.viewer.session import Session

KEY = "J"
COLOR, CAPTION = "#00A000", "regions of interest, by rank"
_LAYER = "regions of interest"


class RegionList:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self.regions: list[Region] = []
        self.current: Region | None = None
        self.seen_share = 0.0
        """Of the tissue, that the list rests on so far."""
        self._visited: set[object] = set()
        self._class_name: str | None = None

    def find(self, name: str | None = None) -> None:
        """Unusual tissue, or with `name` that class of the classifier in use."""
        session = self._session
        project, slide, size = session.project, session.slide, session.project.tile_size(session.slide)
        load_classifier = session.models.classifier_loader() if name else None
        if not name:
            views.default_grid(slide, size)  # refuse at once a slide that models do not suit

        def work(progress: Progress) -> None:
            from napari_wsitx.analysis.survey import Survey
            from napari_wsitx.models.encoder import load_encoder

            progress("Loading the model", 0, 0)
            if load_classifier:
                classifier, encoder = load_classifier(progress)
            else:
                classifier, encoder = None, load_encoder(session.compute.runtime(), size, progress)
            survey = Survey(
                project.cache_folder, slide, analysed_tissue(project, slide, progress), encoder, classifier, name
            )
            for share, regions in survey.refining(progress):
                session.tasks.on_window_thread(partial(self._show, share, regions))

        self.clear()
        self._class_name = name
        session.tasks.start("Finding regions", work, key=self, urgent=lambda: not self.regions)

    def take(self, regions: list[Region]) -> None:
        """Show a list that was found in another way."""
        self.clear()
        if regions:
            self._show(1, regions)

    def clear(self) -> None:
        self._session.tasks.cancel(self)
        self.regions, self.current, self._visited, self._class_name = [], None, set(), None
        self._session.overlays.put(_LAYER, None)

    def select(self, region: Region) -> None:
        self.current = region
        self._visited.add(region.bounds)
        self._session.navigation.fly_to(region.bounds)
        self._session.workspace.tell(_in_words(region))
        self._session.workspace.changed.emit()

    def explain(self) -> None:
        """Go to the current region, or the best, and lay relevancy for its class over it, or else attention."""
        session = self._session
        self.select(self.current or self.regions[0])
        if evidence := session.stack.groups.get(EVIDENCE):
            session.stack.show_only(evidence[0])
        elif self._class_name:
            session.models.show_relevancy(self._class_name, DEFAULT_METHOD)
        else:
            session.models.show_attention(session.models.head)

    def step(self, by: int) -> None:
        """After the list has been refined, onward is to the best region that has not been seen."""
        if self.current in self.regions:
            self.select(self.regions[(self.regions.index(self.current) + by) % len(self.regions)])
        elif self.regions:
            self.select(next((each for each in self.regions if each.bounds not in self._visited), self.regions[0]))

    def _show(self, share: float, regions: list[Region]) -> None:
        self.seen_share, self.regions = share, regions
        if self.current:  # its rank may have changed
            self.current = next((each for each in regions if each.bounds == self.current.bounds), None)
            self._session.workspace.tell(_in_words(self.current) if self.current else "The list has been refined.")
        self._session.overlays.put_boxes(
            _LAYER, [each.bounds for each in regions], [str(each.rank) for each in regions], COLOR
        )
        if not regions:
            self._session.workspace.tell("No region stands out: there is too little sound tissue.")
        self._session.workspace.changed.emit()


def _in_words(region: Region) -> str:
    return f"{region.name}: {region.reason}."
