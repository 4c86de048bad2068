"""The dock's actions on a slide of 100 tiles and on one of 1,000: how long each takes, and stalls the window."""

import time

import shapely
from qtpy.QtWidgets import QApplication, QFileDialog

from benchmarks import tissue_slide
from benchmarks.measure import report
from driver import Driver


def until_done(ui, action):
    started = time.perf_counter()
    action()
    stalls = [time.perf_counter() - started]
    while ui.workspace.tasks.running or len(stalls) < 5:
        before = time.perf_counter()
        time.sleep(0.002)
        QApplication.processEvents()
        stalls.append(time.perf_counter() - before)
    assert not ui.errors, ui.errors
    return time.perf_counter() - started, 1000 * max(stalls)


def actions(ui, scratch, times):
    dock, slide = ui.dock, tissue_slide.write(scratch / f"{times}.svs", 2240 * times, 2240)
    QFileDialog.getSaveFileName = lambda parent, title, name, kinds: (str(scratch / name), "")

    def paint():
        for column, row in ((column, row) for column in range(4 * times) for row in (0, 1)):
            ui.session.store.paint(
                shapely.box(column * 560, row * 1120, column * 560 + 500, row * 1120 + 1000), "ab"[row]
            )
        ui.pause(0.5)

    def tile_map():
        dock.regions.map.click()
        dock.regions.window_beside.slide.click()

    steps = {
        "open": lambda: ui.workspace.open_files([slide]),
        "find regions, to the last list": dock.regions.find.click,
        "attention": dock.explore.attention.click,
        "find similar": lambda: ui.workspace.explorer.find_similar(ui.session, 1000, 1000),
        "clusters": dock.regions.clusters.click,
        "tile map": tile_map,
        "train classifier": dock.label.train.click,
        "explain the view": dock.explore.explain.click,
        "review": dock.review.start.click,
        "export labels": dock.export.labels.click,
        "export figure": dock.export.figure.click,
        "table": dock.header.table.click,
    }
    figures = {}
    for name, action in steps.items():
        if name == "train classifier":
            paint()
            ui.look(1000, 1000, 1)
        figures[name] = until_done(ui, action)
        ui.pause(0.1)
    dock.regions.window_beside.close()
    return figures


def run(scratch):
    ui = Driver()
    usual, large = actions(ui, scratch, 1), actions(ui, scratch, 10)
    ui.close()
    for name in usual:
        figures = "{:.1f} s, {:.0f} ms / {:.1f} s, {:.0f} ms".format(*usual[name], *large[name])
        report(f"{name}: usual (first use) / ten times", figures)
