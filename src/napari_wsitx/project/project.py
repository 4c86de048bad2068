"""A folder that holds one body of work."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from napari_wsitx.database import Database
from napari_wsitx.database.backups import restore_backup
from napari_wsitx.errors import WsitxError
from napari_wsitx.inputs import check_outside_inputs
from napari_wsitx.labels import formats
from napari_wsitx.labels.class_list import ClassList
from napari_wsitx.labels.store import LabelStore
from napari_wsitx.ome_tiff import is_our_image
from napari_wsitx.outputs import check_replaceable
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.cache_space import CacheSpace
from napari_wsitx.project.decision_log import write_log
from napari_wsitx.project.file_decisions import FileDecisions
from napari_wsitx.project.location import DATABASE, StrPath, project_folder
from napari_wsitx.project.model_selection import ModelSelection
from napari_wsitx.project.scope import Scope
from napari_wsitx.project.slide_labels import SlideLabels
from napari_wsitx.project.slide_list import SlideList, SlideRecord, slide_code
from napari_wsitx.rasters.opening import is_image
from napari_wsitx.slides.grid import DEFAULT_TILE_SIZE
from napari_wsitx.slides.opening import open_slide
from napari_wsitx.slides.slide import Slide


class Project:
    """Opens `folder`, or creates it. With none: `WSITX_PROJECT`, or else the user's default project.

    With `read_only`, its database is not created, upgraded or changed.
    """

    def __init__(self, folder: StrPath | None = None, *, read_only: bool = False) -> None:
        self.folder = project_folder(folder)
        try:
            if not read_only:
                self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WsitxError(
                f"Cannot use {self.folder} as a project: {error.strerror}. Choose another folder."
            ) from error
        self.cache_folder = self.folder / "cache"
        self.models_folder = self.folder / "models"
        self._database = Database(self.folder / DATABASE, read_only=read_only)
        self.cache = CacheSpace(self.cache_folder, self._database)
        self.classes = ClassList(self._database)
        self.model_selection = ModelSelection(self._database, self.models_folder)
        self._slides = SlideList(self._database)
        self.slide_labels = SlideLabels(self._database, self._slides)
        self._stores: dict[str, LabelStore] = {}
        if self._database.was_upgraded:
            self._store_signatures()

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / DATABASE).is_file()

    @staticmethod
    def restore(folder: StrPath | None = None, backup: StrPath | None = None) -> Path:
        """Replace a project's database with `backup`, or with its newest intact backup, and return that file.

        The replaced database is kept in the project's directory. Other windows on the project must be closed first.
        """
        return restore_backup(project_folder(folder) / DATABASE, Path(backup) if backup else None)

    def add(self, slide: Slide | StrPath, mpp: float | None = None) -> Slide:
        """Remember a slide, where it now is, and a resolution given for it. Returns it with that resolution."""
        added_slide = self._register(slide, mpp)
        self._slides.set(added_slide.key, "removed", False)
        return added_slide

    def find_slide(self, slide: Slide | SlideRecord | StrPath) -> SlideRecord:
        """Return the record of a slide of the project, given as an object, or by its code, path or file name."""
        if isinstance(slide, SlideRecord):
            return slide
        if not isinstance(slide, Slide):
            name = os.fspath(slide)
            path = Path(name).absolute()
            matches = [record for record in self.slides() if name in (record.code, record.path.name)]
            matches = matches or [record for record in self.slides() if record.path == path]
            if len(matches) > 1:
                codes = ", ".join(record.code for record in matches)
                raise WsitxError(f"{self.folder} has several slides that match {name}. Give one's code: {codes}.")
            if matches:
                return matches[0]
            if not path.exists():
                raise WsitxError(f"{self.folder} has no slide {name}. `wsitx slides list` gives their codes and paths.")
            slide = open_slide(path)
        key = self._slides.find_key(slide)
        if key is None:
            raise WsitxError(f"{slide.path} is not a slide of {self.folder}. Name its project with --project.")
        return self._slides.get_record(key)

    def relink_slide(self, slide: Slide | SlideRecord | StrPath, new_file: Slide | StrPath) -> Slide:
        """Attach the labels of `slide` to `new_file`, another copy of the same scan, and return it opened."""
        new_slide = new_file if isinstance(new_file, Slide) else open_slide(new_file)
        self._slides.relink(self.find_slide(slide), new_slide)
        return self.add(new_slide)

    def remove_slide(self, slide: Slide | SlideRecord | StrPath) -> None:
        """Leave `slide` out of the project's lists, training and exports. Adding it again brings its labels back."""
        self._slides.set(self.find_slide(slide).key, "removed", True)

    def _store_signatures(self) -> None:
        """Open the labeled slides of an upgraded project once, so that later versions of their files are recognized."""
        for record in self._slides.list_records_with_user_data():
            with suppress(WsitxError):  # the file is elsewhere at present
                self.reopen(record)

    def _register(self, slide: Slide | StrPath, mpp: float | None = None) -> Slide:
        """Like `add`, but a removed slide stays removed."""
        return self._slides.remember((slide if isinstance(slide, Slide) else open_slide(slide)).with_mpp(mpp))

    def work_in_pixels(self, slide: Slide | StrPath) -> Slide:
        """Let models take a slide of unknown resolution pixel for pixel. A resolution given later wins."""
        self._slides.set((slide := self.add(slide)).key, "in_pixels", True)
        return self.add(slide)

    def slides(self) -> list[SlideRecord]:
        return self._slides.all()

    def labelled_slides(self) -> list[SlideRecord]:
        return self._slides.all(only_labelled=True)

    def chosen_slides(
        self, slides: Iterable[Slide | StrPath] | Slide | StrPath | None, mpp: float | None = None
    ) -> list[Slide]:
        """The given slides, or else all that have labels."""
        if slides is None:
            slides = [self.reopen(record) for record in self.labelled_slides()]
        given = [slides] if isinstance(slides, Slide | str | os.PathLike) else slides
        if not (chosen := {slide.key: slide for slide in (self.add(each, mpp) for each in given)}):
            raise WsitxError(f"{self.folder} has no labels. Draw some with `wsitx view`, or use `wsitx labels import`.")
        return list(chosen.values())

    def check_is_no_slide(self, target: Path) -> None:
        """Masks and slides may both be TIFFs, and agreeing to replace a file must not cost a slide."""
        if target.exists() and any(each.path.exists() and each.path.samefile(target) for each in self.slides()):
            raise WsitxError(f"{target} is a slide of the project. Choose another name for the output.")
        if target.is_file():  # it may be a slide's companion file
            check_outside_inputs([target], [self, self._slides.all(removed_too=True)])
            if is_image(target) and not is_our_image(target) and self._is_slide_file(target):
                raise WsitxError(f"{target} is a copy of a slide of the project. Choose another name for the output.")

    def _is_slide_file(self, path: Path) -> bool:
        try:
            slide = open_slide(path)
        except WsitxError:
            return False
        return self._slides.find_key(slide) is not None

    def is_at_hand(self, record: SlideRecord) -> bool:
        return any(place.exists() for place in self._slides.places_of(record))

    def reopen(self, record: SlideRecord) -> Slide:
        for place in self._slides.places_of(record):
            if place.exists() and self._slides.find_key(slide := open_slide(place)) == record.key:
                return self._register(slide)
        raise WsitxError(
            f"The slide that was at {record.path} is no longer there. Open it once from its new place, "
            "and its labels will follow. If they do not, use Relink in the slide table, or `wsitx slides relink`."
        )

    def labels(self, slide: Slide | SlideRecord | StrPath) -> LabelStore:
        known = slide if isinstance(slide, SlideRecord) else self._register(slide)
        if (store := self._stores.get(known.key)) is None:
            store = self._stores[known.key] = LabelStore(self._database, known.key, known.frame, self)
        store.frame = known.frame  # its resolution may have been given since
        return store

    def scope(self, slide: Slide | StrPath) -> Scope:
        return Scope(self._database, self._register(slide).key)

    def merge_classes(self, name: str, into: str) -> None:
        """Give all that is labelled `name` the class `into`. On each slide that is one undoable step."""
        if name == into:
            raise WsitxError(f"Choose another class to merge {name!r} into.")
        self._retire(name, into)

    def delete_class(self, name: str, *, with_labels: bool = False) -> None:
        """With `with_labels`, also one that is in use. On each slide that is one undoable step."""
        with self._database.transaction():
            if not with_labels and (slides := self.slides_with(name)):
                raise WsitxError(f"{name!r} is in use on {len(slides)} slides. Merge it, or delete it with its labels.")
            self._retire(name, None)

    def slides_with(self, name: str) -> list[SlideRecord]:
        records = self._slides.all(only_labelled=True, removed_too=True)  # a removed slide keeps its labels
        return [record for record in records if name in self.labels(record).class_names()]

    def _retire(self, name: str, into: str | None) -> None:
        with self._database.transaction():
            self.classes.require(into or name)
            for record in self.slides_with(name):
                self.labels(record).reclassify(name, into)
            self.classes.retire(name)

    @property
    def uses_codes(self) -> bool:
        """Whether every export and report gives a code in place of a slide's name, which may be a patient's."""
        return self._database.run("SELECT value FROM settings WHERE name = 'codes'") == [(1,)]

    @uses_codes.setter
    def uses_codes(self, on: bool) -> None:
        self._database.write("INSERT OR REPLACE INTO settings VALUES ('codes', ?)", (bool(on),))

    def title_of(self, slide: Slide | SlideRecord, *, stem: bool = False) -> str:
        """What exports call the slide."""
        return slide_code(slide.key) if self.uses_codes else slide.path.stem if stem else slide.path.name

    def title_by_key(self, key: str) -> str:
        return self.title_of(self._slides.get_record(key))

    def path_for_tables(self, slide: Slide | SlideRecord) -> str:
        return slide_code(slide.key) if self.uses_codes else str(slide.path)

    def file_decisions(self, data: StrPath) -> FileDecisions:
        return FileDecisions(self._database, Path(data))

    def export_labels(self, folder: StrPath, format: str = "geojson", *, progress: Progress = unwatched) -> list[Path]:
        """A file for each labelled slide, named as the slide, or with its code where several share a name."""
        check_outside_inputs([Path(folder)], [self], may_hold_inputs=True)
        chosen = formats.for_writing(Path(folder), format)
        annotated = {key for (key,) in self._database.run("SELECT DISTINCT slide FROM annotations WHERE live = 1")}
        records = [each for each in self.slides() if each.key in annotated]  # notes and unclassified objects count
        if not records:
            raise WsitxError(f"{self.folder} has no labels to export.")
        titles = [self.title_of(each, stem=True) for each in records]
        uses = Counter(title.casefold() for title in titles)
        stems = (
            title if uses[title.casefold()] == 1 else f"{title}-{record.code}"
            for title, record in zip(titles, records, strict=True)
        )
        files = [Path(folder) / f"{stem}{chosen.suffixes[0]}" for stem in stems]
        for file in files:  # before any is written
            check_replaceable(file, chosen.is_our_output, advice="Choose another folder.")
        for number, (record, file) in enumerate(zip(records, files, strict=True)):
            progress("Exporting labels", number, len(files))
            self.labels(record).export(file, format)
        return files

    def export_decisions(self, path: StrPath, *, overwrite: bool = False) -> int:
        """Write every review decision, undone ones too, as a CSV, and return how many there are."""
        check_outside_inputs([Path(path)], [self])
        return write_log(self._database, Path(path), overwrite, self.uses_codes)

    def tile_size(self, slide: Slide | SlideRecord) -> int:
        """In pixels."""
        return self.chosen_tile_size(slide) or DEFAULT_TILE_SIZE

    def chosen_tile_size(self, slide: Slide | SlideRecord) -> int | None:
        rows = self._database.run("SELECT tile_size FROM slides WHERE key = ?", (slide.key,))
        return rows[0][0] if rows else None

    def set_tile_size(self, slide: Slide, size: int) -> None:
        self._slides.set(self.add(slide).key, "tile_size", size)


def as_project(project: Project | StrPath | None) -> Project:
    return project if isinstance(project, Project) else Project(project)
