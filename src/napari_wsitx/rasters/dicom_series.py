"""Which DICOM files make up one slide."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from napari_wsitx.outputs import file_start
from napari_wsitx.rasters.level import Size


def is_dicom(file: Path) -> bool:
    return file.is_file() and file_start(file)[128:132] == b"DICM"


def list_series_files(file: Path) -> list[Path]:
    """Return the files of the slide that `file` belongs to."""
    return slides_in(file.parent).get(series_of(file) or "", [file])


def slides_in(folder: Path) -> dict[str, list[Path]]:
    """The files of each slide, by its series."""
    slides: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("[!.]*")):
        if is_dicom(file) and (series := series_of(file)):
            slides.setdefault(series, []).append(file)
    return slides


class LevelMetadata(NamedTuple):
    size: Size
    tile_size: Size
    pixel_spacing: float


def read_level_metadata(files: Sequence[Path]) -> list[LevelMetadata]:
    """Return the geometry of each pyramid level in `files` that declares its pixel spacing."""
    import pydicom  # slow to import

    keywords = ["TotalPixelMatrixColumns", "TotalPixelMatrixRows", "Columns", "Rows"]
    levels = []
    for file in files:
        tags = pydicom.dcmread(
            file, stop_before_pixels=True, specific_tags=[*keywords, "ImageType", "SharedFunctionalGroupsSequence"]
        )
        with suppress(AttributeError, IndexError, TypeError):
            width, height, tile_width, tile_height = (int(getattr(tags, keyword)) for keyword in keywords)
            spacing = float(tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[1])
            if "VOLUME" in tags.ImageType and spacing > 0:
                levels.append(LevelMetadata((width, height), (tile_width, tile_height), spacing))
    return levels


def series_of(file: Path) -> str | None:
    """None for DICOM files of other kinds, such as reports and radiographs."""
    import pydicom  # slow to import

    tags = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SOPClassUID", "SeriesInstanceUID"])
    is_slide = tags.get("SOPClassUID") == pydicom.uid.VLWholeSlideMicroscopyImageStorage
    return tags.get("SeriesInstanceUID") if is_slide else None
