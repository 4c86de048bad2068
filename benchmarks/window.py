"""The window on a 100,000 x 80,000 slide."""

import itertools
import time

import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer
from shapely import box

import synthetic
from benchmarks.measure import peak_gigabytes, report, timed
from driver import NO_BUTTON, Driver

CENTRE = np.array([49_152, 40_000])  # where two bands of tissue meet


def gaps(what, seconds, meanwhile=None):
    """Milliseconds between the ticks of a 5 ms timer."""
    ticks, loop = [], QEventLoop()
    timer, action = QTimer(interval=5, timerType=Qt.TimerType.PreciseTimer), QTimer(interval=500)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    action.timeout.connect(meanwhile or (lambda: None))
    timer.start()
    action.start()
    QTimer.singleShot(1000 * seconds, loop.quit)
    loop.exec()
    timer.stop()
    action.stop()
    between = 1000 * np.diff(ticks)
    report(f"event-loop gaps {what}, ms: p95 / longest", f"{np.percentile(between, 95):.0f} / {between.max():.0f}")


def strokes(ui, when, count=30, centre=CENTRE, reach=150):
    """Milliseconds from letting go of the mouse until the stroke is committed, and until the layer has it too."""
    rng, store, moments = np.random.default_rng(0), ui.session.store, []
    paint = store.paint
    store.paint = lambda *arguments, **options: (paint(*arguments, **options), moments.append(time.perf_counter()))
    for number in range(count):
        ui.session.labels.layer.selected_label = 1 + number % 2
        points = centre + np.cumsum(rng.uniform(-reach, reach, (8, 2)), axis=0)
        ui.mouse("MouseButtonPress", points[0])
        for point in points[1:]:
            ui.pause(0.02)
            ui.mouse("MouseMove", point, NO_BUTTON)
        ui.pause(0.05)
        moments.append(time.perf_counter())
        ui.mouse("MouseButtonRelease", points[-1], held=NO_BUTTON)
        moments.append(time.perf_counter())
    del store.paint
    released, stored, redrawn = 1000 * np.reshape(moments, (count, 3)).T
    for what, times in (("stored", stored - released), ("stored and redrawn", redrawn - released)):
        report(f"stroke {what} {when}, ms: median / p95", f"{np.median(times):.0f} / {np.percentile(times, 95):.0f}")


def run(scratch):
    path, ui = synthetic.write_large_slide(scratch / "large.svs"), Driver()
    dock, tasks = ui.dock, ui.workspace.tasks
    seconds, _ = timed(lambda: (ui.workspace.open(path), ui.viewer.screenshot(flash=False)))
    report("first picture, s", f"{seconds:.2f}")
    ui.finish_work()
    ui.look(*CENTRE, 2)
    for name, left in (("one", -1500), ("other", 300)):
        ui.session.store.paint(box(*(CENTRE + np.array([left, -800])), *(CENTRE + np.array([left + 1200, 800]))), name)
    ui.click(dock.label.tools["paint"])
    strokes(ui, "at rest")

    def attention_shows():
        return any(np.isfinite(each.layer._slice.image.raw).any() for each in ui.session.stack.all)

    def load_encoder(progress):
        from napari_wsitx.models.encoder import load_encoder

        load_encoder(ui.workspace.compute.runtime(), 224)

    tasks.start("Loading", load_encoder)
    gaps("while torch and the model load", 5)
    ui.finish_work()
    seconds, _ = timed(lambda: (dock.explore.attention.click(), ui.wait(attention_shows, settle=0)))
    report("first attention on screen, with the model loaded, s", f"{seconds:.2f}")
    gaps("while attention runs", 10)
    strokes(ui, "while attention runs")
    camera, shifts = ui.viewer.scene.camera, itertools.cycle([(0, 0, 200), (0, 200, 0)])
    gaps(
        "while panning with attention running",
        10,
        lambda: setattr(camera, "center", np.add(camera.center, next(shifts))),
    )
    ui.look(*CENTRE, 2)

    ui.click(dock.train.train["classifier"])
    ui.wait(lambda: "predicted class" in ui.viewer.layers)
    ui.click(dock.explore.explain)
    dock.train.minutes.setValue(0.3)
    ui.click(dock.train.train["segmenter"])
    gaps("while four models run or train", 15)
    ui.wait(lambda: "mask" in ui.viewer.layers)
    ui.viewer.reset_view()
    gaps("with the whole slide in view and every layer filling", 15)
    report("peak memory, GB", f"{peak_gigabytes():.2f}")
    ui.close()
