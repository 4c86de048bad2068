"""Detects damaged or missing rows. SQLite's own integrity check does not look at the values in a row.

Triggers keep the sum of the rows' CRC-32 for each scope. A scope is a table, or one slide's rows of a large one,
so that verifying a slide costs time in proportion to that slide alone.
"""

import sqlite3
import zlib

_SMALL_TABLES = (
    "classes",
    "settings",
    "slides",
    "tissue_corrections",
    "edits",
    "merges",
    "decisions",
    "file_decisions",
    "slide_labels",
)
_SPATIAL_INDEX = "annotation_bounds"
_SLIDE_TABLES = {
    "annotations": ("annotations", "id"),
    _SPATIAL_INDEX: ("annotations", "id"),
    "changes": ("edits", "edit"),
}
"""The large tables, each with the table that names its rows' slide, and the column that refers to it."""
_ADD_ON_CONFLICT = "ON CONFLICT (scope) DO UPDATE SET value = value + excluded.value"
_TRIGGER_CHANGES = {"INSERT": [("NEW", "+")], "DELETE": [("OLD", "-")], "UPDATE": [("OLD", "-"), ("NEW", "+")]}


class ChecksumError(sqlite3.DatabaseError):
    """The content of the database is not what was written."""


def register_checksum_function(connection: sqlite3.Connection) -> None:
    """Define the SQL function that the triggers call."""
    connection.create_function("row_checksum", -1, _compute_row_checksum, deterministic=True)
    connection.execute("PRAGMA recursive_triggers = ON")  # INSERT OR REPLACE then fires the DELETE trigger


def install_checksums(connection: sqlite3.Connection) -> None:
    """Compute all checksums, and create the triggers that maintain them, for the tables' present columns."""
    connection.execute("DELETE FROM checksums")
    for table in (*_SMALL_TABLES, *_SLIDE_TABLES):
        connection.execute(
            f"INSERT INTO checksums SELECT {_format_scope(table, table)}, "
            f"sum({_format_checksum(connection, table, table)}) FROM {table} GROUP BY 1"
        )
        if table != _SPATIAL_INDEX:
            _create_triggers(connection, table)


def add_spatial_index_checksums(connection: sqlite3.Connection, slide_key: str, first_id: int) -> None:
    """Count the slide's new index entries, from `first_id` on. A virtual table cannot have triggers."""
    connection.execute(
        f"INSERT INTO checksums SELECT ?, coalesce(sum({_format_checksum(connection, _SPATIAL_INDEX, 'b')}), 0) "
        f"FROM annotations a CROSS JOIN {_SPATIAL_INDEX} b ON b.id = a.id WHERE a.id >= ? {_ADD_ON_CONFLICT}",
        (f"{_SPATIAL_INDEX}:{slide_key}", first_id),
    )


def verify_small_tables(connection: sqlite3.Connection) -> None:
    """Raise `ChecksumError` if a table that does not grow with the number of annotations is damaged."""
    for table in _SMALL_TABLES:
        verify_structure(connection, table)
        _verify_scope(connection, table, "TRUE", "")


def verify_annotations(connection: sqlite3.Connection, slide_key: str) -> None:
    """Raise `ChecksumError` if an annotation of the slide, its index entry or its history is damaged or missing."""
    for table, (parent_table, column) in _SLIDE_TABLES.items():
        _verify_scope(connection, table, f"{column} IN (SELECT id FROM {parent_table} WHERE slide = ?1)", slide_key)
    # Queries read `live` and `class` from the index, and the checksums read them from the table.
    mismatched_rows = connection.execute(
        "SELECT 1 FROM annotations entry INDEXED BY annotations_by_slide CROSS JOIN annotations a ON a.id = entry.id "
        "WHERE entry.slide = ? AND (entry.live IS NOT +a.live OR entry.class IS NOT +a.class) LIMIT 1",
        (slide_key,),
    )
    if mismatched_rows.fetchall():
        raise ChecksumError("the index of the annotations does not match their table")


def verify_all_tables(connection: sqlite3.Connection) -> None:
    """Raise `ChecksumError` if any part of the database is damaged."""
    verify_structure(connection)
    [(index_report,)] = connection.execute(f"SELECT rtreecheck('{_SPATIAL_INDEX}')").fetchall()
    if index_report != "ok":
        raise ChecksumError(index_report.splitlines()[0])
    verify_small_tables(connection)
    for (slide_key,) in connection.execute("SELECT key FROM slides").fetchall():
        verify_annotations(connection, slide_key)


def verify_structure(connection: sqlite3.Connection, table: str | None = None) -> None:
    """Raise `ChecksumError` if SQLite finds a fault in `table` and its indexes, or by default in the whole file."""
    problems = connection.execute(f"PRAGMA integrity_check({table or 1})").fetchall()
    if problems != [("ok",)]:
        raise ChecksumError(problems[0][0].splitlines()[-1])


def _verify_scope(connection: sqlite3.Connection, table: str, condition: str, slide_key: str) -> None:
    # One statement, so that both sides come from the same state of the database.
    [(is_equal,)] = connection.execute(
        f"SELECT (SELECT coalesce(sum({_format_checksum(connection, table, table)}), 0) FROM {table} "
        f"WHERE {condition}) = coalesce((SELECT value FROM checksums WHERE scope = '{table}:' || ?1), 0)",
        (slide_key,),
    ).fetchall()
    if not is_equal:
        raise ChecksumError(f"the checksum of the table {table} does not match")


def _create_triggers(connection: sqlite3.Connection, table: str) -> None:
    for operation, changes in _TRIGGER_CHANGES.items():
        statements = [
            f"INSERT INTO checksums VALUES ({_format_scope(table, row)}, "
            f"{sign}{_format_checksum(connection, table, row)}) {_ADD_ON_CONFLICT};"
            for row, sign in changes
        ]
        trigger_name = f"checksum_{table}_{operation.lower()}"
        connection.execute(f"DROP TRIGGER IF EXISTS {trigger_name}")
        connection.execute(
            f"CREATE TRIGGER {trigger_name} AFTER {operation} ON {table} BEGIN {' '.join(statements)} END"
        )


def _format_scope(table: str, row: str) -> str:
    """Return the SQL for the scope of `row`: the table's name, a colon, and for a large table the slide's key."""
    if table in _SMALL_TABLES:
        return f"'{table}:'"
    parent_table, column = _SLIDE_TABLES[table]
    return f"'{table}:' || (SELECT slide FROM {parent_table} parent WHERE parent.id = {row}.{column})"


def _format_checksum(connection: sqlite3.Connection, table: str, row: str) -> str:
    """Return the SQL for the checksum of `row`."""
    arguments = []
    for _, column, *_ in connection.execute(f"PRAGMA table_info({table})").fetchall():
        arguments.append(f"{row}.{column}")
    return f"row_checksum({', '.join(arguments)})"


def _compute_row_checksum(*values: object) -> int:
    """The scalars' text is the same in every version of Python, and tells a string from a blob of its bytes."""
    checksum = 0
    scalars = []
    for value in values:
        if isinstance(value, bytes):
            checksum = zlib.crc32(value, checksum)
        else:
            scalars.append(value)
    return zlib.crc32(ascii(scalars).encode(), checksum)
