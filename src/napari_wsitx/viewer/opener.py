"""Files that users drop or choose: slides, folders of them, annotations, masks and their class tables."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from napari_wsitx import tables
from napari_wsitx.analysis.stored import StoredResults, result_folders
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.labels.formats import holds_outlines
from napari_wsitx.progress import Progress
from napari_wsitx.project.project import Project
from napari_wsitx.project.slide_list import SlideRecord
from napari_wsitx.rasters import picture_file
from napari_wsitx.rasters.opening import SCANNER_SUFFIXES, is_image, is_zarr
from napari_wsitx.slides.finding import images_within, is_plain_folder
from napari_wsitx.slides.slide import Slide
from napari_wsitx.viewer.stored_layers import show_results

if TYPE_CHECKING:
    from napari_wsitx.viewer.workspace import Workspace

_log = logging.getLogger(__name__)


def can_open(path: Path) -> bool:
    if result_folders(path):
        return True
    return is_image(path) or holds_outlines(path) or _is_table(path) or (path.is_dir() and bool(_within(path)))


def is_mask(path: Path) -> bool:
    from napari_wsitx.labels.exchange.mask_reader import looks_like_a_mask  # slow to import

    return path.suffix.lower() not in SCANNER_SUFFIXES and (path.is_file() or is_zarr(path)) and looks_like_a_mask(path)


@dataclass
class _Sorted:
    slides: list[Slide] = field(default_factory=list)
    annotations: list[Path] = field(default_factory=list)
    named_by_user: Sequence[object] = ()
    """As opposed to found in a folder."""
    table: Path | None = None
    results: list[StoredResults] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Opener:
    """One batch at a time, in order, so that annotations dropped just after a slide land on that slide."""

    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._waiting: deque[Sequence[Path | Slide | SlideRecord]] = deque()

    @property
    def busy(self) -> bool:
        return self in self._workspace.tasks.running

    def open(self, given: Sequence[Path | Slide | SlideRecord]) -> None:
        """Slides join the project, and the first is shown. Annotations go onto their slide, or the open one."""
        if not self.busy:
            self._waiting.clear()  # those behind a batch that was stopped or failed
        self._waiting.append(given)
        if not self.busy:
            self._next()

    def _next(self) -> None:
        if self._waiting:
            workspace = self._workspace
            work = partial(_sort, self._waiting.popleft(), workspace.project)
            workspace.tasks.start("Opening", work, self._place, key=self, uses_model=False, lasting=True)

    def _place(self, found: _Sorted) -> None:
        workspace = self._workspace
        try:
            workspace.results |= {each.slide_key: each for each in found.results}
            if len(found.slides) > 1:
                workspace.opened_together = [each.key for each in found.slides]
            if found.slides:
                workspace.open(found.slides[0])
            elif found.results:
                self._open_slide_of(found.results)
            for path in found.annotations:
                if slide := self._slide_for(path, found):
                    workspace.importer.start(slide, path, found.table)
            for slide in found.slides:
                if _brings_labels(slide.path) and not workspace.project.labels(slide).journal.has_history():
                    workspace.importer.start(slide, slide.path)
        except WsitxError as error:
            found.failures.append(str(error))
        if found.failures:
            if self._waiting:
                _log.warning("What you dropped after that was not opened. Drop it again.")
            workspace.report(WsitxError(" ".join(found.failures[:3])))
        else:
            self._next()

    def _open_slide_of(self, results: Sequence[StoredResults]) -> None:
        workspace, by_key = self._workspace, {each.slide_key: each for each in results}
        if (session := workspace.session) and session.slide.key in by_key:
            show_results(session, by_key[session.slide.key])
        elif known := [
            each for each in workspace.project.slides() if each.key in by_key and workspace.project.is_at_hand(each)
        ]:
            self._waiting.appendleft(known[:1])
        else:
            names = some([each.run["slide"]["name"] for each in results])
            workspace.tell(f"These are results for {names}. Open the slide too, and they show on it.")

    def _slide_for(self, path: Path, found: _Sorted) -> Slide | None:
        fits = {
            slide: (slide.path.parent == path.parent, len(slide.path.stem))
            for slide in found.slides
            # `a_2.xml` may belong to an `a_2.svs` that failed to open.
            if _is_named_after(path, slide.path) and (not found.failures or path.stem == slide.path.stem)
        }
        if len(best := [slide for slide, fit in fits.items() if fit == max(fits.values())]) == 1:
            return best[0]
        if found.failures or len(found.slides) > 1 or (found.slides and path not in found.named_by_user):
            _log.warning(f"{path.name} was not imported, as its slide is not clear. Drop it on that slide.")
            return None
        if self._workspace.session is None:
            raise WsitxError(f"Open the slide first, and then its annotations ({path.name}).")
        return self._workspace.session.slide


def _sort(given: Sequence[Path | Slide | SlideRecord], project: Project, progress: Progress) -> _Sorted:
    found = _Sorted(
        named_by_user=given, table=next((each for each in given if isinstance(each, Path) and _is_table(each)), None)
    )
    results = {each: result_folders(each) for each in given if isinstance(each, Path)}
    for folder in (folder for own in results.values() for folder in own):
        try:
            found.results.append(StoredResults(folder))
        except WsitxError as error:
            found.failures.append(str(error))
    # A folder that holds folders of results may hold their slides too.
    given = [each for each in given if not (isinstance(each, Path) and {each, each.parent} & {*results[each]})]
    items = [item for each in given for item in (_within(each) if _is_plain_folder(each) else [each])]
    blurred_mask = _mask_for_table([each for each in items if isinstance(each, Path)]) if found.table else None
    for number, each in enumerate(items):
        progress("Opening", number, len(items))
        try:
            if isinstance(each, Path) and _is_table(each):
                continue
            if isinstance(each, SlideRecord):
                found.slides.append(project.reopen(each))
            elif isinstance(each, Path) and (holds_outlines(each) or each == blurred_mask or is_mask(each)):
                found.annotations.append(each)
            elif (slide := project.add(each)).key not in [other.key for other in found.slides]:
                found.slides.append(slide)
        except WsitxError as error:
            found.failures.append(str(error))
    if found.table and not found.annotations:
        found.failures.append(f"{found.table.name} is a table. Drop it together with the mask whose classes it names.")
    if not (items or found.results or found.failures) and given:
        found.failures.append(f"{given[0]} holds no slides. Choose the folder that they are in.")
    if found.slides:
        _read_overview(found.slides[0], progress)
    return found


def _read_overview(slide: Slide, progress: Progress) -> None:
    """A file with no pyramid takes long to read for the first time, which must not happen in a draw."""
    window = slide.level_windows[-1]
    blocks = list(window.blocks(128))
    for number, block in enumerate(blocks):
        progress(f"Reading {slide.path.name}", number, len(blocks))
        slide.picture(window.part(*block))
    _ = slide.kind


def _within(folder: Path) -> list[Path]:
    return images_within(folder) + [each for each in sorted(folder.glob("[!.]*")) if holds_outlines(each)]


def _is_plain_folder(given: Path | Slide | SlideRecord) -> TypeGuard[Path]:
    return isinstance(given, Path) and is_plain_folder(given)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES


def _mask_for_table(paths: Sequence[Path]) -> Path | None:
    """A JPEG mask looks like any picture. It is the one that came with the table, and names no other file."""
    pictures = [path for path in paths if path.suffix.lower() in picture_file.SUFFIXES]
    masks = [path for path in pictures if not any(other != path and _is_named_after(other, path) for other in pictures)]
    return masks[0] if len(masks) == 1 else None


def _is_named_after(path: Path, slide: Path) -> bool:
    """`a.xml` and `a_mask.png` are `a.svs`'s, and `a1.xml` is not."""
    stem, name = slide.stem.removesuffix(".ome").casefold(), path.name.casefold()
    return name.startswith(stem) and not name[len(stem) :][:1].isalnum()


def _brings_labels(path: Path) -> bool:
    return is_zarr(path) and any((group / "labels").is_dir() for group in (path, path / "0"))
