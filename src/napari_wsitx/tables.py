"""The reader of every input table: encodings, delimiters, header synonyms and missing-value markers."""

import csv
import io
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from napari_wsitx import limits
from napari_wsitx.errors import WsitxError
from napari_wsitx.outputs import as_typed

_log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]  # in order of precedence

# The headers of each field, as tiers in order of precedence. Headers joined by `|` share a tier, and must agree.
_SYNONYMS = {
    "path": "path file_path full_path image_path img_path tile_path patch_path slide_path wsi_path bag_path "
    "feature_path features_path file file_name fname image_file tile_file slide_file feature_file image_name "
    "tile_name patch_name image img tile patch bag image_id",
    "slide": "slide slide_id slide_name slide_barcode slide_submitter_id wsi wsi_id slide_number slide_no",
    "patient": "patient patient_id patient_barcode bcr_patient_barcode patient_number patient_no pat_id pid mrn "
    "subject_id subject participant_id participant donor_id donor patient_name "
    "case_id case case_barcode case_submitter_id submitter_id case_number case_no",
    "region": "region region_id region_name roi roi_id",
    "label": "label labels|slide_label|class|class_label|class_name|category|diagnosis|target|ground_truth",
    "class": "class class_name name|structure label|label_name|category",
    "value": "value pixel_value|mask_value|label_value|gt_code index|id|class_id|class_index|label_id label",
    "color": "color|colour hex|hex_color|hex_colour|color_hex|color_hex_triplet rgb",
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
}
_IDENTIFIER_FIELDS = ("path", "slide", "patient", "region")
# In lower case. They come from R, pandas, SQL, Excel, TCGA and the GDC portal.
_MISSING_MARKER = re.compile(
    r"|na|n/a|n\.a\.?|<na>|-?nan|null|\\n|'?--|#(n/a|na|nv|null!|value!|ref!|name\?|num!|div/0!)"
    r"|not[ _](available|applicable|reported|evaluated)"
    r"|\[(not available|not applicable|not reported|not evaluated|unknown|discrepancy|pending)\]"
)
# These identify no patient, slide or region, but each is a plausible class: `None` beside `Focal`, `-` beside `+`.
_PLACEHOLDERS = ("none", "unknown", "missing", "-", "?", ".")


@dataclass(frozen=True)
class Row:
    line: int
    fields: Mapping[str, str]
    """The value of each requested field. It is empty where the value or the column is missing."""
    cells: dict[str, str]
    """Every cell, by its header in lower case, with missing-value markers left as they are."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    headers: Mapping[str, list[str]]
    """For each requested field that the table has, the headers that match it, in lower case."""


@dataclass(frozen=True)
class _Header:
    line_index: int
    delimiter: str
    names: list[str]
    tiers: dict[str, list[list[int]]]
    """For each field that is present, its column indices, grouped by tier."""


def read_table(
    path: Path, required: Sequence[Sequence[str]], optional: Sequence[str] = (), class_names: Collection[str] = ()
) -> Table:
    """Return the rows below the header, which must have one field of each sequence in `required`.

    A label in `class_names` is literal, even if it is spelled like a missing-value marker.
    """
    lines, encoding = _read_lines(path)
    header = _find_header(lines, required, optional)
    if header is None:
        expected_columns = " and ".join(f"a `{'` or `'.join(fields)}` column" for fields in required)
        raise WsitxError(f"{path} has no header with {expected_columns}. Add one, or rename the columns.")
    if encoding == "cp1252":
        _log.warning(
            f'{path} is not Unicode, and is read as Windows-1252. If names look wrong, save it as "CSV UTF-8".'
        )

    fields = [field for alternatives in required for field in alternatives] + list(optional)
    rows = []
    records = list(_parse_records(path, lines, header))
    for line, cells in records:
        values = {field: _read_field(path, line, cells, header, field, class_names) for field in fields}
        rows.append(Row(line, values, dict(zip(header.names, map(as_typed, cells), strict=True))))
    _warn_about_shadowed_columns(path, header, records)
    if placeholders := {row.fields["label"] for row in rows if row.fields.get("label", "").casefold() in _PLACEHOLDERS}:
        _log.warning(f"In {path}, the label {min(placeholders)!r} is a class. For no label, write NA or nothing.")
    headers = {
        field: [header.names[index] for tier in tiers for index in tier] for field, tiers in header.tiers.items()
    }
    return Table(rows, headers)


def has_fields(path: Path, required: Sequence[Sequence[str]]) -> bool:
    """Return whether the table has a header that satisfies `required`. Raise if the file is not readable text."""
    lines, _ = _read_lines(path)
    return _find_header(lines, required, ()) is not None


def is_missing(text: str, field: str) -> bool:
    """Return whether `text` is empty, or a missing-value marker in a column of `field`."""
    if field == "class":  # a row of a class table declares a class, whatever its name
        return not text
    marker = text.casefold()
    return bool(_MISSING_MARKER.fullmatch(marker)) or (field in _IDENTIFIER_FIELDS and marker in _PLACEHOLDERS)


def escape_label(label: str | None) -> str | None:
    """Return the cell that `read_table` reads as `label`. An apostrophe keeps a class such as NA from being missing."""
    return f"'{label}" if label and is_missing(label, "label") else label


def parse_number(text: str) -> float | None:
    """Return the finite number in `text`, which may have a decimal comma, or None."""
    with suppress(ValueError):
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        if math.isfinite(number):
            return number
    return None


def _read_lines(path: Path) -> tuple[list[str], str]:
    """Return the decoded lines of `path`, and the name of its encoding."""
    try:
        limits.check(path.stat().st_size, limits.TABLE_BYTES, path, "bytes", "Split it.")
        content = path.read_bytes()
    except OSError as error:
        raise WsitxError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # The library's own ranking models prose, and can put Windows-1252 above valid UTF-8 for a table of identifiers.
    matches = charset_normalizer.from_bytes(content, threshold=math.inf, cp_isolation=_ENCODINGS)
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None or "\0" in str(match):
        raise WsitxError(f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".')
    return io.StringIO(str(match), newline=None).readlines(), match.encoding


def _find_header(lines: list[str], required: Sequence[Sequence[str]], optional: Sequence[str]) -> _Header | None:
    """Return the first line with the most fields, as a title line above it may hold one of their names."""
    fields = [field for alternatives in required for field in alternatives] + list(optional)
    candidates = []
    for line_index in range(min(len(lines), _MAX_TITLE_LINES)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[line_index : line_index + 3], delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):  # a line over the field size limit is no header
                names = [cell.strip().lower() for cell in next(reader)]
                tiers = _match_columns(names, fields)
                if all(tiers.keys() & set(alternatives) for alternatives in required):
                    candidates.append(_Header(line_index, delimiter, names, tiers))
    return max(candidates, key=lambda header: len(header.tiers), default=None)


def _match_columns(names: Sequence[str], fields: Sequence[str]) -> dict[str, list[list[int]]]:
    """Return each field's column indices by tier. A column that one field reads is not matched to another."""
    keys = [_normalize_name(name) for name in names]
    matches: dict[str, list[list[int]]] = {}
    used_indices: set[int] = set()
    for field in fields:
        tiers = []
        for synonyms in _SYNONYMS.get(field, field).split():
            synonym_keys = set(map(_normalize_name, synonyms.split("|")))
            if tier := [index for index, key in enumerate(keys) if key in synonym_keys and index not in used_indices]:
                tiers.append(tier)
        if tiers:
            matches[field] = tiers
            used_indices.update(tiers[0])
    return {
        field: [first_tier, *(tier for tier in other_tiers if used_indices.isdisjoint(tier))]
        for field, (first_tier, *other_tiers) in matches.items()
    }


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name))


