"""Whether memory stays flat: in `analyze` as slides grow, and in the window as they are opened in turn."""

import numpy as np
import psutil

import synthetic
from benchmarks.measure import peak_gigabytes, report
from benchmarks.peers.sides import ours


def analyze_without_the_model(path, folder):
    """The model's memory is the same for any slide, and with it the largest would take hours."""
    from napari_wsitx import Project, analyze
    from napari_wsitx.analysis.stored import finished_run
    from napari_wsitx.models.encoder import Encoder

    answers = np.random.default_rng(0).random((256, 3 * 384 + 6 * 196)).astype(np.float16)
    Encoder.encode = lambda self, tiles: answers[: len(tiles)]
    [out] = analyze(path, f"{folder}/out", project=folder)
    return finished_run(out)["tiles"]["count"], peak_gigabytes(), Project(folder).cache.size() / 1e6


def slides_in_turn(scratch):
    from driver import Driver

    ui, sizes = Driver(), []
    for number in range(50):
        ui.workspace.open(synthetic.write_large_slide(scratch / f"{number}.svs", 20_000 + 256 * number, 16_000))
        ui.look(10_000, 8_000, 1)
        ui.finish_work()
        sizes.append(psutil.Process().memory_info().rss / 1e9)
    ui.close()
    report(
        "window after 10, 30 and 50 slides, GB", " / ".join(f"{np.mean(sizes[n - 5 : n]):.2f}" for n in (10, 30, 50))
    )


def run(scratch):
    for width in (32_000, 100_000, 200_000):
        path = synthetic.write_large_slide(scratch / f"{width}.svs", width, width * 4 // 5)
        count, peak, cache = ours(analyze_without_the_model, path, scratch / f"project{width}")
        report(f"analyze, {count:,} tiles: peak GB; cache, MB", f"{peak:.2f}; {cache:.0f}")
    slides_in_turn(scratch)
