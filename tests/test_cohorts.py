import os
import shutil
import socket
import sys
import threading
import time

import distributed
import numpy as np
import pytest
import torch
import zarr
from shapely import box

import forked
import napari_wsitx as wsitx
import synthetic
from napari_wsitx.analysis import cluster, orders
from napari_wsitx.models import runtime
from napari_wsitx.models.encoder import Encoder
from readers import rows


def statuses(out):
    return [row["status"] for row in rows(out / "summary.csv")]


def test_a_cohort_goes_on_past_a_bad_slide_and_skips_what_is_finished(cli, cohort, project, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    for name in ("case0.svs", "case2.svs"):
        shutil.copy(cohort / name, slides)
    (slides / "case1.svs").write_bytes(b"half a slide")
    message, out = cli("analyze", slides, "--out", "out", "--project", project.folder, fails=True), tmp_path / "out"
    assert "1 of 3 slides failed" in message and statuses(out) == ["done", "failed", "done"]
    assert "case1.svs" in rows(out / "summary.csv")[1]["error"]

    shutil.copy(cohort / "case1.svs", slides)
    written = (out / "case0" / "tiles.csv").stat().st_mtime_ns
    (out / "case2" / "overview.png").unlink()
    assert [folder.name for folder in wsitx.analyze(slides, out, project=project)] == ["case0", "case1", "case2"]
    assert statuses(out) == ["skipped", "done", "done"] and (out / "case0" / "tiles.csv").stat().st_mtime_ns == written

    project.scope(slides / "case1.svs").region = box(0, 0, 200, 200)
    project.add(slides / "case2.svs", mpp=0.4)
    wsitx.analyze(slides, out, project=project)
    assert statuses(out) == ["skipped", "done", "done"]
    wsitx.analyze([slides, slides / "case1.svs"], out, project=project, tiff=True)
    assert statuses(out) == ["done"] * 3


def test_an_unexpected_failure_stops_no_other_slide_and_codes_hide_its_name(cohort, project, tmp_path, monkeypatch):
    compute = orders.compute
    monkeypatch.setattr(
        orders, "compute", lambda cache, slide, *rest: compute(cache, slide, *rest) if "1" in slide.path.name else 1 / 0
    )
    project.uses_codes = True
    with pytest.raises(wsitx.WsitxError, match=r"case0.svs could not be analysed .ZeroDivisionError"):
        wsitx.analyze(
            [cohort / "case0.svs", cohort / "case1.svs", cohort / "case9.svs"], tmp_path / "out", project=project
        )
    assert statuses(tmp_path / "out") == ["failed", "done", "failed"]
    assert "case" not in (tmp_path / "out" / "summary.csv").read_text()


def test_a_users_own_summary_stays(cohort, tmp_path):
    (tmp_path / "summary.csv").write_text("my,table")
    with pytest.raises(wsitx.WsitxError, match=r"summary.csv exists"):
        wsitx.analyze(cohort, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "my,table"


def test_a_machine_with_another_automatic_precision_reuses_the_cache(cohort, project, tmp_path, monkeypatch):
    wsitx.analyze(cohort / "case0.svs", tmp_path / "server", project=project)
    # The server has used int8 or 16 bits, and the desktop has neither.
    monkeypatch.setattr(runtime, "_fastest_dtype", lambda device: torch.float32)
    monkeypatch.setattr(runtime, "is_supported", lambda device: False)
    monkeypatch.setattr(Encoder, "encode", None)
    [folder] = wsitx.analyze(
        cohort / "case0.svs", tmp_path / "desktop", project=shutil.copytree(project.folder, tmp_path / "copy")
    )
    assert rows(folder / "tiles.csv") == rows(tmp_path / "server" / "case0" / "tiles.csv")


def test_workers_on_one_machine_take_different_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    claim = cluster._own_place.__wrapped__
    first, second = claim(), claim()
    first[1].release()
    assert (first[0], second[0], claim()[0]) == (0, 1, 0)


def test_a_scheduler_that_does_not_answer_is_named(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as refusing, pytest.raises(wsitx.WsitxError, match=r"No dask scheduler answers at tcp://127"):
        refusing.bind(("127.0.0.1", 0))
        wsitx.analyze(cohort, tmp_path / "out", scheduler=f"tcp://127.0.0.1:{refusing.getsockname()[1]}")


@pytest.fixture
def two_workers(tmp_path):
    """A client of `dask scheduler` and two `dask worker`s, all on loopback. The workers cannot open a database."""
    file, dask = tmp_path / "scheduler.json", ["-m", "dask"]
    shared = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"]
    (preload := tmp_path / "no_database.py").write_text("import sqlite3; sqlite3.connect = None")
    worker = [
        *dask,
        "worker",
        *shared,
        "--nthreads=1",
        "--no-nanny",
        f"--preload={preload}",
        f"--local-directory={tmp_path}",
    ]
    processes = [forked.start_python(*each) for each in ([*dask, "scheduler", *shared, "--port=0"], worker, worker)]
    try:
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for each in processes:
            each.kill()
            each.join()


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(
    two_workers, cohort, trained, slide_model, project, tmp_path, uncached_inference
):
    long = synthetic.write_slide(tmp_path / "long.svs", synthetic.halves(3, 10))
    slides = [long, *sorted(cohort.glob("*.svs"))[:2], tmp_path / "missing.svs"]
    options = {"models": [trained / "classifier", trained / "segmenter", slide_model], "device": "cpu"}
    cache, pids, killed = project.cache_folder / wsitx.open_slide(long).key, two_workers.run(os.getpid), []

    def kill_its_worker():
        deadline = time.monotonic() + 200
        while not list(cache.glob("encoding-*/*.0")) and time.monotonic() < deadline:
            time.sleep(0.02)

        def busy_with(dask_worker):
            return [each.key for each in dask_worker.state.executing]

        [address] = [each for each, keys in two_workers.run(busy_with).items() if any("long" in key for key in keys)]
        os.kill(pids[address], 9)
        killed.append(address)

    (killer := threading.Thread(target=kill_its_worker, daemon=True)).start()
    for out, more in (("cluster", {"scheduler": two_workers.scheduler.address, "project": project}), ("local", {})):
        with pytest.raises(wsitx.WsitxError, match="1 of 4 slides failed"):
            wsitx.analyze(slides, tmp_path / out, **options, **more)
    killer.join()
    assert killed and statuses(tmp_path / "cluster") == ["done"] * 3 + ["failed"]
    [(hits, loads)] = two_workers.run(
        lambda: sys.modules["napari_wsitx.analysis.cluster"]._plan.cache_info()[:2]
    ).values()
    assert loads == 1 and hits > 0
    for slide in slides[:3]:
        ours, theirs = (tmp_path / out / slide.stem for out in ("local", "cluster"))
        assert all((ours / name).read_bytes() == (theirs / name).read_bytes() for name in ("tiles.csv", "rois.csv"))
        maps = [zarr.open_group(folder / "maps.ome.zarr", mode="r") for folder in (ours, theirs)]
        for name in maps[0].attrs["maps"]:
            np.testing.assert_array_equal(maps[0][name]["0"], maps[1][name]["0"])
