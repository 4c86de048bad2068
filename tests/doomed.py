"""Programs that tests kill or starve. Run as `python doomed.py NAME ARGUMENTS...`."""

import codecs
import errno
import json
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import shapely

import napari_wsitx as wsitx
from napari_wsitx import sample_data


def edit(store, number):
    """Edit `number` paints a square of its own, and cuts a strip off the one before."""
    x, y = number % 200 * 10, number // 200 * 10
    store.paint(shapely.box(x - 2, y, x + 10, y + 10), "ab"[number % 2])


def killed_while_editing(folder, rounds):
    """Each round forks an editor and kills it. Prints the edits acknowledged and those found, round by round."""
    slide, rng, results, found = wsitx.open_slide(sample_data.SLIDE), random.Random(0), [], 0
    for _ in range(int(rounds)):
        listen, tell = os.pipe()
        if (child := os.fork()) == 0:
            store = wsitx.Project(folder).labels(slide)
            for number in range(found, found + 100):
                edit(store, number)
                os.write(tell, b".")
            signal.pause()
        os.close(tell)
        with os.fdopen(listen, "rb", buffering=0) as pipe:
            first = pipe.read(1) if rng.random() < 0.9 else b""  # sometimes while it opens the project
            time.sleep(rng.uniform(0, 0.01))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            acknowledged = found + len(first + pipe.readall())
        found = len(wsitx.Project(folder).labels(slide).journal.edits_in_effect())
        results.append((acknowledged, found))
    print(json.dumps(results))


def editing(folder, start):
    store = wsitx.Project(folder).labels(sample_data.SLIDE)
    for number in range(int(start), 120, 2):
        store.paint(shapely.box(number * 10, 0, number * 10 + 10, 10), f"editor {start}")


def refused(folder, why):
    """Prints what the user is told of an edit that cannot be stored."""
    project, slide = wsitx.Project(folder), wsitx.open_slide(sample_data.SLIDE)
    project.labels(slide).objects()
    if why == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    else:
        os.chdir(folder)
        for path in (".", "project.sqlite"):
            os.chmod(path, 0o555)  # noqa: PTH101
        if os.geteuid() == 0:  # root may write anywhere
            os.seteuid(65534)
    store = wsitx.Project(folder).labels(slide)
    print(len(store.objects()))
    try:
        edit(store, 5)
    except wsitx.WsitxError as error:
        print(error)


def using_a_read_only_project(directory):
    """Fills a project's cache and repeats the work read-only. Prints the errors of work that is not cached."""

    def write_outputs(out):
        wsitx.analyze("case1.svs", f"{out}/results", models=["model"], project="project")
        wsitx.find_regions("case1.svs", f"{out}/regions", model="model", find="epidermis", project="project")
        wsitx.audit("project", f"{out}/audit.csv", encoder="encoder", tile_size=112)
        wsitx.predict("model", "tiles", f"{out}/predictions.csv", project="project")
        wsitx.Project("project").labels("case1.svs").export(f"{out}/areas.csv")

    def refuse_writes(event, arguments):
        """A read-only mount, unlike a permission, also refuses to remove or create what does not exist."""
        is_write = event in ("os.remove", "os.mkdir", "os.utime") or (event == "open" and arguments[2] & os.O_CREAT)
        if is_write and "project/cache" in str(arguments[0]):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    os.chdir(directory)
    os.umask(0o022)
    areas = {"dermis": shapely.box(0, 0, 672, 440), "epidermis": shapely.box(448, 448, 672, 672)}
    wsitx.Project("project").labels("case1.svs").paint_all(areas)
    wsitx.train_classifier("project", "model", encoder="encoder", tile_size=112)
    write_outputs("writable")
    codecs.lookup("cp437")  # zipfile loads it, and the standard library may be unreadable to another user

    for path in Path().rglob("*"):
        path.chmod(0o555 if path.parts[0] == "project" else 0o755)
    Path().chmod(0o777)
    if os.geteuid() == 0:  # root may write anywhere
        os.seteuid(65534)
    sys.addaudithook(refuse_writes)
    write_outputs("read-only")
    for uncached_work in (
        lambda: wsitx.analyze("case1.svs", "uncached", encoder="encoder", tile_size=96, project="project"),
        lambda: wsitx.predict("model", "writable/regions", "uncached.csv", project="project"),
    ):
        try:
            uncached_work()
        except wsitx.WsitxError as error:
            print(error)


def killed_at(stage, count):
    """A `progress` that kills the process at the `count`th report of a stage."""
    reports = []

    def progress(name, done, total):
        reports.extend([name] * name.startswith(stage))
        if len(reports) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    return progress


def exporting(folder, target):
    wsitx.Project(folder).labels(sample_data.SLIDE).export(target, progress=killed_at("Writing", 2))


def analysing(folder, slide, out):
    wsitx.analyze(slide, out, project=folder, progress=killed_at("Encoding", 3))


def saving_a_model(source, target):
    from napari_wsitx.project import trained

    model = trained.load_any_model(source)
    trained.file_digest = lambda path: os.kill(os.getpid(), signal.SIGKILL)  # the weights are written, the card not
    model.save(target)


def importing_under_a_cap(folder, *files):
    store = wsitx.Project(folder).labels(sample_data.SLIDE)
    resource.setrlimit(resource.RLIMIT_DATA, (800_000_000,) * 2)
    for file in files:
        try:
            store.load(file)
        except wsitx.WsitxError as error:
            print(error)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
