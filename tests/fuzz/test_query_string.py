"""Property-based tests of the /predict query string parser."""

import json
from urllib.parse import parse_qsl, quote, quote_plus, urlencode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from service.errors import ServiceError
from service.serving.request import PREDICT_OPTIONS, parse_get_request, parse_post_request
from tests.support.fuzzing import allow_client_error, join_tokens, repeat_tokens

SYNTAX_TOKENS = [*"ab1==&+%;é\0", "&c=", "&d=", "%26", "%3D", "%2B", "%25", "%C3", "%BC", "%C3%BC"]
TOKENS = [
    *SYNTAX_TOKENS,
    *(
        f"&{name}="
        for name in (*PREDICT_OPTIONS, "instances", "x.model", "x.", "x.x.a", "x%2Emodel")
    ),
    *("true", "0", "0.5", "nan", "1e999", "1_0", "error", "average", "%ED%A0%80", "٣"),
]
QUERIES = st.binary(max_size=30) | (join_tokens(TOKENS, 12) | repeat_tokens(TOKENS)).map(str.encode)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(TOKENS),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.just("a"), values),
    max_leaves=4,
)
BODIES = st.fixed_dictionaries(
    {"instances": st.just([[1]]) | JSON_VALUES},
    optional=dict.fromkeys(PREDICT_OPTIONS, JSON_VALUES),
)


@given(prefix=st.sampled_from([b"", b"model=m&"]), query=QUERIES, body=st.none() | BODIES)
def test_any_query_returns_valid_options_or_client_error(prefix, query, body):
    with allow_client_error():
        if body is None:
            request = parse_get_request(prefix + query)
        else:
            request = parse_post_request(prefix + query, json.dumps(body).encode())
        assert isinstance(request.model_reference, str)
        assert isinstance(request.explain, bool)
        assert request.threshold is None or 0 <= request.threshold <= 1


@given(suffix=join_tokens(SYNTAX_TOKENS, 12))
def test_parameters_match_urllib(suffix):
    query = f"model=m&e={suffix}"
    try:
        _, *pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        expected_error = "not valid UTF-8"
    else:
        expected_error = (
            "repeated with different values" if len(dict(pairs)) < len(set(pairs)) else None
        )
    if expected_error:
        with pytest.raises(ServiceError, match=expected_error):
            parse_get_request(query.encode())
    else:
        assert parse_get_request(query.encode()).instances == [dict(pairs)]


def quote_every_byte(text, *_):
    return "".join(f"%{byte:02x}" for byte in text.encode())


@given(
    row=st.dictionaries(
        st.text("ab é&=+%.") | st.sampled_from(PREDICT_OPTIONS), st.text(), max_size=4
    ),
    quote_function=st.sampled_from([quote, quote_plus, quote_every_byte]),
)
@example(row={"model": "T"}, quote_function=quote_every_byte)
def test_encoded_row_round_trips(row, quote_function):
    parameters = {
        f"x.{name}" if name in PREDICT_OPTIONS else name: value for name, value in row.items()
    }
    query = urlencode({"model": "m"} | parameters, quote_via=quote_function)
    request = parse_get_request(query.encode())
    assert (request.model_reference, request.instances) == ("m", [parameters | row])
