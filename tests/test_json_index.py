"""The indexed parser must agree with orjson, whatever the fragment size."""

import json
import sys
from contextlib import contextmanager

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service import json_index
from service.json_index import JsonIndex, JsonSource, LazyArray

TEXTS = st.text('ab"\\[]{},: é\n', max_size=12)
VALUES = st.recursive(
    st.none() | st.integers(-999, 999) | TEXTS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=25,
)
DOCUMENTS = st.builds(
    json.dumps, VALUES, indent=st.sampled_from([None, 1, 9]), ensure_ascii=st.booleans()
)
FRAGMENT_SIZES = st.integers(2, 40)


@contextmanager
def open_index(content, fragment_bytes, lazy_key=None):
    source = JsonSource(len(content), lambda start, stop: content[start:stop])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_index, "FRAGMENT_BYTES", fragment_bytes)
        yield JsonIndex(source, lazy_key)


def load_document(*arguments):
    with open_index(*arguments) as index:
        return index.load()


@settings(max_examples=200)
@given(DOCUMENTS, FRAGMENT_SIZES)
def test_valid_document_loads_the_same_values_in_order(document, fragment_bytes):
    loaded = load_document(document.encode(), fragment_bytes)
    assert orjson.dumps(loaded) == orjson.dumps(orjson.loads(document))


@settings(max_examples=300)
@given(DOCUMENTS, FRAGMENT_SIZES, st.data())
def test_mutated_document_is_rejected_exactly_when_orjson_rejects_it(
    document, fragment_bytes, data
):
    start = data.draw(st.integers(0, len(document)))
    stop = start + data.draw(st.integers(0, 3))
    content = (document[:start] + data.draw(TEXTS)[:2] + document[stop:]).encode()
    try:
        expected = orjson.loads(content)
    except orjson.JSONDecodeError:
        with pytest.raises(orjson.JSONDecodeError):
            load_document(content, fragment_bytes)
    else:
        assert load_document(content, fragment_bytes) == expected


@pytest.mark.parametrize(
    "content", [b"[   ,[1,2,3,4]]", b"[[1,2,3,4],]", b"[1,2,3,4}", b"[1,2,3]1"]
)
def test_misplaced_separator_at_a_boundary_is_rejected(content):
    for fragment_bytes in range(2, len(content)):
        with pytest.raises(orjson.JSONDecodeError):
            load_document(content, fragment_bytes)


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=5), st.integers(10, 40), st.booleans())
def test_lazy_array_has_the_same_length_and_items(items, fragment_bytes, is_root):
    items = items * 25
    content = orjson.dumps(items if is_root else {"other": [0] * 30, "rows": items, "last": 1})
    document = load_document(content, fragment_bytes, "rows")
    array = document if is_root else document.pop("rows")
    assert isinstance(array, LazyArray)
    assert (len(array), list(array)) == (len(items), items)
    assert is_root or document == {"other": [0] * 30, "last": 1}


def test_syntax_error_has_its_position_in_the_whole_document():
    content = ("[\n" + '"é", 1,\n' * 50 + '"éé", 2, oops, 3]').encode()
    with pytest.raises(orjson.JSONDecodeError) as exc_info:
        load_document(content, 16)
    assert (exc_info.value.lineno, exc_info.value.colno) == (52, 10)


def test_estimate_counts_one_chunk_of_a_lazy_array():
    content = orjson.dumps([{}] * 10_000)
    with open_index(content, 300) as eager_index, open_index(content, 300, "rows") as lazy_index:
        assert (
            20 * lazy_index.estimate_bytes()
            < 10_000 * sys.getsizeof({})
            < eager_index.estimate_bytes()
        )


def test_deep_nesting_of_large_containers_is_rejected():
    with pytest.raises(orjson.JSONDecodeError, match="nested 32 levels"):
        load_document(b"[" * 5000 + b"]" * 5000, 100)
