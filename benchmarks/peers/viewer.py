"""Opening, panning and zooming a 100,000 x 80,000 slide in napari, against napari-wsi."""

import time

import numpy as np

from benchmarks.measure import report
from benchmarks.peers.sides import ours, ratio, theirs

MOVES, QUIET_SECONDS = 40, 0.3


class _Watch:
    """Runs the window until it has been idle for a while."""

    def __init__(self, viewer):
        from qtpy.QtWidgets import QApplication

        self._application, self._starts, self._ends = QApplication.instance(), [0], [0]
        self._new_pixels = self._new_slide = 0
        viewer.layers.events.inserted.connect(self._on_layer, position="last")
        drawn = viewer.window._qt_viewer.canvas._scene_canvas.events.draw
        drawn.connect(lambda event: self._starts.append(time.perf_counter()), position="first")
        drawn.connect(lambda event: self._ends.append(time.perf_counter()), position="last")

    def _on_layer(self, event):
        if event.value.multiscale:
            self._new_slide = time.perf_counter()
            event.value.events.set_data.connect(self._on_new_pixels)

    def _on_new_pixels(self):
        self._new_pixels = time.perf_counter()

    def after(self, action):
        """Seconds until the slide's first frame, until the one with its last new pixels, and of the longest stall."""
        started = time.perf_counter()
        action()
        stalls = [(acted := time.perf_counter()) - started]
        while (now := time.perf_counter()) - max(self._ends[-1], acted) < QUIET_SECONDS or stalls[-1] > 0.02:
            self._application.processEvents()
            stalls.append(time.perf_counter() - now)
            time.sleep(0.001)
            assert now < started + 10, f"the window does not come to rest: {len(self._ends)} frames"
        frames = np.searchsorted(self._starts, (self._new_slide, max(acted, self._new_pixels)))
        return *np.take(self._ends, frames, mode="clip") - started, max(stalls)


def browse(plugin, paths):
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1900 if plugin == "napari-wsitx" else 1540, 950)  # the canvases are then alike
    watch, firsts = _Watch(viewer), []
    watch.after(lambda: viewer.add_image(np.zeros((8, 8, 3), np.uint8)))  # napari's own first-use costs

    for path in paths:
        viewer.layers.clear()
        firsts.append(watch.after(lambda path=path: viewer.open(path, plugin=plugin))[0])
    time.sleep(3)  # ours finds the tissue meanwhile
    watch.after(lambda: setattr(viewer.scene.camera, "zoom", 2 * viewer.scene.camera.zoom))
    camera, rng, pixel = viewer.scene.camera, np.random.default_rng(0), viewer.layers[0].scale[0]
    moves = []
    for number in range(MOVES):
        if number % 2:
            reach = np.array(viewer.canvas.size) / camera.zoom * rng.uniform(0.1, 1, 2) * rng.choice((-1, 1), 2)
            change = {"center": (0, *(camera.center[1:] + reach))}
        else:
            centre = rng.uniform(0.4, 0.6, 2) * (80_000, 100_000) * pixel
            change = {"center": (0, *centre), "zoom": 1 / (pixel * 2 ** rng.uniform(0, 5))}
        moves.append(watch.after(lambda change=change: [setattr(camera, *each) for each in change.items()]))
    _, sharp, stalls = np.array(moves).T
    size = list(map(int, viewer.canvas.size))
    viewer.close()
    return [*firsts, np.median(sharp[1::2]), np.median(sharp[::2]), stalls.max()], size


def run(scratch):
    import synthetic

    paths = [synthetic.write_large_slide(scratch / f"{tissue}.svs", tissue=tissue) for tissue in (0.8, 0.9)]
    (our_times, our_canvas), (their_times, their_canvas) = (
        ours(browse, "napari-wsitx", paths),
        theirs(browse, "napari-wsi", paths),
    )
    report("canvas: ours, theirs", f"{our_canvas}, {their_canvas}")
    names = "first picture", "the next slide's", "a pan is sharp, median", "a zoom is sharp, median", "longest stall"
    for name, own, other in zip(names, our_times, their_times, strict=True):
        ratio(name, own, other, 2)
