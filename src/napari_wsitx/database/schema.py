"""The tables of each project format, and the migrations between them."""

import sqlite3

from napari_wsitx.database.checksums import install_checksums

_SCHEMA = """
-- A class that was deleted or merged is only retired, so that undo can bring it back.
CREATE TABLE classes (
    value INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, color TEXT NOT NULL, retired INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE slides (
    number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, path TEXT NOT NULL, relative_path TEXT,
    width INTEGER NOT NULL, height INTEGER NOT NULL, origin_x INTEGER NOT NULL, origin_y INTEGER NOT NULL, stage TEXT,
    file_mpp REAL, given_mpp REAL, in_pixels INTEGER NOT NULL DEFAULT 0, tile_size INTEGER, region BLOB,
    version INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE tissue_corrections (
    id INTEGER PRIMARY KEY, slide TEXT NOT NULL REFERENCES slides (key), added BLOB NOT NULL, removed BLOB NOT NULL,
    state TEXT NOT NULL
);
-- A row never changes but for `live`: an edit retires some rows and adds others.
-- An intricate object is a row that is never live, followed by its `shards`, which name it as their `whole`.
CREATE TABLE annotations (
    id INTEGER PRIMARY KEY, slide TEXT NOT NULL REFERENCES slides (key), live INTEGER NOT NULL, uid TEXT NOT NULL,
    class INTEGER REFERENCES classes, origin TEXT NOT NULL, depth REAL NOT NULL, imported_as TEXT,
    whole INTEGER, shards INTEGER, details TEXT NOT NULL, geometry BLOB NOT NULL
);
CREATE INDEX annotations_by_slide ON annotations (slide, live, class);
CREATE INDEX notes ON annotations (slide) WHERE class IS NULL AND instr(details, '"note":"yes"');
-- The third axis keeps slides apart.
CREATE VIRTUAL TABLE annotation_bounds USING rtree (id, x0, x1, y0, y1, z0, z1);
CREATE TABLE edits (
    id INTEGER PRIMARY KEY, slide TEXT NOT NULL REFERENCES slides (key), editor TEXT NOT NULL, action TEXT NOT NULL,
    time TEXT NOT NULL, state TEXT NOT NULL CHECK (state IN ('done', 'undone', 'abandoned'))
);
CREATE INDEX edits_by_slide ON edits (slide, state);
CREATE TABLE changes (
    edit INTEGER NOT NULL REFERENCES edits, annotation INTEGER NOT NULL REFERENCES annotations,
    added INTEGER NOT NULL, PRIMARY KEY (edit, annotation)
) WITHOUT ROWID;
CREATE TABLE merges (
    edit INTEGER PRIMARY KEY REFERENCES edits, old INTEGER NOT NULL REFERENCES classes,
    new INTEGER NOT NULL REFERENCES classes
);
CREATE TABLE decisions (
    edit INTEGER PRIMARY KEY REFERENCES edits, given INTEGER REFERENCES classes, chosen INTEGER REFERENCES classes,
    suggested, -- a class's value, or the name of one that the project lacks
    reviewer TEXT NOT NULL, source TEXT NOT NULL, geometry BLOB NOT NULL
);
CREATE TABLE file_decisions (
    id INTEGER PRIMARY KEY, data TEXT NOT NULL, name TEXT NOT NULL, time TEXT NOT NULL, state TEXT NOT NULL,
    action TEXT NOT NULL, given TEXT, chosen TEXT, suggested TEXT, reviewer TEXT NOT NULL, source TEXT NOT NULL
)
"""
_MIGRATIONS = (
    _SCHEMA,
    """
    -- Each row is one step: a JSON object from slides' keys to what changed of their label and patient.
    CREATE TABLE slide_labels (id INTEGER PRIMARY KEY, study TEXT NOT NULL, changes TEXT NOT NULL, state TEXT NOT NULL)
    """,
    """
    -- A removed slide keeps its labels, and is listed again when it is added or edited.
    ALTER TABLE slides ADD COLUMN removed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX slides_by_path ON slides (path);
    CREATE INDEX slides_by_relative_path ON slides (relative_path);
    -- Each version of a slide's file that was opened: the original, an anonymized copy, a repaired one.
    CREATE TABLE slide_files (
        file_key TEXT PRIMARY KEY, slide TEXT NOT NULL REFERENCES slides (key), pixel_digest TEXT, patches BLOB NOT NULL
    );
    CREATE INDEX slide_files_by_slide ON slide_files (slide);
    CREATE INDEX slide_files_by_digest ON slide_files (pixel_digest);
    CREATE TABLE checksums (scope TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID
    """,
)
"""The script at index n takes a project from format n to format n + 1."""
FORMAT_VERSION = len(_MIGRATIONS)


def read_format_version(connection: sqlite3.Connection) -> int:
    """Return the project format of the database, which is 0 for an empty one."""
    return connection.execute("PRAGMA user_version").fetchall()[0][0]


def migrate_schema(connection: sqlite3.Connection) -> None:
    """Upgrade the database to `FORMAT_VERSION`, in one transaction."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        pending_scripts = _MIGRATIONS[read_format_version(connection) :]  # another process may have run them
        if not pending_scripts:
            return
        for script in pending_scripts:
            for statement in script.split(";"):
                connection.execute(statement)
        install_checksums(connection)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
