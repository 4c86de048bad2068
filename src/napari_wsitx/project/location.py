"""Where a project is. Looking there needs none of the libraries that its labels do."""

import os
from pathlib import Path

import platformdirs

from napari_wsitx.database import Database
from napari_wsitx.project.slide_list import SlideList
from napari_wsitx.slides.slide import Slide

DATABASE = "project.sqlite"

StrPath = str | os.PathLike[str]


def project_folder(given: StrPath | None) -> Path:
    default = os.environ.get("WSITX_PROJECT") or platformdirs.user_data_path("napari-wsitx", False) / "project"
    return Path(given or default).expanduser().absolute()


def remembered_mpp(project: StrPath | None, slide: Slide) -> float | None:
    """The slide's resolution as a project knows it. It creates nothing."""
    return SlideList(Database(project_folder(project) / DATABASE, read_only=True)).find_given_mpp(slide)
