"""The errors that users are meant to read."""

from pathlib import Path


class WsitxError(Exception):
    """A problem that the user can fix. The message names the cause and says what to do."""


class DamagedPixelsError(WsitxError):
    """One place of an image cannot be decoded. The rest may be sound."""

    def __init__(self, path: object, x: float, y: float, cause: object) -> None:
        super().__init__(f"{path} is damaged near x={x:.0f}, y={y:.0f} ({cause}). Copy the file again.")
        self.path = path


class DamagedProjectError(WsitxError):
    """A project's database is damaged. If `has_backup`, `Project.restore(project_directory)` repairs it."""

    def __init__(self, message: str, project_directory: Path, has_backup: bool) -> None:
        super().__init__(message)
        self.project_directory = project_directory
        self.has_backup = has_backup


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
