"""A project's SQLite file: its schema, transactions, checksums and backups."""

from napari_wsitx.database.connection import Database
from napari_wsitx.database.schema import FORMAT_VERSION

__all__ = ["FORMAT_VERSION", "Database"]
