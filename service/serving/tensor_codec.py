"""Encoding and decoding of Open Inference Protocol tensors.

Values are sent as JSON, or in Triton's binary format, which is little-endian and row-major.
MLServer's `content_type` parameter selects an additional codec for a request or a tensor.
"""

import math
import struct
from base64 import b64decode
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from service.errors import BadRequestError, format_value, format_values

# The numpy dtype of each datatype. In binary form, each BYTES element has a length prefix.
TENSOR_DATATYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BYTES": "O",
}
_LENGTH_PREFIX = struct.Struct("<I")

NUMPY_CONTENT_TYPE, PANDAS_CONTENT_TYPE, STRING_CONTENT_TYPE = "np", "pd", "str"
REQUEST_CONTENT_TYPES = (NUMPY_CONTENT_TYPE, PANDAS_CONTENT_TYPE, STRING_CONTENT_TYPE)
INPUT_CONTENT_TYPES = (NUMPY_CONTENT_TYPE, STRING_CONTENT_TYPE, "base64", "datetime", "pd_json")
OUTPUT_CONTENT_TYPES = {
    "predict": (NUMPY_CONTENT_TYPE, STRING_CONTENT_TYPE),
    "predict_proba": (NUMPY_CONTENT_TYPE,),
}


type TensorValues = list[Any] | NDArray[Any]


class Tensor(NamedTuple):
    """An input tensor of at most two dimensions."""

    name: str
    shape: list[int]
    values: TensorValues  # flattened in row-major order


def parse_tensor(document: Any, binary_data: memoryview) -> tuple[Tensor, memoryview]:
    """Parse one entry of a request's `inputs`.

    `binary_data` holds the unread bytes after the JSON. Return the tensor and the remaining bytes.
    """
    if not isinstance(document, dict) or not isinstance(name := document.get("name"), str):
        raise create_request_error(
            "Each input must be an object with a name, a shape, a datatype and data."
        )
    shape, datatype = document.get("shape"), document.get("datatype")
    if not isinstance(shape, list) or len(shape) > 2 or not all(map(_is_non_negative_int, shape)):
        raise create_request_error(
            f"The shape of {format_value(name)} must be [rows] or [rows, columns]."
        )
    if not isinstance(datatype, str) or datatype not in TENSOR_DATATYPES:
        raise create_request_error(
            f"The datatype of {format_value(name)} "
            f"must be one of {format_values(TENSOR_DATATYPES)}."
        )
    values: TensorValues
    if (size_bytes := get_parameters(document).get("binary_data_size")) is None:
        values = _flatten_data(name, shape, document.get("data"))
    elif _is_non_negative_int(size_bytes) and size_bytes <= len(binary_data):
        values = _unpack_values(name, datatype, binary_data[:size_bytes])
        binary_data = binary_data[size_bytes:]
    else:
        raise create_request_error(
            f"The binary_data_size of {format_value(name)} is {format_value(size_bytes)}, "
            f"and {len(binary_data):,} bytes remain after the JSON, whose length is set by "
            "Inference-Header-Content-Length."
        )
    if len(values) != math.prod(shape):
        raise create_request_error(
            f"{format_value(name)} has {len(values):,} values, which does not match "
            f"its shape {shape}."
        )
    return Tensor(name, shape, values), binary_data


def serialize_tensor(
    name: str, datatype: str, values: NDArray[Any], binary_chunks: list[bytes] | None
) -> dict[str, Any]:
    """Return one entry of a response's `outputs`.

    If `binary_chunks` is None, the entry holds `values` as `data`. Otherwise their binary encoding
    is appended to that list.
    """
    document: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
    flat_values = values.ravel()
    if binary_chunks is None:
        document["data"] = flat_values.tolist() if datatype == "BYTES" else flat_values
    else:
        binary_chunks.append(
            _pack_strings(flat_values) if datatype == "BYTES" else flat_values.tobytes()
        )
        document["parameters"] = {"binary_data_size": len(binary_chunks[-1])}
    return document


def get_parameters(document: dict[str, Any]) -> dict[str, Any]:
    """Return the `parameters` object of a request or tensor, which is empty if absent.

    Raise BadRequestError if it is not an object.
    """
    if not isinstance(parameters := document.get("parameters") or {}, dict):
        raise create_request_error("parameters must be an object.")
    return parameters


def create_request_error(detail: str) -> BadRequestError:
    """Return the 400 error for a request that violates the protocol."""
    return BadRequestError("invalid_request", detail)


