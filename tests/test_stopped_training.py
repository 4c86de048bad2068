"""A stopped segmenter replaces the one in use only if it scores better on held-out labels, or is selected."""

import json
import shutil

import pytest
from shapely import box

import napari_wsitx as wsitx
from driver import Driver, needs_display
from napari_wsitx import demo
from napari_wsitx.project.cards import read_card, saved_models
from napari_wsitx.project.trained import load_any_model

pytestmark = pytest.mark.usefixtures("small_segmenter")


def copy_as_release_card(source, target, **changes):
    """Copy a model, with a card that lacks `stopped`, as the first release wrote them."""
    card = json.loads((shutil.copytree(source, target) / "card.json").read_text()) | changes
    del card["stopped"]
    (target / "card.json").write_text(json.dumps(card))
    return target


@pytest.fixture
def study(trained, tmp_path):
    """A copy of the labelled project, with no models."""
    return wsitx.Project(shutil.copytree(trained / "project", tmp_path / "study"))


def test_a_stopped_model_of_the_first_release_is_not_in_use(study, trained, two_tissues):
    slide = study.add(two_tissues)
    history = [{"step": 2, "used": 0.04, "loss": 0.7}]
    changes = {"id": "abc", "created": "2999-01-01T00:00:00Z", "history": history}
    stopped = copy_as_release_card(trained / "segmenter", study.models_folder / "stopped", **changes)
    assert read_card(stopped).stopped and demo.current_model(study, slide, "segmenter") is None
    finished = copy_as_release_card(trained / "segmenter", study.models_folder / "finished")
    assert not read_card(finished).stopped and demo.current_model(study, slide, "segmenter") == finished


def test_an_interrupted_run_leaves_the_earlier_model(study, trained, tmp_path):
    model = shutil.copytree(trained / "segmenter", tmp_path / "model")

    def interrupt(stage, done, total):
        if stage.startswith("Training") and done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wsitx.train_segmenter(study, model, arch="unet", steps=50, progress=interrupt)
    assert load_any_model(model).card == read_card(trained / "segmenter") and (tmp_path / "model.checkpoint").exists()


def start_training(ui, start_text):
    """Start a long training from the dock, and return its task once it has taken a step."""
    panel = ui.dock.train
    panel.minutes.setValue(60)
    ui.choose(panel.start, start_text)
    ui.click(panel.train["segmenter"])
    task = ui.workspace.tasks.running["segmenter", ui.session.slide.key]
    ui.wait(lambda: task.stage.startswith("Training") and task.done > 0, settle=0)
    return task


def stop_training(ui, task):
    """Return the directory and card of the stopped model."""
    ui.workspace.tasks.stop(task.key)
    ui.finish_work()
    return saved_models(ui.session.project.models_folder, "segmenter")[0]


def open_and_get_segmenter(ui, project, slide_path):
    """Open the slide in a new session, and return the directory of its segmenter in use."""
    project.scope(slide_path).region = box(300, 300, 400, 400)  # so that its mask is quick
    ui.workspace.set_project(wsitx.Project(project.folder))
    ui.workspace.open(slide_path)
    ui.finish_work()
    return ui.session.models.chosen.get("segmenter", [None])[0]


@needs_display
def test_stop_keeps_a_better_model_in_use_until_the_user_picks(ui, study, trained, two_tissues):
    finished = load_any_model(trained / "segmenter").save_in(study)
    assert open_and_get_segmenter(ui, study, two_tissues) == finished
    stopped, card = stop_training(ui, start_training(ui, "New: unet"))
    assert card.stopped and ui.session.models.chosen["segmenter"][0] == finished
    assert "held-out Dice" in ui.message and "previous segmenter stays in use" in ui.message

    assert open_and_get_segmenter(ui, study, two_tissues) == finished
    assert demo.current_model(study, ui.session.slide, "segmenter") == finished
    panel = ui.dock.train
    assert panel.start.currentText().startswith("Resume") and panel.models["segmenter"].itemText(0).endswith("stopped")
    ui.choose(panel.models["segmenter"], panel.models["segmenter"].itemText(0))
    assert open_and_get_segmenter(ui, study, two_tissues) == stopped


@needs_display
def test_stop_puts_a_better_model_in_use(ui, study, trained, two_tissues):
    """The finished model has its classes swapped, whatever its card's scores say, so any other beats it."""
    swapped = load_any_model(trained / "segmenter")
    for parameter in swapped.network.head.parameters():
        parameter.copy_(parameter.flip(0))
    finished = swapped.save_in(study)
    assert open_and_get_segmenter(ui, study, two_tissues) == finished
    stopped, card = stop_training(ui, start_training(ui, "New: unet"))
    assert card.stopped and "now in use" in ui.message and "mask" in ui.viewer.layers
    assert open_and_get_segmenter(ui, study, two_tissues) == stopped


@needs_display
def test_closing_the_window_keeps_a_stopped_model_out_of_use(ui, study, two_tissues):
    closing_window = Driver()
    open_and_get_segmenter(closing_window, study, two_tissues)
    start_training(closing_window, "New: unet")
    closing_window.close()
    [(_, card)] = saved_models(study.models_folder, "segmenter")
    assert card.stopped and open_and_get_segmenter(ui, study, two_tissues) is None

    ui.session.store.add_note(box(0, 0, 50, 50), "a note changes no label")
    ui.session.labels_changed()
    ui.pause()
    assert ui.dock.train.start.currentText().startswith("Resume")
    _, resumed_card = stop_training(ui, start_training(ui, ui.dock.train.start.currentText()))
    assert resumed_card.scores["steps"] >= card.scores["steps"] and "not in use" in ui.message
    assert [file.stem for file in study.cache_folder.glob("*/*.checkpoint")] == [resumed_card.id]
