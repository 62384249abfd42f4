"""Information that fastexcel does not expose, extracted from the workbook's XML.

This covers error cells, uncalculated formulas and percent formats.
"""

import posixpath
import re
from collections import defaultdict
from functools import partial, reduce
from xml.etree import ElementTree
from zipfile import ZipFile

from service.errors import ApiWarning
from service.tables.readers.zip_archive import iter_member_chunks

_ERROR_CELL_PATTERN = re.compile(
    rb"""<(?:\w+:)?c\b(?=[^<>]*\st=["']e["'])[^<>]*\sr=["']([A-Z]{1,3})(\d+)["'][^<>]*(?<!/)>"""
    rb"\s*(?:<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?\s*)?<(?:\w+:)?v>([^<]+)"
)
_FORMULA_RESULT_PATTERN = re.compile(rb"(?:</f>|<f\b[^<>]*/>)\s*(?:<v>([^<]*))?")

_STYLES_PATH = "xl/styles.xml"
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
# A percent sign inside a format literal is displayed, but does not multiply the value by 100.
_FORMAT_LITERAL_PATTERN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def read_sheet_xml(archive: ZipFile, sheet_name: str) -> bytes:
    """Return the XML of the sheet `sheet_name`, located through the workbook's relationships."""
    read_part = partial(_read_part, archive)
    sheets = ElementTree.fromstring(read_part("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(read_part("xl/_rels/workbook.xml.rels"))
    target = next(
        relationship.attrib["Target"]
        for relationship in relationships
        if relationship.get("Id") == relationship_id
    )
    return read_part(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))


def find_error_cells(sheet_xml: bytes) -> dict[int, dict[int, str]]:
    """Return the text of each error cell, by 0-based column index and then row index."""
    errors: dict[int, dict[int, str]] = defaultdict(dict)
    # The pattern is slow, and most sheets have no error.
    for letters, row, text in _ERROR_CELL_PATTERN.findall(sheet_xml) if b"v>#" in sheet_xml else ():
        errors[_parse_column_index(letters)][int(row) - 1] = text.decode()
    return errors


def get_formula_warnings(sheet_xml: bytes) -> list[ApiWarning]:
    """Return a warning if the sheet has formulas and every cached result is empty or 0.

    Libraries that write workbooks do not calculate formulas, and store such results.
    """
    results = set(_FORMULA_RESULT_PATTERN.findall(sheet_xml)) if b"<f" in sheet_xml else set()
    if not results or results - {b"", b"0"}:
        return []
    message = (
        "Every formula in the sheet has a cached result of 0 or none, which was read as is. If "
        "they were never calculated, open the workbook in a spreadsheet program and save it."
    )
    return [ApiWarning("formulas_not_calculated", message)]


def find_percent_cells(archive: ZipFile, sheet_xml: bytes) -> dict[int, list[int]]:
    """Return the row numbers (from 1) of percent-formatted numbers, by column index (from 0)."""
    if not (styles := _find_percent_styles(archive)):
        return {}
    pattern = (
        rb"""<(?:\w+:)?c\b(?=[^<>]*\ss=["'](?:%b)["'])(?![^<>]*\st=["'][^n])"""
        rb"""[^<>]*\sr=["']([A-Z]{1,3})(\d+)["'][^<>]*(?<!/)>"""
    ) % "|".join(map(str, styles)).encode()
    rows = defaultdict(list)
    for cell in re.finditer(pattern, sheet_xml):
        rows[cell[1]].append(int(cell[2]))
    return {_parse_column_index(letters): numbers for letters, numbers in rows.items()}


def _find_percent_styles(archive: ZipFile) -> list[int]:
    """Return the indices of the cell styles whose number format is a percentage."""
    if _STYLES_PATH not in archive.namelist():
        return []
    root = ElementTree.fromstring(_read_part(archive, _STYLES_PATH))
    formats = _BUILT_IN_FORMATS | {
        number_format.get("numFmtId", ""): number_format.get("formatCode", "")
        for number_format in root.iterfind("{*}numFmts/{*}numFmt")
    }
    return [
        index
        for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf"))
        if "%" in _FORMAT_LITERAL_PATTERN.sub("", formats.get(style.get("numFmtId", ""), ""))
    ]


def _read_part(archive: ZipFile, path: str) -> bytes:
    """Return the decompressed content of the workbook member `path`."""
    return b"".join(iter_member_chunks(archive, archive.getinfo(path)))


def _parse_column_index(letters: bytes) -> int:
    """Return the index, from 0, of a column such as `AB`."""
    return reduce(lambda number, letter: number * 26 + letter - ord("@"), letters, 0) - 1
