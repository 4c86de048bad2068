"""The `wsitx` command. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys

from napari_wsitx.cli.commands import app
from napari_wsitx.cli.console import NoticeHandler, console
from napari_wsitx.errors import WsitxError


def main() -> None:
    notices = logging.getLogger("napari_wsitx")
    notices.addHandler(NoticeHandler())
    notices.propagate = False  # or napari would print each again
    try:
        app(prog_name="wsitx")
    except WsitxError as error:
        console.print(f"Error: {error}")
        sys.exit(1)
