"""Tests of image decoding and of the reader for image archives."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageOps

from service.errors import ServiceError
from service.tables import limits
from service.tables.images import decode_image, has_image_signature
from tests.support.file_writers import make_image, make_zip, write_to_bytes

GRAY_IMAGE = make_image()
RED_IMAGE = make_image([[[255, 0, 0]]])
GRADIENT = np.arange(16).reshape(4, 4) * 17


def make_palette_image(**options):
    image = Image.fromarray(np.array([[0, 1], [1, 0]], np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 51, 51, 51])
    return write_to_bytes(image.save, format="PNG", **options)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (make_image([[0, 51], [51, 0]]), 0.2),
        (make_image([[0, 1], [1, 0]], dtype=bool), 1),
        (make_image([[0, 13107], [13107, 0]], dtype=np.uint16), 0.2),
        (make_image([[0, 7], [7, 0]], dtype=np.uint16, transparency=7), 1),
        (make_image([[0, 7], [7, 0]], transparency=7), 1),
        (make_image([[[0, 255], [0, 204]], [[0, 204], [0, 255]]]), 0.2),
        (make_image([[[0, 0, 0, 255], [9, 0, 0, 0]], [[0, 0, 0, 0], [0, 0, 0, 255]]]), 1),
        (make_palette_image(), 0.2),
        (make_palette_image(transparency=1), 1),
    ],
    ids=[
        "8",
        "1",
        "16",
        "16 transparent",
        "8 transparent",
        "alpha",
        "rgba",
        "palette",
        "palette transparent",
    ],
)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_every_png_mode_is_scaled_and_composited_on_white(data, expected, channel_count):
    actual = decode_image(data, 2, color=channel_count == 3)
    expected_pixels = np.dstack([[[0.0, expected], [expected, 0.0]]] * channel_count)
    np.testing.assert_allclose(actual, expected_pixels, strict=True)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_downscaled_jpeg_keeps_its_color(mode):
    data = write_to_bytes(
        Image.new("RGB", (900, 500), (255, 0, 51)).convert(mode).save, format="JPEG"
    )
    np.testing.assert_allclose(
        decode_image(data, 3, True), np.tile([1, 0, 0.2], (3, 3, 1)), atol=0.02
    )


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_matches_pillow(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = make_image(GRADIENT, format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_allclose(decode_image(data, 4, False)[..., 0], expected / 255)


def make_png_with_declared_size(size):
    """Return a 2 × 2 PNG whose header declares `size` × `size` pixels."""
    header_chunk = b"IHDR" + struct.pack(">II", size, size) + GRAY_IMAGE[24:29]
    return (
        GRAY_IMAGE[:12]
        + header_chunk
        + struct.pack(">I", zlib.crc32(header_chunk))
        + GRAY_IMAGE[33:]
    )


@pytest.mark.parametrize(
    ("data", "status", "fragment"),
    [
        (make_image(format="GIF"), 422, "neither PNG nor JPEG"),
        (GRAY_IMAGE[:45], 422, "truncated"),
        (make_image(GRADIENT, "JPEG")[:-20], 422, "truncated"),
        (make_png_with_declared_size(20_000), 413, "20,000 × 20,000"),
    ],
    ids=["gif", "png", "jpeg", "huge"],
)
def test_invalid_image_is_rejected_with_cause(data, status, fragment):
    with pytest.raises(ServiceError, match=fragment) as exception_info:
        decode_image(data, 2, False)
    assert exception_info.value.status == status


def test_images_are_detected_by_signature():
    heads = [GRAY_IMAGE, make_image(format="JPEG"), b"PNG,x\n", b""]
    assert list(map(has_image_signature, heads)) == [True, True, False, False]


def test_import_loads_neither_polars_nor_pillow():
    code = "import sys, service.tables.images; print({'polars', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("path_template", ["{}/{}", "pets/{}/{}", "./{}/{}", "pets\\{}\\{}"])
def test_class_directories_become_labels_sorted_by_path(read_table, path_template):
    files = {
        path_template.format("dog", "1.png"): RED_IMAGE,
        path_template.format("chät", "no extension"): GRAY_IMAGE,
    }
    system_files = dict.fromkeys(
        ["__MACOSX/dog/._1.png", "dog/.DS_Store", "dog/Thumbs.db", "e/"], b""
    )
    stored = read_table(make_zip(files | system_files))
    assert stored.values == {"image": [GRAY_IMAGE, RED_IMAGE], "label": ["chät", "dog"]}
    assert stored.types == {"image": "image", "label": "category"}
    assert (stored.profile.read_as["format"], stored.warnings) == ("images", [])


def test_utf8_member_names_are_decoded_without_utf8_flag(read_table):
    content = make_zip({"caf__/1.png": GRAY_IMAGE}).replace(b"caf__", "café".encode())
    assert read_table(content).values["label"] == ["café"]


def test_numbered_directories_give_integer_labels_across_batches(read_table, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 200)
    files = {f"{index // 4}/{index % 4}.png": make_image([[index]]) for index in range(40)}
    stored = read_table(make_zip(files))
    assert stored.frame.schema == {"image": pl.Binary, "label": pl.Int64}
    assert stored.frame.rows() == [(data, int(name[0])) for name, data in files.items()]


@pytest.mark.parametrize(
    ("last_image", "expected"),
    [(RED_IMAGE, True), (make_image(np.dstack([GRADIENT] * 3), "JPEG"), False)],
    ids=["red", "gray"],
)
def test_color_is_detected_from_pixels(read_table, last_image, expected):
    assert (
        read_table(make_zip({"a/1.png": GRAY_IMAGE, "b/1": last_image}))
        .get_column("image")
        .has_color
        is expected
    )


@pytest.mark.parametrize(
    ("names", "labels", "warnings"),
    [
        (["1.png", "2.png"], [None, None], []),
        (["all/a/1.png", "all/z.png"], ["a", None], ["image_without_label"]),
        (["test/a/1.png", "train/b/1.png"], ["a", "b"], ["folders_merged"]),
    ],
)
def test_other_directory_layouts_give_expected_labels_and_warnings(
    read_table, names, labels, warnings
):
    stored = read_table(make_zip(dict.fromkeys(names, GRAY_IMAGE)))
    assert (stored.values["label"], stored.warnings) == (labels, warnings)


def test_non_image_files_are_skipped_and_listed(read_table):
    stored = read_table(
        make_zip({"a/1.png": GRAY_IMAGE, "a/2.gif": make_image(format="GIF"), "notes.txt": "x"})
    )
    assert (stored.profile.row_count, stored.warnings) == (1, ["file_left_out"])
    assert "'a/2.gif', 'notes.txt'" in stored.profile.warnings[0].message


def test_single_image_gives_one_row(read_table):
    stored = read_table(RED_IMAGE)
    assert (stored.values, stored.get_column("image").has_color) == ({"image": [RED_IMAGE]}, True)


@pytest.mark.parametrize(
    ("files", "code", "fragment"),
    [
        ({"a/1.png": GRAY_IMAGE, "b/2.png": GRAY_IMAGE[:45]}, "invalid_image", "'b/2.png'"),
        ({"a/1.png": GRAY_IMAGE, "b/2.JPG": b""}, "invalid_image", "'b/2.JPG'"),
        ({"a/1.png": make_png_with_declared_size(9000)}, "image_too_large", "'a/1.png'"),
        ({"a/1.png": GRAY_IMAGE, "b/small/2.png": GRAY_IMAGE}, "uneven_folders", "'a/1.png'"),
        ({"a.csv": "x\n1\n", "b.csv": "x\n1\n"}, "no_table", "'a.csv', 'b.csv'"),
        ({}, "no_table", "nothing"),
        (
            {"META-INF/manifest.xml": "", "thumb.png": GRAY_IMAGE},
            "unsupported_format",
            "OpenDocument",
        ),
    ],
)
def test_invalid_archive_is_rejected_with_cause(get_read_error, files, code, fragment):
    error = get_read_error(make_zip(files))
    assert (error.code, fragment in error.detail) == (code, True)


def test_bzip2_member_is_rejected(get_read_error):
    assert get_read_error(make_zip({"a/1.png": GRAY_IMAGE}, zipfile.ZIP_BZIP2)).status == 415


def test_zip_with_one_table_is_read_as_that_table(read_table):
    content = make_zip({"data/t.csv": "a,b\n1,2\n", "__MACOSX/data/._t.csv": "x"})
    assert read_table(content).values == {"a": [1], "b": [2]}
