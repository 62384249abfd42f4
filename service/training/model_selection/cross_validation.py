"""Cross-validation, and grid search over λ and the learning rate.

A part is a selection part: a subset of the held-out rows, as defined in `held_out.py`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np

from service.errors import InvalidInputError
from service.glm.metrics import SCORERS, MetricsAccumulator, MetricsDetail
from service.glm.ranking import ScoreDistribution
from service.model.model import Model
from service.training.data import TrainingData
from service.training.diagnostics.convergence import find_fit_failure
from service.training.fit import FitResult, Hyperparameters, ModelFitter, ProgressTracker
from service.training.model_selection.held_out import HeldOutData, HeldOutSegment
from service.training.options import AUTO_LAMBDA_COUNT, DEFAULT_LAMBDA
from service.training.plan import TrainingPlan

# Returns the best trial on the held-out rows outside the selection part with this index.
type TrialSelector = Callable[[int], Trial]

# The lower end of `lambda: auto`: absolute for ridge, and relative to λ_max with an L1 penalty.
MIN_RIDGE_LAMBDA = 1e-3
LAMBDA_MIN_RATIO = 1e-4
# Below this `l1_ratio`, λ_max / l1_ratio is far above any useful λ, so the ridge path is used.
MIN_LASSO_PATH_L1_RATIO = 0.01


@dataclass(eq=False)
class Trial:
    """The fits and scores of one candidate on all splits."""

    hyperparameters: Hyperparameters
    models: list[Model] = field(default_factory=list)
    converged: bool = True
    failure_reason: str | None = None  # set if the trial has no score
    # Only in a search: the `select_by` score of each split, and each selection part's metrics.
    fold_scores: list[float | None] = field(default_factory=list)
    part_accumulators: dict[int, MetricsAccumulator] = field(default_factory=dict)

    def merge_accumulators(self, excluded_part: int | None = None) -> MetricsAccumulator | None:
        """Merge the metrics of all parts but `excluded_part`. Return None if failed or empty."""
        if self.failure_reason:
            return None
        return _merge_non_empty(
            accumulator
            for part_index, accumulator in self.part_accumulators.items()
            if part_index != excluded_part
        )


class CrossValidator:
    """Fits candidates on each split's training rows, and scores them on its held-out rows."""

    def __init__(self, plan: TrainingPlan, data: HeldOutData, progress: ProgressTracker) -> None:
        self._plan = plan
        self._held_out = data
        self._progress = progress

    def validate_fit(self, fit: FitResult) -> Trial:
        """Return a trial that refits the hyperparameters of the final `fit` on each split.

        With a validation dataset, the trial uses the model of `fit` without refitting.
        """
        if self._held_out.training_weights == [None]:
            return Trial(fit.hyperparameters, [fit.model], fit.converged)
        return self.run_trials([fit.hyperparameters], fit)[0]

    def run_trials(
        self, candidates: Sequence[Hyperparameters], initial_fit: FitResult | None = None
    ) -> list[Trial]:
        """Fit each candidate on each split, and return one trial per candidate.

        `initial_fit` is a warm start where that is safe. The trials are scored only in a search.
        """
        trials = [
            Trial(candidate, failure_reason=self._held_out.failure_reason)
            for candidate in candidates
        ]
        for split_index in range(len(self._held_out.training_weights)):
            self._fit_split(trials, split_index, initial_fit)
            if self._plan.options.is_search:
                self._score_split(
                    [trial for trial in trials if not trial.failure_reason], split_index
                )
        return trials

    def evaluate_selection(
        self, best_trial: Trial, select_trial: TrialSelector
    ) -> tuple[MetricsAccumulator | None, float]:
        """Return the validation metrics, or None on failure, and the final model's threshold.

        No row is scored with a candidate or threshold that it helped to select: each selection part
        uses the values selected on the other parts. `select_trial(part_index)` returns the best
        trial on those other parts.
        """
        threshold = self._plan.options.threshold
        default_threshold = 0.5 if threshold == "best_f1" else threshold
        if best_trial.failure_reason:
            return None, default_threshold
        segments = self._held_out.segments

        @cache
        def score_segment(trial: Trial, index: int, threshold: float) -> MetricsAccumulator:
            model = replace(trial.models[segments[index].split_index], threshold=threshold)
            return _score_segment([model], segments[index], "all")[0]

        def select_threshold(trial: Trial, excluded_part: int | None) -> float:
            if threshold != "best_f1":
                return default_threshold
            other_parts = _merge_non_empty(
                score_segment(trial, index, default_threshold)
                for index, segment in enumerate(segments)
                if segment.part_index != excluded_part
            )
            return (other_parts and other_parts.find_best_f1_threshold()) or default_threshold

        def evaluate_segment(index: int, trial: Trial, threshold: float) -> MetricsAccumulator:
            accumulator = score_segment(trial, index, threshold)
            if trial is best_trial:
                return accumulator
            # Logits at another λ have a different scale, which would distort the pooled ranking.
            reference_distributions = score_segment(
                best_trial, index, default_threshold
            ).score_distributions
            return replace(
                accumulator,
                score_distributions=[
                    *map(
                        ScoreDistribution.match_quantiles,
                        accumulator.score_distributions,
                        reference_distributions,
                        strict=True,
                    )
                ],
            )

        try:
            trials = {
                part: select_trial(part) for part in {segment.part_index for segment in segments}
            }
            thresholds = {part: select_threshold(trial, part) for part, trial in trials.items()}
            merged = _merge_non_empty(
                evaluate_segment(index, trials[segment.part_index], thresholds[segment.part_index])
                for index, segment in enumerate(segments)
            )
            # A row whose weight is divided is in several segments.
            accumulator = merged and replace(merged, row_count=self._held_out.row_count)
            return accumulator, select_threshold(best_trial, None)
        except InvalidInputError as error:
            _record_scoring_error([best_trial], error)
            return None, default_threshold

    def _fit_split(
        self, trials: list[Trial], split_index: int, previous_fit: FitResult | None
    ) -> None:
        """Fit each trial that has not failed on the training side of one split."""
        options, data = self._plan.options, self._held_out.training_data
        if get_weights := self._held_out.training_weights[split_index]:
            # Copying the training rows is worthwhile only for several candidates.
            data = data.reweight(get_weights, copy=options.is_search)
        fitter = ModelFitter(self._plan, data, is_split=True)
        # In order of decreasing λ, each solution is a good warm start for the next.
        for trial in sorted(trials, key=lambda trial: -trial.hyperparameters.lambda_):
            if trial.failure_reason:
                continue
            previous_fit = fitter.fit(
                trial.hyperparameters, self._progress.track_fit, previous_fit=previous_fit
            )
            trial.converged &= previous_fit.converged
            trial.models.append(previous_fit.model)
            if failure := find_fit_failure(previous_fit, options):
                trial.failure_reason = f"{failure.code}: {failure.message}"

    def _score_split(self, trials: list[Trial], split_index: int) -> None:
        """Score the latest model of each of `trials` on the held-out side of one split."""
        if not trials:
            return
        select_by, models = self._plan.options.select_by, [trial.models[-1] for trial in trials]
        segments = [
            segment for segment in self._held_out.segments if segment.split_index == split_index
        ]
        try:
            segment_accumulators = [
                _score_segment(models, segment, select_by) for segment in segments
            ]
        except InvalidInputError as error:
            _record_scoring_error(trials, error)
            return
        for trial, accumulators in zip(
            trials, zip(*segment_accumulators, strict=True), strict=True
        ):
            trial.fold_scores.append(SCORERS[select_by][0](reduce(add, accumulators)))
            for segment, accumulator in zip(segments, accumulators, strict=True):
                previous = trial.part_accumulators.get(segment.part_index)
                trial.part_accumulators[segment.part_index] = (
                    previous + accumulator if previous else accumulator
                )


