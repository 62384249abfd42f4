"""Parses a large JSON document in fragments, with bounded memory and short holds of the GIL.

As Python objects, JSON takes up to 60 times its size, and orjson holds the GIL until it has parsed
all of its input. So the document is first indexed: a vectorized scan splits each large array or
object at its commas into fragments of about FRAGMENT_BYTES. The scan only finds boundaries. orjson
parses and validates every byte, one fragment at a time.
"""

import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson

FRAGMENT_BYTES = 2**19
# The nesting limit for arrays and objects larger than a fragment, each of which costs a scan.
MAX_INDEX_DEPTH = 32
# The approximate memory that each occurrence of a character adds to the parsed document.
BYTES_PER_CHARACTER = {",": 40, "[": 80, "{": 160, '"': 25}

_IS_TOKEN = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int32)
_CLOSERS = {b"[": b"]", b"{": b"}"}
# A placeholder member stands for the other side of a comma at which a fragment starts or stops.
_PLACEHOLDER_KEY = secrets.token_hex(16)
_PLACEHOLDERS = {b"[": b"null", b"{": b'"%b":null' % _PLACEHOLDER_KEY.encode()}


@dataclass(frozen=True)
class JsonSource:
    """Random access to the bytes of a JSON document, and the functions that parse them."""

    size_bytes: int
    read: Callable[[int, int], bytes]  # takes a start and a stop offset
    # Converts a syntax error, whose `lineno` and `colno` refer to the whole document.
    convert_error: Callable[[orjson.JSONDecodeError], Exception] = lambda error: error
    loads: Callable[[bytes], Any] = orjson.loads


class _Fragment(NamedTuple):
    """A byte range of the source that is valid JSON between `prefix` and `suffix`."""

    prefix: bytes
    start: int
    stop: int
    suffix: bytes
    # A large container that is the fragment's last value; `suffix` has null in its position.
    child: _Container | None = None


class _Container(NamedTuple):
    """A large array or object, split into fragments. `stop` is the offset after its end."""

    opener: bytes
    fragments: list[_Fragment]
    comma_count: int
    stop: int


@dataclass(frozen=True)
class LazyArray:
    """A large JSON array that is parsed a fragment at a time, each time that it is iterated."""

    _source: JsonSource
    _container: _Container

    def __len__(self) -> int:
        return self._container.comma_count + 1

    def __iter__(self) -> Iterator[Any]:
        return (item for chunk in self.iter_chunks() for item in chunk)

    def iter_chunks(self) -> Iterator[list[Any]]:
        """Yield the items in non-empty lists, one per fragment."""
        chunks = (_load_members(self._source, fragment) for fragment in self._container.fragments)
        return filter(None, chunks)


class JsonIndex:
    """A JSON document and its fragment boundaries, which are found when first needed.

    With `lazy_key`, a large array loads as a LazyArray if it is the document itself, or the value
    of that key in the top-level object.
    """

    def __init__(self, source: JsonSource, lazy_key: str | None = None) -> None:
        self._source, self._lazy_key = source, lazy_key

    def estimate_bytes(self) -> int:
        """Return the memory that the parsed document takes, with one chunk of each LazyArray."""
        if self._lazy_key is None:
            return _estimate_range(self._source, 0, self._source.size_bytes)
        return sum(self._estimate_fragment(fragment) for fragment in self._fragments)

    def load(self) -> Any:
        """Parse and return the document. A LazyArray is validated only when it is iterated."""
        first, *trailing = self._fragments
        document = _parse_fragment(self._source, first)
        if first.child:
            document = _load_container(self._source, first.child, self._lazy_stops)
        for fragment in trailing:
            _parse_fragment(self._source, fragment)
        return document

    @cached_property
    def _fragments(self) -> list[_Fragment]:
        return _index_document(self._source)

    @cached_property
    def _lazy_stops(self) -> set[int]:
        """The stop offsets, which identify containers, of the arrays to load lazily."""
        if self._lazy_key is None or (root := self._fragments[0].child) is None:
            return set()
        containers = [root]
        if root.opener == b"{":
            # A fragment with a child holds only the child's key, and is parsed only if short.
            containers = [
                fragment.child
                for fragment in root.fragments
                if fragment.child
                and fragment.stop - fragment.start <= FRAGMENT_BYTES
                and self._lazy_key in _parse_fragment(self._source, fragment)
            ]
        return {
            container.stop
            for container in containers
            if container.opener == b"[" and container.comma_count
        }

    def _estimate_fragment(self, fragment: _Fragment) -> int:
        """Return the memory that `fragment` and its child container take when parsed."""
        byte_count = _estimate_range(self._source, fragment.start, fragment.stop)
        if child := fragment.child:
            estimates = map(self._estimate_fragment, child.fragments)
            byte_count += max(estimates) if child.stop in self._lazy_stops else sum(estimates)
        return byte_count