def get_content_type(
    parameters: dict[str, Any], supported: Collection[str], tensor_name: str | None = None
) -> str | None:
    """Return the `content_type` in `parameters`, or None. Raise an error if not `supported`.

    The error names the tensor `tensor_name`, or the request if that is None.
    """
    content_type: str | None = parameters.get("content_type")
    if content_type is None or content_type in supported:
        return content_type
    owner = "the request" if tensor_name is None else format_value(tensor_name)
    raise create_request_error(
        f"The content_type of {owner} is {format_value(content_type)}, "
        f"but must be one of {format_values(supported)}."
    )


def decode_tensor(tensor: Tensor, datatype: str, parameters: dict[str, Any]) -> Tensor:
    """Return `tensor` with its elements decoded by the content type in its `parameters`."""
    content_type = get_content_type(parameters, INPUT_CONTENT_TYPES, tensor.name)
    if content_type is None or content_type == NUMPY_CONTENT_TYPE:
        return tensor
    if datatype != "BYTES":
        raise create_request_error(
            f"{format_value(tensor.name)} has the content_type {format_value(content_type)}, "
            f"so its datatype must be BYTES, not {datatype}."
        )
    # Strings and ISO 8601 dates need no decoding: the feature's type parses them.
    if (decode_element := _DECODERS.get(content_type)) is None:
        return tensor
    decoded: list[Any] = []
    try:
        for element in tensor.values:
            # An empty element is a missing value, like null.
            decoded.append(decode_element(b"" if element is None else _encode_element(element)))
    except TypeError, ValueError:
        raise create_request_error(
            f"Element {len(decoded) + 1} of {format_value(tensor.name)} "
            f"is {format_value(element)}, "
            f"which is not a valid scalar for the content_type {format_value(content_type)}."
        ) from None
    return tensor._replace(values=decoded)


def _is_non_negative_int(value: object) -> bool:
    """Return whether `value` is an integer of at least 0. A boolean is not."""
    return type(value) is int and value >= 0


def _flatten_data(name: str, shape: list[int], data: Any) -> list[Any]:
    """Return a tensor's JSON `data`, which may be flat or nested by row, as a flat list."""
    if not isinstance(data, list):
        raise create_request_error(f"The data of {format_value(name)} must be a list.")
    if not data or not isinstance(data[0], list):
        return data
    if set(map(type, data)) != {list} or set(map(len, data)) != {math.prod(shape[1:])}:
        raise create_request_error(
            f"The rows of {format_value(name)} must be lists that match its shape {shape}."
        )
    return list(chain.from_iterable(data))


def _unpack_values(name: str, datatype: str, buffer: memoryview) -> TensorValues:
    """Decode a tensor's binary data. Numeric values are not copied."""
    try:
        return (
            _unpack_strings(buffer)
            if datatype == "BYTES"
            else np.frombuffer(buffer, TENSOR_DATATYPES[datatype])
        )
    except ValueError, struct.error:
        raise create_request_error(
            f"The binary data of {format_value(name)} ends in the middle of a value."
        ) from None


def _unpack_strings(buffer: memoryview) -> list[bytes]:
    """Split `buffer` at its length prefixes. Raise ValueError or struct.error if truncated."""
    strings, end = [], 0
    while end < len(buffer):
        start = end + _LENGTH_PREFIX.size
        end = start + _LENGTH_PREFIX.unpack_from(buffer, end)[0]
        strings.append(bytes(buffer[start:end]))
    if end > len(buffer):
        raise ValueError
    return strings


def _pack_strings(texts: Sequence[str] | NDArray[Any]) -> bytes:
    """Encode `texts` as length-prefixed UTF-8."""
    return b"".join(
        _LENGTH_PREFIX.pack(len(encoded)) + encoded for encoded in map(str.encode, texts)
    )


def _decode_base64(element: bytes) -> bytes:
    """Decode base64, ignoring whitespace. Raise ValueError for any other invalid character."""
    # MIME encoders wrap lines.
    return b64decode(b"".join(element.split()), validate=True)


def _decode_json_scalar(element: bytes) -> Any:
    """Parse one JSON scalar, or return None if `element` is empty. Raise ValueError otherwise."""
    # Rejected before parsing, since a nested document takes many times its size in memory.
    if element.lstrip().startswith((b"[", b"{")):
        raise ValueError
    return orjson.loads(element) if element else None


def _encode_element(element: Any) -> bytes:
    """Return a BYTES element as bytes. Raise TypeError if it is neither bytes nor a string."""
    return element if isinstance(element, bytes) else str.encode(element)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "base64": _decode_base64,
    "pd_json": _decode_json_scalar,
}