def _score_segment(
    models: Sequence[Model], segment: HeldOutSegment, detail: MetricsDetail
) -> list[MetricsAccumulator]:
    """Return the metrics of each of `models` on the rows of `segment`."""
    return segment.data.score_models(models, detail, segment.get_weights)


def _merge_non_empty(accumulators: Iterable[MetricsAccumulator]) -> MetricsAccumulator | None:
    """Merge the `accumulators` that have rows. Return None if there are none."""
    non_empty = [accumulator for accumulator in accumulators if accumulator.row_count]
    return reduce(add, non_empty) if non_empty else None


def _record_scoring_error(trials: Iterable[Trial], error: InvalidInputError) -> None:
    """Mark `trials` as failed because scoring the held-out rows raised `error`."""
    for trial in trials:
        trial.failure_reason = f"Scoring the held-out rows failed: {error.detail}"


def build_search_grid(plan: TrainingPlan, data: TrainingData) -> list[Hyperparameters]:
    """Return the distinct combinations of λ and learning rate."""
    lambdas = plan.options.lambdas or _compute_lambda_path(plan, data)
    candidates = [
        Hyperparameters(lambda_, learning_rate)
        for lambda_ in lambdas
        for learning_rate in plan.options.learning_rates
    ]
    return list(dict.fromkeys(candidates))


