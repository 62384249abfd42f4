"""The part of an upload that runs in a child process.

The child imports this module to unpickle its task, so it must not import the storage layer.
"""

from pathlib import Path

import orjson

from service.tables.options import ReadOptions


def convert_upload(source: Path, destination: Path, options: ReadOptions) -> bytes:
    """Write the table to `destination` and return its profile as JSON. Runs in a subprocess."""
    from service.tables.convert import convert_file

    return orjson.dumps(convert_file(source, destination, options).to_dict())
