import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from filelock import FileLock
from hypothesis import settings
from PIL import Image, ImageFilter
from shapely import box

import forked
import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.cli import main
from small_models import use_half_resolution, write_tiny_encoder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["NAPARI_CONFIG"] = str(Path(tempfile.mkdtemp()) / "settings.yaml")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exempt the imported modules from garbage collection, which napari runs for each layer that it removes."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Collect a closed window's Qt objects on the main thread. In another thread, their destruction can crash."""
    result = yield
    if item.get_closest_marker("gui"):
        gc.collect()
    return result


def pytest_runtest_setup(item):
    if item.get_closest_marker("gui") and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("needs a display")


@pytest.fixture(autouse=True)
def default_project(tmp_path, monkeypatch):
    """No test may touch the user's own project."""
    monkeypatch.setenv("WSITX_PROJECT", str(tmp_path / "default-project"))


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all xdist workers of this run share."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "shared"
    directory.mkdir(exist_ok=True)
    return directory


@pytest.fixture(scope="session", autouse=True)
def cached_inference(shared_directory):
    import inference_cache  # it imports torch, which xdist's controller does not need

    cache_directory = shared_directory / "inference"
    cache_directory.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        inference_cache.enable_cache(monkeypatch, cache_directory)
        yield


@pytest.fixture
def uncached_inference(monkeypatch):
    """Run the networks on every image, for tests of their numerical output or of work in progress."""
    import inference_cache

    inference_cache.disable_cache(monkeypatch)


@pytest.fixture
def small_segmenter(monkeypatch):
    """Train segmenters at a quarter of the default cost."""
    use_half_resolution(monkeypatch)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """An encoder's directory. With its grandparent as `WSITX_WEIGHTS`, its hub id is `lab/tiny`."""
    return write_tiny_encoder(tmp_path_factory.mktemp("weights") / "lab" / "tiny")


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("WSITX_TEST_DATA")):
        pytest.skip("WSITX_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture
def project(tmp_path):
    return wsitx.Project(tmp_path / "project")


@pytest.fixture(scope="session")
def sample():
    return wsitx.open_slide(sample_data.SLIDE)


@pytest.fixture
def labels(project, sample):
    return project.labels(sample)


@pytest.fixture(scope="session")
def two_tissues(tmp_path_factory):
    """3072 x 2048: dermis from x = 256, epidermis from 1536 to 2816, both from y = 256 to 1792."""
    return synthetic.write_slide(tmp_path_factory.mktemp("slides") / "two tissues é.svs", synthetic.halves())


@pytest.fixture(scope="session")
def large_slide(tmp_path_factory):
    return synthetic.write_large_slide(tmp_path_factory.mktemp("slides") / "large.svs", tissue=0.3)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, two_tissues, shared_directory):
    """A labelled project, with a classifier and a segmenter in its folder's parent."""
    folder = tmp_path_factory.mktemp("trained")
    project = wsitx.Project(folder / "project")
    store = project.labels(two_tissues)
    for top in (300, 1200):
        store.paint(box(300, top, 1300, top + 480), "dermis")
        store.paint(box(1800, top, 2700, top + 480), "epidermis")
    wsitx.train_classifier(project, folder / "classifier")
    shared_segmenter = shared_directory / "segmenter"
    with FileLock(shared_directory / "segmenter.lock"), pytest.MonkeyPatch.context() as monkeypatch:
        if not shared_segmenter.exists():
            use_half_resolution(monkeypatch)
            wsitx.train_segmenter(project, shared_segmenter, steps=25)
    shutil.copytree(shared_segmenter, folder / "segmenter")
    return folder


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Eight small slides of dermis in a folder, with `labels.csv`. The odd ones have epidermis from (448, 448)."""
    folder, lines = tmp_path_factory.mktemp("cohort"), ["path,label,patient"]
    for number in range(8):
        pieces = synthetic.textures()[synthetic.DERMIS, np.random.default_rng(number).integers(8, size=(3, 3))]
        pixels = pieces.swapaxes(1, 2).reshape(768, 768, 3)[number * 9 :, number * 7 :][:672, :672].copy()
        if number % 2:
            pixels[448:, 448:] = synthetic.textures()[synthetic.EPIDERMIS, number, :224, :224]
        description = "Aperio Image Library\n672x672|MPP = 0.5"
        tifffile.imwrite(folder / f"case{number}.svs", pixels, tile=(224, 224), description=description, metadata=None)
        lines.append(f"case{number}.svs,{('normal', 'tumor')[number % 2]},p{number}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="session")
def slide_model(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slide-model")
    wsitx.train_mil(cohort / "labels.csv", folder / "model", project=folder / "project")
    return folder / "model"


@pytest.fixture
def cli(tmp_path, capsys):
    """Runs the command's entry point in this process. With `fails`, it must end in a message and return that."""

    def run(*arguments, fails=False):
        logger, sigterm_handler = logging.getLogger("napari_wsitx"), signal.getsignal(signal.SIGTERM)
        capsys.readouterr()
        with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit) as exit_info:
            monkeypatch.chdir(tmp_path)
            monkeypatch.setattr(sys, "argv", ["wsitx", *map(str, arguments)])
            # These two, the exception hook and the signal handler are process state that a command changes.
            monkeypatch.setattr(logger, "handlers", [])
            monkeypatch.setattr(logger, "propagate", logger.propagate)
            monkeypatch.setattr(sys, "excepthook", sys.excepthook)
            try:
                main()
            finally:
                signal.signal(signal.SIGTERM, sigterm_handler)
        stdout, stderr = capsys.readouterr()
        assert "Traceback" not in stderr, stderr
        assert bool(exit_info.value.code) == fails, stderr
        return stderr if fails else stdout

    return run