def select_best_trial(
    plan: TrainingPlan, trials: Sequence[Trial], excluded_part: int | None = None
) -> Trial:
    """Return the best trial on the held-out rows outside `excluded_part`. Log loss breaks ties."""
    scorer, sign = SCORERS[plan.options.select_by]
    ranks = {}
    for trial in trials:
        merged = trial.merge_accumulators(excluded_part)
        if merged and (score := scorer(merged)) is not None:
            ranks[trial] = (sign * score, merged.compute_log_loss())
    if ranks:
        return min(ranks, key=ranks.__getitem__)
    return min(
        [trial for trial in trials if not trial.failure_reason] or trials, key=_get_fallback_rank
    )


def build_search_report(
    plan: TrainingPlan, trials: Sequence[Trial], best_trial: Trial
) -> dict[str, Any]:
    """Return a version's `search` field, which lists the scores of every trial."""
    select_by, entries = plan.options.select_by, []
    for trial in trials:
        merged = trial.merge_accumulators()
        score = SCORERS[select_by][0](merged) if merged else None
        entries.append(
            {
                "lambda": trial.hyperparameters.lambda_,
                "learning_rate": trial.hyperparameters.learning_rate,
                "score": score,
                "fold_scores": trial.fold_scores if merged else [],
                "converged": trial.converged if merged else None,
                "reason": trial.failure_reason
                or ("The held-out rows have only one class." if score is None else None),
                "chosen": trial is best_trial,
            }
        )
    return {"select_by": select_by, "candidates": entries}


def _get_fallback_rank(trial: Trial) -> tuple[float, float]:
    """Return a sort key for unscored trials: λ nearest the default, then smallest learning rate."""
    lambda_, learning_rate = trial.hyperparameters
    return abs(np.log(lambda_ / DEFAULT_LAMBDA)) if lambda_ else np.inf, learning_rate or 0


def _compute_lambda_path(plan: TrainingPlan, data: TrainingData) -> list[float]:
    """Return the log-spaced values of `lambda: auto`, from strongest to weakest."""
    l1_ratio, largest = plan.options.l1_ratio, max(float(data.class_totals.sum()), DEFAULT_LAMBDA)
    smallest = MIN_RIDGE_LAMBDA
    if (
        l1_ratio >= MIN_LASSO_PATH_L1_RATIO
        and (lambda_max := ModelFitter(plan, data).compute_lambda_max()) > 0
    ):
        largest, smallest = lambda_max / l1_ratio, lambda_max * LAMBDA_MIN_RATIO
    return [
        float(f"{lambda_:.3g}") for lambda_ in np.geomspace(largest, smallest, AUTO_LAMBDA_COUNT)
    ]
