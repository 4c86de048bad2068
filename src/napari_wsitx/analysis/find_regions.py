"""Regions of interest alone, with none of the maps that `analyze` writes."""

import logging
from pathlib import Path

from napari_wsitx.analysis.region_files import check_region_folder, export_regions
from napari_wsitx.analysis.regions import Region
from napari_wsitx.analysis.survey import Survey
from napari_wsitx.analysis.tissue import analysed_tissue
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.errors import WsitxError
from napari_wsitx.microscope.calibration import Calibration
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.progress import Progress, unwatched
from napari_wsitx.project.location import StrPath
from napari_wsitx.project.project import Project, as_project
from napari_wsitx.project.trained import Classifier, load_any_model
from napari_wsitx.slides.slide import Slide

_log = logging.getLogger(__name__)
_DEFAULT_STAGE = "XYStage"


def find_regions(
    slide: Slide | StrPath,
    out: StrPath | None = None,
    *,
    model: Classifier | StrPath | None = None,
    find: str | None = None,
    quick: bool = False,
    calibration: Calibration | StrPath | None = None,
    stage: str = _DEFAULT_STAGE,
    encoder: StrPath | None = None,
    project: Project | StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    mpp: float | None = None,
    progress: Progress = unwatched,
) -> list[Region]:
    """Unusual tissue, or the class `find` of a classifier, best first. `quick` stops after the sparse first pass.

    `out` gets their tables and pictures and, with a `calibration`, a position list for the device `stage`.
    """
    classifier, runtime, home = (
        model and load_any_model(model),
        Runtime.choose(device, precision, encoder),
        as_project(project),
    )
    if (classifier is None) != (find is None) or not isinstance(classifier, Classifier | None):
        raise WsitxError("To find a class, give both a classifier and the class: --model and --find.")
    if classifier is not None and encoder is not None:
        _log.warning("--encoder has no effect, as the classifier brings its own encoder.")
    if calibration is None and stage != _DEFAULT_STAGE:
        _log.warning("--stage has no effect without --calibration, as no position list is written.")
    if calibration is not None and out is None:
        _log.warning("`calibration` has no effect without `out`, as no position list is written.")
    opened = home.add(slide, mpp)
    if not isinstance(calibration, Calibration | None):
        calibration = Calibration.from_table(Path(calibration), opened.mpp)
        calibration.require_sound()
        _log.warning(f"The calibration's residual is {calibration.residual:.1f} um.")
    if out is not None:
        check_region_folder(Path(out), [opened, model, encoder])
    if classifier is None:
        default_grid(opened, size := home.tile_size(opened))  # refuse an unsuitable slide before the model loads
    network = classifier.encoder(runtime, progress) if classifier else load_encoder(runtime, size, progress)
    survey = Survey(home.cache_folder, opened, analysed_tissue(home, opened, progress), network, classifier, find)
    regions = next(survey.refining(progress))[1] if quick else survey.regions(progress)
    if out is not None:
        export_regions(Path(out), regions, opened, calibration, stage)
    return regions
