"""The reader for a ZIP archive of images with one directory per class, or a single image."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import polars as pl

from service.errors import (
    ApiWarning,
    InvalidInputError,
    ServiceError,
    format_value,
    format_values,
    pluralize,
)
from service.tables import images, limits
from service.tables.options import ReadOptions
from service.tables.raw_table import RawTable
from service.tables.readers.io import read_first_bytes
from service.tables.readers.zip_archive import (
    is_image_member,
    iter_member_chunks,
    list_members,
    open_archive,
)

_SCHEMA = {"0": pl.Binary, "1": pl.String}


def read_images(path: Path, options: ReadOptions) -> RawTable:
    """Read the file at `path`, which is either one image or a ZIP archive of images."""
    return (
        _read_single_image(path)
        if images.has_image_signature(read_first_bytes(path, 16))
        else _read_archive(path)
    )


def _read_single_image(path: Path) -> RawTable:
    """Return a table with one row and only the `image` column."""
    limits.check_image_size(path.stat().st_size)
    data = _check_decodable(path.read_bytes())
    batch = pl.DataFrame({"0": [data]})
    return RawTable(names=("image",), iter_batches=lambda: iter([batch]), has_images=True)


def _read_archive(path: Path) -> RawTable:
    """Return a table with the columns `image` and `label`, sorted by path."""
    with open_archive(path) as archive:
        files = list_members(archive)
        image_files = [file for file in files if is_image_member(archive, *file)]
    names = [name for name, _ in image_files]
    skipped_names = sorted({name for name, _ in files} - set(names))
    if not image_files:
        raise InvalidInputError(
            "no_table",
            f"The ZIP file contains {format_values(skipped_names, max_count=5) or 'nothing'}. It "
            "must contain exactly one table, or PNG and JPEG files with one directory per class.",
        )
    labels = _get_labels(names)

    def iter_batches() -> Iterator[pl.DataFrame]:
        rows, batch_bytes = [], 0
        with open_archive(path) as archive:
            for (name, member), label in zip(image_files, labels, strict=True):
                rows.append((_read_member(archive, name, member), label))
                batch_bytes += member.file_size
                if batch_bytes >= limits.BATCH_BYTES:
                    yield pl.DataFrame(rows, _SCHEMA, orient="row")
                    rows, batch_bytes = [], 0
        if rows:
            yield pl.DataFrame(rows, _SCHEMA, orient="row")

    return RawTable(
        names=("image", "label"),
        iter_batches=iter_batches,
        open_warnings=tuple(_get_archive_warnings(names, labels, skipped_names)),
        has_images=True,
    )


def _get_labels(names: Sequence[str]) -> list[str | None]:
    """Return the label of each image path in `names`: the name of its parent directory.

    An image at the root, or above the deepest directory level, has the label None. Raise
    InvalidInputError if it is ambiguous which level has the classes.
    """
    directories = [name.split("/")[:-1] for name in names]
    deepest = max(directories, key=len)
    for name, directory in zip(names, directories, strict=True):
        # With both `cats/1.png` and `dogs/small/2.png`, either level could be the classes.
        if len(directory) < len(deepest) and directory != deepest[: len(directory)]:
            raise InvalidInputError(
                "uneven_folders",
                f"{format_value(name)} is at a different directory depth from the images in "
                f"{format_value('/'.join(deepest))}. Put every image directly in the directory of "
                "its class.",
            )
    return [
        directory[-1] if directory and len(directory) == len(deepest) else None
        for directory in directories
    ]


def _get_archive_warnings(
    names: Sequence[str], labels: Sequence[str | None], skipped_names: Sequence[str]
) -> Iterator[ApiWarning]:
    """Yield warnings for skipped files, unlabeled images and merged parent directories."""
    if skipped_names:
        yield ApiWarning(
            "file_left_out",
            f"Skipped {pluralize(len(skipped_names), 'file')} in a format other than PNG or JPEG: "
            f"{format_values(skipped_names, max_count=5)}.",
        )
    unlabeled_names = [name for name, label in zip(names, labels, strict=True) if label is None]
    if 0 < len(unlabeled_names) < len(names):
        yield ApiWarning(
            "image_without_label",
            "Images outside the class directories have no label: "
            f"{format_values(unlabeled_names, max_count=5)}.",
        )
    labeled_names = (name for name, label in zip(names, labels, strict=True) if label is not None)
    parents = sorted({"/".join(name.split("/")[:-2]) for name in labeled_names})
    if len(parents) > 1:
        yield ApiWarning(
            "folders_merged",
            f"The images under {format_values(parents, max_count=5)} were merged into one table. "
            "Each is labeled with the name of its innermost directory.",
        )


def _read_member(archive: ZipFile, name: str, member: ZipInfo) -> bytes:
    """Read and validate one image of `archive`. Any error that is raised includes `name`."""
    try:
        limits.check_image_size(member.file_size)
        return _check_decodable(b"".join(iter_member_chunks(archive, member)))
    except ServiceError as error:
        if format_value(name) in error.detail:
            raise
        raise type(error)(error.code, f"{format_value(name)}: {error.detail}") from error


def _check_decodable(data: bytes) -> bytes:
    """Return `data` if it decodes as an image; otherwise raise the error of `decode_image`."""
    images.decode_image(data, 1, color=False)
    return data