def load_in_fragments(content: bytes) -> Any:
    """Return `orjson.loads(content)`, letting other threads run between fragments."""
    return JsonIndex(JsonSource(len(content), lambda start, stop: content[start:stop])).load()


def _index_document(source: JsonSource) -> list[_Fragment]:
    """Return the document's top-level fragments.

    A small document or a scalar is one fragment. A large array or object gives two: the text before
    it, with the container as its `child`, and the text after it.
    """
    head = source.read(0, min(FRAGMENT_BYTES, source.size_bytes))
    start = len(head) - len(head.lstrip())
    if source.size_bytes <= FRAGMENT_BYTES or head[start : start + 1] not in _CLOSERS:
        return [_Fragment(b"", 0, source.size_bytes, b"")]
    root = _index_container(source, start, depth=1)
    return [
        _Fragment(b"", 0, start, b"null", child=root),
        _Fragment(b"null", root.stop, source.size_bytes, b""),
    ]


def _index_container(source: JsonSource, opener_offset: int, depth: int) -> _Container:
    """Split the array or object that starts at `opener_offset` into fragments, recursively."""
    opener = source.read(opener_offset, opener_offset + 1)
    if depth > MAX_INDEX_DEPTH:
        message = f"an array or object this large may be nested {MAX_INDEX_DEPTH} levels deep"
        error = orjson.JSONDecodeError(message, opener.decode(), 0)
        raise _locate_error(source, error, opener_offset)
    prefix, start, fragments, comma_count = opener, opener_offset + 1, [], 0
    while True:
        # A fragment ends at a comma that the next one starts with, so that comma is counted there.
        stop, token, inner_comma_count = _find_boundary(source, start)
        comma_count += inner_comma_count
        if token == b",":
            suffix = b"," + _PLACEHOLDERS[opener] + _CLOSERS[opener]
            fragments.append(_Fragment(prefix, start, stop, suffix))
        elif token in _CLOSERS:
            child, suffix = _index_container(source, stop, depth + 1), b"null" + _CLOSERS[opener]
            fragments.append(_Fragment(prefix, start, stop, suffix, child=child))
            stop = child.stop
        else:
            stop += len(token)
            fragments.append(_Fragment(prefix, start, stop, b""))
            return _Container(opener, fragments, comma_count, stop)
        prefix, start = opener + _PLACEHOLDERS[opener], stop


def _find_boundary(source: JsonSource, start: int) -> tuple[int, bytes, int]:
    """Find the end of the fragment that begins at `start`, which is between two members.

    Return its offset, the character there, and the number of the container's commas before it. The
    character is the container's closing bracket, or else its last comma within a window of
    FRAGMENT_BYTES, or else the opening bracket of a member that exceeds the window. It is empty at
    the end of the source.
    """
    offset, in_string, comma_count = start, False, 0
    while window := source.read(offset, min(offset + FRAGMENT_BYTES, source.size_bytes)):
        window = _mask_escapes(window)
        offsets = np.flatnonzero(np.frombuffer(window.translate(_IS_TOKEN), np.bool_))
        tokens = np.frombuffer(window, np.uint8)[offsets]
        is_quote = tokens == ord('"')
        is_structural = ~(is_quote | (np.logical_xor.accumulate(is_quote) ^ in_string))
        offsets, tokens = offsets[is_structural] + offset, tokens[is_structural]
        depths = np.cumsum(_DEPTH_CHANGE[tokens], dtype=np.int32)
        commas = offsets[(depths == 0) & (tokens == ord(","))]
        candidates = offsets[depths < 0][:1], commas[commas > start][-1:], offsets[depths > 0][:1]
        if boundaries := np.concatenate(candidates).tolist():
            stop = boundaries[0]
            return stop, source.read(stop, stop + 1), comma_count + int((commas < stop).sum())
        offset, comma_count = offset + len(window), comma_count + len(commas)
        in_string ^= bool(is_quote.sum() % 2)
    return source.size_bytes, b"", comma_count


