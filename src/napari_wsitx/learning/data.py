"""Data sets of image files: a folder of class folders, a plain folder, `images/` with `masks/`, or a CSV."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_wsitx import tables
from napari_wsitx.errors import WsitxError, some
from napari_wsitx.labels.exchange.class_table import FILE_NAME, read_class_table
from napari_wsitx.outputs import write_csv
from napari_wsitx.rasters.opening import open_raster
from napari_wsitx.slides.images import IMAGE_SUFFIXES, opened_image

GROUP_COLUMNS = ("patient", "slide", "region")
TRAINING_SET_MANIFEST = "training-set.json"
_SURELY_SMALL, _SURELY_LARGE = 50_000, 20_000_000  # bytes
_LARGEST_TILE_FILE = 1024  # pixels; larger pictures are photos, and are cut up as slides are


@dataclass(frozen=True)
class Item:
    file: Path
    name: str
    """The path as the data set gave it."""
    label: str | None = None
    groups: tuple[str, ...] = ("", "", "")
    """Its patient, slide and region, each empty where unknown."""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The cells of its row other than the path and the label, if it came from a table."""


def list_items(data: Path) -> list[Item]:
    if not data.exists():
        raise WsitxError(f"{data} does not exist. Check the path.")
    if data.is_dir():
        root = data / "images" if (data / "images").is_dir() and (data / "masks").is_dir() else data
        items = [
            Item(
                file,
                file.relative_to(data).as_posix(),
                None if file.parent == root else file.relative_to(root).parts[0],
            )
            for file in images_in(root)
        ]
    elif data.suffix.lower() in IMAGE_SUFFIXES:
        items = [Item(data, str(data))]
    elif data.suffix.lower() in tables.SUFFIXES:
        items = table_items(data)
    else:
        raise WsitxError(f"{data} is not a folder of images or a CSV. For a whole slide, use `wsitx analyze`.")
    if not items:
        raise WsitxError(f"{data} holds no images. Give tiles as {', '.join(sorted(IMAGE_SUFFIXES))} files.")
    check_spellings((item.label for item in items), data)
    return items


def check_spellings(labels: Iterable[str | None], data: object) -> None:
    spellings: dict[str, set[str]] = {}
    for label in set(filter(None, labels)):
        spellings.setdefault(_normalize_spelling(label), set()).add(label)
    if mixed := next((sorted(each) for each in spellings.values() if len(each) > 1), None):
        raise WsitxError(
            f"{data} has classes that differ only in notation or letter case: {some(mixed)}. Spell each one way."
        )


def image_mask_pairs(data: Path) -> list[tuple[Path, Path]]:
    if not ((data / "images").is_dir() and (data / "masks").is_dir()):
        raise WsitxError(f"{data} is neither a project nor a folder with images/ and masks/. A segmenter needs one.")
    images = by_stem(item.file for item in list_items(data))
    masks = by_stem(images_in(data / "masks"))
    if missing := [image.name for stem, image in images.items() if stem not in masks]:
        raise WsitxError(f"{data / 'masks'} has no mask for {some(missing)}. Name each mask as its image.")
    return [(image, masks[stem]) for stem, image in images.items()]


def by_stem(files: Iterable[Path]) -> dict[str, Path]:
    files = list(files)
    counts = Counter(file.stem.casefold() for file in files)
    if clashing := [str(file) for file in files if counts[file.stem.casefold()] > 1]:
        raise WsitxError(f"Masks are named as their images, and these share a name: {some(clashing)}. Rename them.")
    return {file.stem.casefold(): file for file in files}


def is_more_than_a_tile(file: Path) -> bool:
    if file.suffix.lower() not in IMAGE_SUFFIXES or (size := file.stat().st_size) > _SURELY_LARGE:
        return True
    if size < _SURELY_SMALL:
        return False
    if file.suffix.lower() in (".tif", ".tiff"):
        return max(open_raster(file).size) > _LARGEST_TILE_FILE
    with opened_image(file) as image:
        return max(image.size) > _LARGEST_TILE_FILE


def images_in(folder: Path) -> list[Path]:
    files = []
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_dir():
            files += images_in(entry)
        elif entry.suffix.lower() in IMAGE_SUFFIXES:
            files.append(entry)
    return files


def table_items(table: Path) -> list[Item]:
    content = tables.read_table(table, [["path"]], ["label", *GROUP_COLUMNS], _read_declared_classes(table.parent))
    rows = content.rows
    if not rows:
        raise WsitxError(f"{table} has no rows below its header.")
    if {"x", "y", "size"} <= rows[0].cells.keys() and len({row.fields["path"] for row in rows}) < len(rows):
        raise WsitxError(f"{table} lists places on slides, not image files. Give their project as DATA instead.")
    consumed_headers = {headers[0] for name, headers in content.headers.items() if name in ("path", "label")}
    items = []
    for row, groups in zip(rows, read_groups(rows), strict=True):
        name = row.fields["path"]
        if not name:
            raise WsitxError(f"Line {row.line} of {table} has no path. Fill it in, or delete the line.")
        file = table.parent / name
        if not file.exists():  # the table may come from Windows
            file = table.parent / name.replace("\\", "/")
        columns = {header: cell for header, cell in row.cells.items() if header not in consumed_headers}
        items.append(Item(file, name, row.fields["label"] or None, groups, columns))
    if missing := [item.name for item in items if not item.file.exists()]:
        raise WsitxError(f"{table} lists files that do not exist: {some(missing)}. Paths are relative to the table.")
    return items


def read_groups(rows: Sequence[tables.Row]) -> list[tuple[str, ...]]:
    """Return each row's normalized `GROUP_COLUMNS`. A missing patient is taken from other rows of the same slide."""
    groups = [[_normalize_spelling(row.fields[name]) for name in GROUP_COLUMNS] for row in rows]
    patients_by_slide = defaultdict[str, set[str]](set)
    for patient, slide, _ in groups:
        if patient and slide:
            patients_by_slide[slide].add(patient)
    # Slides may be numbered within each patient, and then a slide does not identify one.
    patient_by_slide = {slide: min(patients) for slide, patients in patients_by_slide.items() if len(patients) == 1}
    return [(patient or patient_by_slide.get(slide, ""), slide, region) for patient, slide, region in groups]


def write_items(path: Path, labelled: Iterable[tuple[Item, str | None]], like: Item) -> None:
    """With the other columns that `like` has, and absolute paths, so that the table is DATA wherever it lies."""
    rows = (
        [str(item.file.absolute()), tables.escape_label(label), *(item.columns[name] for name in like.columns)]
        for item, label in labelled
    )
    write_csv(path, ["path", "label", *like.columns], rows)


def _normalize_spelling(text: str) -> str:
    """Return `text` without differences of case, Unicode form and spacing, and with an integer's `.0` removed."""
    normalized = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", normalized)  # pandas writes a column with missing values as floats


def _read_declared_classes(directory: Path) -> set[str]:
    """Return the class names of the exported training set in `directory`. One of them may be spelled NA."""
    if (directory / TRAINING_SET_MANIFEST).is_file() and (directory / FILE_NAME).is_file():
        return {entry.name for entry in read_class_table(directory / FILE_NAME)}
    return set()
