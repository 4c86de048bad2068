"""Opening the window, and the demo in it."""

from collections.abc import Sequence
from pathlib import Path

import napari

from napari_wsitx import demo
from napari_wsitx.errors import WsitxError
from napari_wsitx.presets import DEFAULT_ENCODER, DEFAULT_METHOD
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide

try:
    from napari_wsitx.viewer import napari_internals
    from napari_wsitx.viewer.compute import Compute
    from napari_wsitx.viewer.workspace import Workspace
except ImportError as error:
    raise WsitxError(
        f'The window needs Qt, which did not load ({error}). Install it: pip install "napari[pyqt6]"'
    ) from error

_MIN_WINDOW_WIDTH = 1200


def open_workbench(viewer: napari.Viewer) -> Workspace:
    viewer.window.add_plugin_dock_widget("napari-wsitx", "Workbench")
    return Workspace.of(viewer)


def launch(
    project: Project,
    slides: Sequence[Slide],
    device: str,
    precision: str,
    mpp: float | None,
    seed: int,
    demo_minutes: float | None = None,
    encoder: str | None = None,
    folders: Sequence[Path] = (),
) -> None:
    slides = [demo.open_sample(project)] if demo_minutes is not None else slides
    slides = [project.add(slide, mpp) for slide in slides]
    viewer = napari.Viewer(title="napari-wsitx")
    _enlarge_small_window(viewer)
    workspace = Workspace.of(viewer)
    workspace.compute = Compute(device, precision, seed, encoder=encoder or DEFAULT_ENCODER)
    workspace.set_project(project)
    open_workbench(viewer)
    if demo_minutes is not None:
        workspace.open(slides[0])
        run_demo(workspace, demo_minutes)
    elif slides or folders:
        workspace.opener.open([*slides, *folders])
    napari.run()


def _enlarge_small_window(viewer: napari.Viewer) -> None:
    """napari's first window is so small that the dock would leave the slide a sliver of it."""
    window = napari_internals.main_window(viewer)
    if window.width() < _MIN_WINDOW_WIDTH:
        window.setGeometry(window.screen().availableGeometry())
        window.showMaximized()


def run_demo(workspace: Workspace, minutes: float) -> None:
    """Show each layer as it is ready, training only the models that the project lacks for these labels."""
    session = workspace.session
    assert session
    models, project, slide = session.models, session.project, session.slide

    def after_classifier() -> None:
        card = models.card("classifier")
        assert card
        models.show_relevancy(demo.explained_class(card), DEFAULT_METHOD)
        workspace.review.find(session, fly=False)
        if demo.current_model(project, slide, "segmenter"):
            models.show_mask()
        else:
            session.training.train_segmenter(minutes, demo.SEGMENTER_STEPS)

    models.show_attention()
    if demo.current_model(project, slide, "classifier"):
        models.show_classes()
        after_classifier()
    else:
        session.training.train_classifier(after_classifier)
