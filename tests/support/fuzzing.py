"""Strategies and assertions that the fuzz targets share."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import note, settings
from hypothesis import strategies as st

from service.errors import ServiceError
from service.model.model import Model
from service.model.scorer import Scorer
from service.preprocessing.encoding import Encoding
from service.preprocessing.from_records import RecordReader
from service.preprocessing.layout import FeatureLayout
from service.serving.batch.sources import FileBatchReader
from service.serving.model_cache import LoadedModel
from service.tables import limits
from service.tables.convert import convert_file
from service.tables.options import ReadOptions

# An example that reads a file is slow, so such a test runs a quarter of the profile's count.
FILE_SETTINGS = settings(max_examples=settings().max_examples // 4)
# A table of a few rows spans several batches with the small sizes.
BATCH_SIZES = st.sampled_from([limits.BATCH_CHARACTERS, 16, 60])


def join_tokens(tokens, max_size=40):
    return st.lists(st.sampled_from(tokens), max_size=max_size).map("".join)


@st.composite
def repeat_tokens(draw, tokens):
    """Draw a text with a long repetition, which exposes superlinear time and memory."""
    prefix, repeated, suffix = (draw(join_tokens(tokens, size)) for size in (8, 4, 8))
    return prefix + repeated * draw(st.sampled_from([3, 50, 1000])) + suffix


@st.composite
def mutate_text(draw, text, tokens):
    """Draw `text` with up to three short slices replaced by tokens."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 3))
        text = text[:start] + draw(join_tokens(tokens, 2)) + text[end:]
    return text


@contextmanager
def allow_client_error():
    """Suppress a ServiceError with a 4xx status and a detail that can be sent as UTF-8."""
    try:
        yield
    except ServiceError as error:
        if not (400 <= error.status < 500 and error.detail.encode()):
            raise


@contextmanager
def write_upload(text, batch_size):
    """Yield the path of a file that holds `text`, with `batch_size` characters per batch."""
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BATCH_CHARACTERS", batch_size)
        note(f"upload={text!r}, {batch_size=}")
        path = Path(directory, "upload")
        path.write_bytes(text.encode())
        yield path


def convert_upload(path, **options):
    """Return the profile and the stored frame of the file at `path`."""
    destination = path.with_name("table.parquet")
    profile = convert_file(path, destination, ReadOptions(**options))
    frame = pl.read_parquet(destination.read_bytes())
    assert frame.height == profile.row_count
    return profile, frame


def read_scoring_inputs(path, model, **options):
    rows = FileBatchReader(model, path, ReadOptions(**options), keep=())
    return [batch.inputs for batch in rows.iter_batches(explain=False)]


def load_model(*features):
    """Return a binary model of `features`, loaded for serving, with distinct coefficients."""
    layout = FeatureLayout(features)
    theta = np.linspace(-1, 1.5, layout.term_count)[None]
    used = np.ones(layout.term_count, bool)
    model = Model(Encoding.identity(layout), theta, used, "binary", ("no", "yes"), "y", "mean")
    return LoadedModel("model", 1, model, RecordReader(layout), Scorer(model))