def _mask_escapes(window: bytes) -> bytes:
    """Replace each escaped quote or backslash with `__`, so that it is not read as syntax.

    A trailing unpaired backslash is removed, so that the next window starts with it.
    """
    if b"\\" not in window:
        return window
    return window.replace(b"\\\\", b"__").replace(b'\\"', b"__").removesuffix(b"\\") or window


def _estimate_range(source: JsonSource, start: int, stop: int) -> int:
    """Estimate the memory of the parsed bytes from `start` to `stop` by counting characters."""
    estimated_bytes = stop - start
    for window in _iter_windows(source, start, stop):
        characters = np.frombuffer(window, np.uint8)
        for character, byte_count in BYTES_PER_CHARACTER.items():
            estimated_bytes += byte_count * int(np.count_nonzero(characters == ord(character)))
    return estimated_bytes


def _iter_windows(source: JsonSource, start: int, stop: int) -> Iterator[bytes]:
    """Yield the bytes from `start` to `stop` in windows of FRAGMENT_BYTES."""
    offsets = range(start, stop, FRAGMENT_BYTES)
    return (source.read(offset, min(offset + FRAGMENT_BYTES, stop)) for offset in offsets)


def _load_container(source: JsonSource, container: _Container, lazy_stops: Collection[int]) -> Any:
    """Parse `container`, or return a LazyArray if its stop offset is in `lazy_stops`."""
    if container.stop in lazy_stops:
        return LazyArray(source, container)
    parts = (_load_members(source, fragment, lazy_stops) for fragment in container.fragments)
    members = next(parts)
    extend = members.extend if container.opener == b"[" else members.update
    for part in parts:
        extend(part)
    return members


def _load_members(source: JsonSource, fragment: _Fragment, lazy_stops: Collection[int] = ()) -> Any:
    """Parse `fragment` to a list or dict, with its child loaded and `_PLACEHOLDERS` removed."""
    members = _parse_fragment(source, fragment)
    if isinstance(members, dict):
        members.pop(_PLACEHOLDER_KEY, None)
    else:
        start = 0 if fragment.prefix == b"[" else 1
        members = members[start : -1 if fragment.suffix.startswith(b",") else None]
    if fragment.child:
        last = next(reversed(members)) if isinstance(members, dict) else -1
        members[last] = _load_container(source, fragment.child, lazy_stops)
    return members


def _parse_fragment(source: JsonSource, fragment: _Fragment) -> Any:
    """Parse `fragment`, reporting a syntax error at its position in the whole document."""
    text = fragment.prefix + source.read(fragment.start, fragment.stop) + fragment.suffix
    try:
        return source.loads(text)
    except orjson.JSONDecodeError as error:
        offset = fragment.start + len(error.doc[: error.pos].encode()) - len(fragment.prefix)
        raise _locate_error(source, error, max(offset, fragment.start)) from None


def _locate_error(source: JsonSource, error: orjson.JSONDecodeError, offset: int) -> Exception:
    """Set the line and column of `error` to those of byte `offset`, and convert it for `source`."""
    error.lineno = error.colno = 1
    for window in _iter_windows(source, 0, min(offset, source.size_bytes)):
        error.lineno += window.count(b"\n")
        _, newline, last_line = window.rpartition(b"\n")
        # Each UTF-8 character has one byte outside the range of continuation bytes.
        character_count = len(last_line.translate(None, bytes(range(0x80, 0xC0))))
        error.colno = character_count + (1 if newline else error.colno)
    return source.convert_error(error)
