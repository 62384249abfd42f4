"""The terms that a list of features produces, with their names and their indices in θ.

θ has these terms, in order:

- the intercept;
- the number features, then date trends, then image pixels;
- the polynomial products of the number features;
- the `:missing` indicators of numbers;
- the levels of categories, then those of weekdays and months;
- the vocabulary words of texts.

The first four groups are the dense terms. The API lists terms in `display_order` instead.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from math import comb
from typing import get_args

import numpy as np

from service.errors import InvalidInputError, format_value
from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.names import NameIndex
from service.preprocessing.feature import Feature, FeatureType, expand_feature

MAX_DEGREE = 20
MAX_PRODUCTS = 20_000
MAX_TERMS = 1_000_000


@dataclass(frozen=True)
class FeatureLayout:
    """A model's features and polynomial `degree`, and the term indices that follow from them.

    `features` are the input columns. `numbers`, `categories` and `texts` are the result of
    `expand_feature`, and correspond to the fields of `FeatureArrays`.
    """

    features: tuple[Feature, ...]
    degree: int = 1

    def validate(self) -> None:
        """Raise InvalidInputError if there are too many terms, or two terms have the same name."""
        self.check_size()
        duplicates = (name for name, count in Counter(self.term_names[1:]).items() if count > 1)
        if (name := next(duplicates, None)) is not None:
            raise InvalidInputError(
                "duplicate_term",
                f"Two terms would be named {format_value(name)}. Exclude or rename one of their "
                "columns.",
            )

    def check_size(self) -> None:
        """Raise InvalidInputError if the layout exceeds `MAX_PRODUCTS` or `MAX_TERMS`."""
        number_count = len(self.get_features("number"))
        if (
            product_count := comb(number_count + self.degree, number_count) - number_count - 1
        ) > MAX_PRODUCTS:
            raise InvalidInputError(
                "too_many_terms",
                f"polynomial_degree {self.degree} with {number_count} number features produces "
                f"{product_count:,} products; the limit is {MAX_PRODUCTS:,}. Lower "
                "polynomial_degree, or use fewer features.",
            )
        if self.term_count > MAX_TERMS:
            raise InvalidInputError(
                "too_many_terms",
                f"The features produce {self.term_count:,} terms; the limit is {MAX_TERMS:,}. "
                "Exclude the categories with the most levels.",
            )

    def replace_features(self, replacements: Iterable[Feature]) -> FeatureLayout:
        """Return a layout in which each of `replacements` replaces the feature of its name."""
        if not (by_name := {feature.name: feature for feature in replacements}):
            return self
        return FeatureLayout(
            tuple(by_name.get(feature.name, feature) for feature in self.features), self.degree
        )

    def get_features(self, feature_type: FeatureType) -> tuple[Feature, ...]:
        """Return the input features of `feature_type`, without those derived from other types."""
        return self._features_by_type.get(feature_type, ())

    @cached_property
    def numbers(self) -> tuple[Feature, ...]:
        """The number features, followed by date trends and image pixels."""
        return tuple(
            expanded for expanded, _ in self._expanded_features if expanded.type == "number"
        )

    @cached_property
    def categories(self) -> tuple[Feature, ...]:
        """The category features, followed by the weekday and month of each date."""
        return tuple(
            expanded for expanded, _ in self._expanded_features if expanded.type == "category"
        )

    @cached_property
    def texts(self) -> tuple[Feature, ...]:
        return self.get_features("text")

    @cached_property
    def source_feature_indices(self) -> IntArray:
        """The index in `features` of each entry of `numbers + categories + texts`."""
        feature_types = ("number", "category", "text")
        names = [
            source_name
            for feature_type in feature_types
            for expanded, source_name in self._expanded_features
            if expanded.type == feature_type
        ]
        return np.array([self.name_index.exact_indices[name] for name in names])

    @cached_property
    def has_only_basic_features(self) -> bool:
        """Whether every feature is a number or a category."""
        return set(self._features_by_type) <= {"number", "category"}

    @cached_property
    def unknown_codes(self) -> IntArray:
        """The `unknown_code` of each of `categories`, with shape (categories, 1)."""
        return np.array([feature.unknown_code for feature in self.categories], np.intp)[:, None]

    @cached_property
    def name_index(self) -> NameIndex:
        return NameIndex(feature.name for feature in self.features)

    @cached_property
    def products(self) -> tuple[tuple[int, ...], ...]:
        """The factors of each polynomial product, as indices into `numbers`."""
        return tuple(
            factors
            for degree in range(2, self.degree + 1)
            for factors in combinations_with_replacement(
                range(len(self.get_features("number"))), degree
            )
        )

    @cached_property
    def missing_indicator_indices(self) -> list[int]:
        """The indices into `numbers` of those that have a `:missing` term."""
        return [index for index, feature in enumerate(self.numbers) if feature.has_missing]

    @cached_property
    def scaled_term_count(self) -> int:
        """The number of standardized terms, which directly follow the intercept."""
        return len(self.numbers) + len(self.products)

    @cached_property
    def dense_term_count(self) -> int:
        """The number of terms before the first level, including the intercept."""
        return 1 + self.scaled_term_count + len(self.missing_indicator_indices)

    @cached_property
    def level_term_ranges(self) -> list[range]:
        """The term indices of each of `categories`: its levels, then its `:missing` term if any."""
        sizes = [len(feature.levels) + feature.has_missing for feature in self.categories]
        return _build_consecutive_ranges(self.dense_term_count, sizes)

    @cached_property
    def missing_terms(self) -> dict[int, str]:
        """A map from the index of each `:missing` term to its input feature's name, in θ order.

        A date has three such terms: for its trend, its weekday and its month.
        """
        number_names = (
            name
            for expanded, name in self._expanded_features
            if expanded.type == "number" and expanded.has_missing
        )
        names_by_term = dict(enumerate(number_names, 1 + self.scaled_term_count))
        categories = (pair for pair in self._expanded_features if pair[0].type == "category")
        for (category, name), terms in zip(categories, self.level_term_ranges, strict=True):
            if category.has_missing:
                names_by_term[terms[-1]] = name
        return names_by_term

    @cached_property
    def word_term_ranges(self) -> list[range]:
        """The term indices of the vocabulary of each of `texts`."""
        start = self.dense_term_count + sum(map(len, self.level_term_ranges))
        return _build_consecutive_ranges(start, [len(feature.levels) for feature in self.texts])

    @cached_property
    def term_count(self) -> int:
        return self.dense_term_count + sum(map(len, self.level_term_ranges + self.word_term_ranges))

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        """The name of each term, in the order of θ."""
        number_names = [feature.name for feature in self.numbers]
        names = ["intercept", *number_names]
        for factors in self.products:
            powers = Counter(number_names[factor] for factor in factors).items()
            names.append(
                "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
            )
        names += [f"{number_names[index]}:missing" for index in self.missing_indicator_indices]
        for feature in self.categories:
            names += [f"{feature.name}={level}" for level in feature.levels]
            if feature.has_missing:
                names.append(f"{feature.name}:missing")
        names += [f"{feature.name}~{word}" for feature in self.texts for word in feature.levels]
        return tuple(names)

    @cached_property
    def display_order(self) -> IntArray:
        """The term indices in API order: the intercept, each feature's terms, then the products."""
        term_groups = [[1 + index] for index in range(len(self.numbers))]
        for term, index in enumerate(self.missing_indicator_indices, 1 + self.scaled_term_count):
            term_groups[index].append(term)
        term_groups += map(list, self.level_term_ranges + self.word_term_ranges)
        feature_terms = [
            term
            for group_index in self.source_feature_indices.argsort(kind="stable")
            for term in term_groups[group_index]
        ]
        return np.array(
            [0, *feature_terms, *range(1 + len(self.numbers), 1 + self.scaled_term_count)]
        )

    def get_non_reference_mask(self) -> BoolArray:
        """Return a mask over the terms that is False for the first level of each category."""
        mask = np.ones(self.term_count, dtype=bool)
        mask[[terms.start for terms in self.level_term_ranges]] = False
        return mask

    def compute_dense_terms(self, numbers: FloatArray, fill_values: FloatArray) -> FloatArray:
        """Return the unscaled dense terms without the intercept, with shape (terms, rows).

        `numbers` has shape (numbers, rows), and its NaNs are imputed with `fill_values`. The result
        may be `numbers` itself.
        """
        is_missing = np.isnan(numbers)
        if np.count_nonzero(is_missing):
            numbers = np.where(is_missing, fill_values[:, None], numbers)
        if self.dense_term_count == 1 + len(numbers):
            return numbers
        terms = np.empty((self.dense_term_count - 1, numbers.shape[1]))
        terms[: len(numbers)] = numbers
        for output_slice, prefix_indices, factor_indices in self._product_steps:
            np.multiply(terms[prefix_indices], numbers[factor_indices], out=terms[output_slice])
        terms[self.scaled_term_count :] = is_missing[self.missing_indicator_indices]
        return terms

    @cached_property
    def _product_steps(self) -> list[tuple[slice, IntArray, IntArray]]:
        """One (output slice, prefix indices, factor indices) tuple for each degree above 1.

        Each product is computed as a term of the previous degree times one more number.
        """
        linear_terms = [(index,) for index in range(len(self.numbers))]
        term_indices = {
            factors: index for index, factors in enumerate([*linear_terms, *self.products])
        }
        steps: list[tuple[slice, IntArray, IntArray]] = []
        for degree in range(2, self.degree + 1):
            if products := [factors for factors in self.products if len(factors) == degree]:
                output_slice = slice(term_indices[products[0]], term_indices[products[-1]] + 1)
                prefix_indices = np.array([term_indices[factors[:-1]] for factors in products])
                steps.append(
                    (output_slice, prefix_indices, np.array([factors[-1] for factors in products]))
                )
        return steps

    @cached_property
    def _features_by_type(self) -> dict[str, tuple[Feature, ...]]:
        feature_types = {feature.type for feature in self.features}
        return {
            feature_type: tuple(
                feature for feature in self.features if feature.type == feature_type
            )
            for feature_type in feature_types
        }

    @cached_property
    def _expanded_features(self) -> list[tuple[Feature, str]]:
        """Each result of `expand_feature`, paired with the name of its input feature."""
        features = (
            feature
            for feature_type in get_args(FeatureType)
            for feature in self.get_features(feature_type)
        )
        return [
            (expanded, feature.name) for feature in features for expanded in expand_feature(feature)
        ]


def _build_consecutive_ranges(start: int, sizes: list[int]) -> list[range]:
    """Return adjacent ranges with the lengths `sizes`, beginning at `start`."""
    return [range(*bounds) for bounds in pairwise(accumulate(sizes, initial=start))]
