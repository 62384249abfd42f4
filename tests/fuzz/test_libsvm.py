"""Fuzz tests of the LIBSVM reader, for uploads and for scoring."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from service.preprocessing.feature import Feature
from tests.support.fuzzing import (
    BATCH_SIZES,
    FILE_SETTINGS,
    allow_client_error,
    convert_upload,
    join_tokens,
    load_model,
    mutate_text,
    read_scoring_inputs,
    repeat_tokens,
    write_upload,
)

MODEL = load_model(*(Feature(f"x{index}", "number") for index in (1, 2, 3))).model
TOKENS = [
    *'  \t\n\n\r::#+-.,e"_q\0\x0c\x1c\x85\xa0\u2028\ufeff',
    *("0", "1", "2", "9" * 18, "٣", "1e999", "1e-999", "nan", "inf", "spam", "qid:", " qid:1"),
    *(" 0:1", " 1:1", " 2:0", " 3:-.5", "\n1"),
]
NUMBERS = st.floats(allow_nan=False, allow_infinity=False).map(repr) | st.sampled_from(
    ["0", "-0", "+1", "1.", ".5", "-.5e1", "1E+2", "007", "1e-999", "9" * 30]
)


@st.composite
def generate_libsvm_text(draw):
    lines = []
    for _ in range(draw(st.integers(1, 6))):
        pairs = draw(st.dictionaries(st.integers(0, 12), NUMBERS, max_size=5))
        fields = [draw(st.sampled_from(["+1", "-1", "0", "2", "1.5"]))]
        fields += draw(st.sampled_from([[], [], ["qid:3"]]))
        fields += [f"{index}:{pairs[index]}" for index in sorted(pairs)]
        lines.append(draw(st.sampled_from([" ", "\t", "  "])).join(fields))
        lines.append(draw(st.sampled_from(["\n", "\r\n", " \n\n", " # 1:2 qid:3\n", "\n#\n"])))
    return "".join(lines)


TEXTS = st.one_of(
    join_tokens(TOKENS),
    repeat_tokens(TOKENS),
    generate_libsvm_text().flatmap(lambda text: mutate_text(text, TOKENS)),
)
FORMATS = st.sampled_from(["libsvm", None])


@FILE_SETTINGS
@given(text=TEXTS, file_format=FORMATS, batch_size=BATCH_SIZES)
def test_convert_returns_table_or_client_error(text, file_format, batch_size):
    with write_upload(text, batch_size) as path, allow_client_error():
        profile, frame = convert_upload(path, format=file_format)
        if profile.read_as["format"] == "libsvm":
            for _, indices, values in frame.rows():
                assert indices == sorted(set(indices))
                assert len(indices) == np.count_nonzero(np.isfinite(values))
                assert max(indices, default=0) < len(profile.columns) - 1


@FILE_SETTINGS
@given(text=TEXTS, file_format=FORMATS, batch_size=BATCH_SIZES)
def test_scoring_reader_returns_rows_or_client_error(text, file_format, batch_size):
    with write_upload(text, batch_size) as path, allow_client_error():
        batches = read_scoring_inputs(path, MODEL, format=file_format)
        assert sum(inputs.row_count for inputs in batches) > 0


@FILE_SETTINGS
@given(text=generate_libsvm_text(), batch_size=BATCH_SIZES)
def test_values_match_scikit_learn(text, batch_size):
    expected, labels = load_svmlight_file(io.BytesIO(text.encode()))
    with write_upload(text, batch_size) as path:
        _, frame = convert_upload(path, format="libsvm")
    expected.eliminate_zeros()
    assert frame.rows() == [
        (label, row.indices.tolist(), row.data.tolist())
        for label, row in zip(labels, expected, strict=True)
    ]
