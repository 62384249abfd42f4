"""Text features: tokenization, vocabulary selection and L2-normalized TF-IDF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.sparse import csr_array, vstack

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.names import NULL_TOKENS, UNSPACED_SCRIPT_PATTERN
from service.preprocessing.feature import MAX_VOCABULARY_SIZE, Feature

_WORD_PATTERN = rf"[\w--{UNSPACED_SCRIPT_PATTERN}]{{2,}}"
MAX_WORD_LENGTH = 60
_MAX_NULL_TOKEN_LENGTH = max(map(len, NULL_TOKENS))


@dataclass(frozen=True, eq=False)
class TokenCounts:
    """The document-term count matrix of a text column, independent of any model's vocabulary."""

    tokens: list[str]  # sorted
    counts: csr_array  # (rows, tokens)
    missing_mask: BoolArray

    @staticmethod
    def from_texts(texts: pl.Series | list[str | None]) -> TokenCounts:
        """Tokenize `texts`. None and `NULL_TOKENS` are missing values, and have no tokens."""
        texts = pl.Series(texts, dtype=pl.String).str.strip_chars()
        is_short = (texts.str.len_bytes() <= _MAX_NULL_TOKEN_LENGTH).fill_null(True)
        missing_mask = is_short.to_numpy(writable=True)
        missing_mask[missing_mask] = (
            texts.filter(is_short).str.to_lowercase().is_in(list(NULL_TOKENS)).fill_null(True)
        )
        # Splitting at spaces is cheap, and the slower patterns then run once per distinct chunk.
        chunks, chunk_counts = _count_items(
            texts.scatter(np.flatnonzero(missing_mask), None).str.split(" ")
        )
        tokens, tokens_per_chunk = _count_items(_tokenize(chunks))
        order = tokens.arg_sort().to_numpy()
        return TokenCounts(
            tokens.gather(order).to_list(), chunk_counts @ tokens_per_chunk[:, order], missing_mask
        )

    def take(self, rows: slice | IntArray) -> TokenCounts:
        """Return the rows that the slice or index array `rows` selects."""
        return TokenCounts(self.tokens, self.counts[rows], self.missing_mask[rows])

    @staticmethod
    def concatenate(batches: Sequence[TokenCounts]) -> TokenCounts:
        """Stack the rows of `batches`, keeping only the tokens that occur in them."""
        batch_tokens = [
            [batch.tokens[index] for index in batch.counts.indices.tolist()] for batch in batches
        ]
        token_indices = {
            token: index for index, token in enumerate(sorted(set().union(*batch_tokens)))
        }
        counts = [
            csr_array(
                (
                    batch.counts.data,
                    np.array([token_indices[token] for token in tokens], np.int32),
                    batch.counts.indptr,
                ),
                (len(batch.missing_mask), len(token_indices)),
            )
            for batch, tokens in zip(batches, batch_tokens, strict=True)
        ]
        missing_mask = np.concatenate([batch.missing_mask for batch in batches])
        return TokenCounts(list(token_indices), vstack(counts, format="csr"), missing_mask)


def _count_items(lists: pl.Series) -> tuple[pl.Series, csr_array]:
    """Return the distinct items of `lists`, and their counts as a (lists, items) matrix."""
    categories = pl.Categories.random()
    flattened = (
        lists.to_frame("item")
        .lazy()
        .select(pl.col("item").explode(empty_as_null=False, keep_nulls=False))
    )
    items = flattened.cast(pl.Categorical(categories)).collect(engine="streaming").to_series()
    columns = items.to_physical().to_numpy().astype(np.int32)
    distinct_items = categories.to_series()
    lengths = lists.list.len().fill_null(0).to_numpy()
    row_pointers = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    return distinct_items, csr_array(
        (np.ones(len(columns)), columns, row_pointers), (len(lists), len(distinct_items))
    )


def _tokenize(chunks: pl.Series) -> pl.Series:
    """Return the list of NFKC-normalized, lowercase tokens in each of `chunks`."""
    text = chunks.str.normalize("NFKC").str.to_lowercase()
    tokens = text.str.extract_all(_WORD_PATTERN)
    if not text.str.contains(UNSPACED_SCRIPT_PATTERN).any():
        return tokens
    # Scripts without word separators are tokenized into character unigrams and bigrams.
    bigram_pattern = f"{UNSPACED_SCRIPT_PATTERN}{{2}}"
    shifted_text = text.str.replace_all(
        f"{UNSPACED_SCRIPT_PATTERN}({UNSPACED_SCRIPT_PATTERN}*)", "$1"
    )
    ngrams = [
        text.str.extract_all(UNSPACED_SCRIPT_PATTERN),
        text.str.extract_all(bigram_pattern),
        shifted_text.str.extract_all(bigram_pattern),
    ]
    return tokens.list.concat(ngrams)


@dataclass(frozen=True, eq=False)
class DocumentFrequencies:
    """The weighted document frequency of each word. Partitions are merged with `+`."""

    table: pl.DataFrame  # the columns `word` and `rows`, the total weight of the word's rows
    total_weight: float

    @staticmethod
    def from_token_counts(
        token_counts: TokenCounts, sample_weight: FloatArray
    ) -> DocumentFrequencies:
        """Sum `sample_weight` over the rows that contain each word.

        Words longer than `MAX_WORD_LENGTH` characters are excluded.
        """
        counts, words = token_counts.counts, pl.Series(token_counts.tokens, dtype=pl.String)
        frequencies = np.bincount(
            counts.indices, np.repeat(sample_weight, np.diff(counts.indptr)), len(words)
        )
        table = pl.DataFrame({"word": words, "rows": frequencies.astype(float)})
        is_eligible = (pl.col("rows") > 0) & (pl.col("word").str.len_chars() <= MAX_WORD_LENGTH)
        return DocumentFrequencies(table.filter(is_eligible), float(sample_weight.sum()))

    def __add__(self, other: DocumentFrequencies) -> DocumentFrequencies:
        table = pl.concat([self.table, other.table]).group_by("word").sum()
        return DocumentFrequencies(table, self.total_weight + other.total_weight)

    def fit_vocabulary(self, feature: Feature) -> Feature:
        """Return `feature` with the most frequent words as its levels, and their smoothed IDF."""
        vocabulary = self.table.top_k(
            MAX_VOCABULARY_SIZE, by=["rows", "word"], reverse=[False, True]
        ).sort("word")
        idf = np.log((1 + self.total_weight) / (1 + vocabulary["rows"].to_numpy())) + 1
        return replace(feature, levels=tuple(vocabulary["word"]), idf=tuple(idf.tolist()))


def compute_tf_idf(feature: Feature, token_counts: TokenCounts) -> csr_array:
    """Return the L2-normalized TF-IDF matrix, with shape (rows, vocabulary size).

    Tokens that are not in the vocabulary of `feature` are ignored.
    """
    vocabulary = feature.level_indices
    vocabulary_indices = {
        index: vocabulary[word]
        for index, word in enumerate(token_counts.tokens)
        if word in vocabulary
    }
    columns = np.array(list(vocabulary_indices.values()), dtype=token_counts.counts.indices.dtype)
    counts = (
        token_counts.counts
        if len(vocabulary_indices) == len(token_counts.tokens)
        else token_counts.counts[:, list(vocabulary_indices)]
    )
    columns = columns[counts.indices]
    values = counts.data * feature.idf_array[columns]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.sqrt(np.bincount(rows, np.square(values)))[rows]
    return csr_array((values, columns, counts.indptr), (counts.shape[0], len(feature.levels)))