@pytest.fixture
def cli_process(tmp_path):
    """Runs the command in a process of its own. With `fails`, it must end in a message and return that."""

    def run(*arguments, fails=False):
        command = [sys.executable, "-m", "napari_wsitx", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode != 0) == fails, result.stderr
        return result.stderr if fails else result.stdout

    return run


@pytest.fixture
def tile_folder(tmp_path):
    for name, kind in (("=dermis", synthetic.DERMIS), ("epidermis", synthetic.EPIDERMIS)):
        (folder := tmp_path / "tiles" / name).mkdir(parents=True)
        for number, pixels in enumerate(synthetic.textures()[kind]):
            Image.fromarray(pixels[:150, :150]).save(folder / f"{number}.png")
    return tmp_path / "tiles"


@pytest.fixture(scope="session")
def noisy_table(tmp_path_factory):
    """Each class has six regions of four tiles. The region `dermis0` and the tile `glass/1-0.png` are wrong."""
    folder, lines = tmp_path_factory.mktemp("noisy"), ["path,label,slide,region,note"]
    for name, kind in (("glass", synthetic.GLASS), ("dermis", synthetic.DERMIS), ("epidermis", synthetic.EPIDERMIS)):
        (folder / name).mkdir()
        for region, number in np.ndindex(6, 4):
            path = f"{name}/{region}-{number}.png"
            Image.fromarray(synthetic.textures()[kind, region, 30 * number :, 20 * number :][:112, :112]).save(
                folder / path
            )
            label = "epidermis" if path.startswith("dermis/0") else "dermis" if path == "glass/1-0.png" else name
            lines.append(f"{path},{label},s{region % 3},{name}{region},n{number}")
    (folder / "noisy.csv").write_text("\n".join(lines))
    return folder / "noisy.csv"


@pytest.fixture(scope="session")
def tile_cache(tmp_path_factory):
    """A project for tests to share, so that they encode each image once."""
    return tmp_path_factory.mktemp("shared-project")


@pytest.fixture
def ui(qtbot):
    from driver import Driver

    driver = Driver()
    yield driver
    driver.close()


@pytest.fixture
def picture(ui):
    """Saves a screenshot of a window into `WSITX_SCREENSHOTS`, if that is set."""

    def save(window, name, panel=None):
        if folder := os.environ.get("WSITX_SCREENSHOTS"):
            if panel:
                ui.show_tab_of(panel)
            ui.pause(0.5)
            window.grab().save(str(Path(folder) / f"{name}.png"))

    return save


@pytest.fixture
def doomed():
    """Starts a program of `doomed.py`."""
    if sys.platform == "win32":
        pytest.skip("needs fork and resource limits")
    script = Path(__file__).with_name("doomed.py")
    return lambda *arguments: subprocess.Popen(
        [sys.executable, script, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def run_doomed_with_torch():
    """Runs a program of `doomed.py` that needs torch, and returns its `CompletedProcess`."""
    if sys.platform == "win32":
        pytest.skip("needs fork and resource limits")
    return partial(forked.run_python, Path(__file__).with_name("doomed.py"))


@pytest.fixture(scope="session")
def with_a_focus(tmp_path_factory):
    """Dermis with epidermis from x = 512 to 1024 and y = 1280 to 1792, a blurred patch, a pen stroke and an edge."""
    kinds = np.full((9, 11), synthetic.DERMIS)
    kinds[5:7, 2:4], kinds[:, -1] = synthetic.EPIDERMIS, synthetic.GLASS
    image = Image.fromarray(
        np.block(
            [
                [[synthetic.textures()[kind, (3 * y + x) % 8]] for x, kind in enumerate(row)]
                for y, row in enumerate(kinds)
            ]
        )
    )
    image.paste(image.crop((1600, 200, 2200, 800)).filter(ImageFilter.GaussianBlur(5)), (1600, 200))
    image.paste((20, 60, 140), (1500, 1500), Image.new("L", (800, 400), 170))
    path = tmp_path_factory.mktemp("slides") / "focus.tif"
    tifffile.imwrite(path, np.asarray(image), tile=(256, 256), compression="jpeg", resolution=(50_800, 50_800))
    return path