def _parse_records(path: Path, lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each data row, with one cell for each column of `header`."""
    padding_after_quote = re.compile(rf'(?<=") +(?={re.escape(header.delimiter)}|$)')
    body = [padding_after_quote.sub("", line) for line in lines[header.line_index :]]
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    column_count = len(header.names)
    while (start := reader.line_num) < len(body):
        line = header.line_index + start + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
            # Two stray quotes are valid CSV: they enclose the rows between them in one cell.
            delimiter_counts = [text.count(header.delimiter) for text in body[start : reader.line_num] if text.strip()]
            if len(delimiter_counts) > 1 and set(delimiter_counts) == {column_count - 1}:
                raise csv.Error(f"it encloses the rows up to line {header.line_index + reader.line_num}")
        except csv.Error as error:
            raise WsitxError(
                f"Line {line} of {path} has a malformed quoted cell ({error}). Close or remove the quote."
            ) from error
        if any(cells[column_count:]):
            raise WsitxError(
                f"Line {line} of {path} has {len(cells)} cells, and the header has {column_count}. "
                f"Quote any cell that contains {header.delimiter!r}, or add the missing header."
            )
        cells = (cells + [""] * column_count)[:column_count]
        is_header = [cell.lower() for cell in cells] == header.names  # concatenated tables repeat it
        if any(cells) and not is_header:
            yield line, cells


def _read_field(
    path: Path, line: int, cells: list[str], header: _Header, field: str, class_names: Collection[str]
) -> str:
    """Return the row's value of `field`. Only an identifier that is missing falls back to the next tier."""
    tiers = header.tiers.get(field, [])
    for tier in tiers if field in _IDENTIFIER_FIELDS else tiers[:1]:
        names_by_value = {
            _unescape(cells[index], field): header.names[index]
            for index in tier
            if not is_missing(cells[index], field) or (field == "label" and cells[index] in class_names)
        }
        if len(names_by_value) > 1:
            conflict = " and ".join(f"{value!r} under `{name}`" for value, name in names_by_value.items())
            raise WsitxError(
                f"Line {line} of {path} has two values for `{field}`: {conflict}. "
                f"Give the header `{field}` to the one column that is meant."
            )
        if names_by_value:
            return next(iter(names_by_value))
    return ""


def _unescape(cell: str, field: str) -> str:
    if cell.startswith("'") and cell[1:] and is_missing(cell[1:], field):
        return cell[1:]
    return as_typed(cell)


def _warn_about_shadowed_columns(path: Path, header: _Header, records: Sequence[tuple[int, list[str]]]) -> None:
    for field, (first_tier, *other_tiers) in header.tiers.items():
        used_index = first_tier[0]
        for index in (index for tier in other_tiers for index in tier):
            if any(cells[index] != cells[used_index] for _, cells in records):
                _log.warning(
                    f"In {path}, the {field} is read from `{header.names[used_index]}`, which differs from "
                    f"`{header.names[index]}`. If that is wrong, rename the columns."
                )
