"""Builders of files in the binary formats, returned as bytes."""

import io
import zipfile

import numpy as np
import xlsxwriter
from PIL import Image


def write_to_bytes(write, **options):
    """Return the bytes that `write`, such as `frame.write_ipc`, writes to a file object."""
    write(file := io.BytesIO(), **options)
    return file.getvalue()


def make_image(values=((0, 255), (255, 0)), format="PNG", dtype=np.uint8, **options):
    """Return an image file with the pixel `values`."""
    return write_to_bytes(Image.fromarray(np.array(values, dtype)).save, format=format, **options)


def make_zip(files, compression=zipfile.ZIP_DEFLATED):
    """Return a ZIP archive of `files`, which maps member names to their content."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zip_file:
        for name, content in files.items():
            zip_file.writestr(zipfile.ZipInfo(name), content, compression)
    return file.getvalue()


def make_image_zip(images, labels):
    """Return a ZIP archive with each of `images` in the directory of its label."""
    pairs = enumerate(zip(images, labels, strict=True))
    return make_zip({f"{label}/{index}.png": image for index, (image, label) in pairs})


def read_zip_members(content):
    """Return the members of the ZIP archive `content`, by name."""
    with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
        return {name: zip_file.read(name) for name in zip_file.namelist()}


def make_workbook(rows=None, corner=(0, 0), hidden=(), **sheets):
    """Return an xlsx file with one sheet of `rows`, or with the named `sheets`.

    Each table starts at the (row, column) index `corner`. A tuple cell is a formula and its cached
    result.
    """
    options = {"in_memory": True, "default_date_format": "dd/mm/yyyy"}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as excel_workbook:
        for name, table in (sheets or {"Data": rows}).items():
            sheet = excel_workbook.add_worksheet(name)
            sheet.add_write_handler(tuple, _write_formula)
            for row_index, row in enumerate(table):
                sheet.write_row(corner[0] + row_index, corner[1], row)
            sheet.hide() if name in hidden else sheet.activate()
    return file.getvalue()


def _write_formula(sheet, row, column, cell, *_):
    return sheet.write_formula(row, column, cell[0], None, cell[1])
