"""The training pipeline: load the data, select hyperparameters, fit, and build the result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from service.errors import ApiWarning, InvalidInputError, format_values
from service.glm.metrics import MetricsAccumulator, build_metrics_report
from service.model.model import Model
from service.registry.promotion import TrainingResult
from service.registry.records import DataProfile
from service.settings import Settings
from service.training import memory_usage
from service.training.artifacts import (
    add_row_counts,
    build_plot_artifacts,
    estimate_kurtoses,
    select_plot_sample_rows,
)
from service.training.budget import get_job_memory_bytes
from service.training.data import TrainingData
from service.training.diagnostics.convergence import find_fit_failure, get_convergence_warnings
from service.training.diagnostics.model_quality import get_model_quality_warnings
from service.training.engines import PartitionLoader, open_engine
from service.training.fit import (
    FitResult,
    Hyperparameters,
    ModelFitter,
    ProgressTracker,
    build_learning_curves,
)
from service.training.live_evaluation import compare_with_live_version, evaluate_live_version
from service.training.model_selection import cross_validation
from service.training.model_selection.cross_validation import CrossValidator, Trial
from service.training.model_selection.held_out import HeldOutData, prepare_held_out_data
from service.training.plan import ColumnMapping, JobPayload
from service.training.summary_statistics import build_statistics_artifact


class TrainingPipeline:
    """Runs one job without accessing the database.

    Another thread may read `progress` and `stage_seconds` during `run`, or after it fails.
    """

    def __init__(self, payload: JobPayload, settings: Settings) -> None:
        self.progress = ProgressTracker(payload.plan)
        self.stage_seconds = dict.fromkeys(("load", "fit", "validation", "checks"), 0.0)
        self._payload = payload
        self._plan = payload.plan
        self._settings = settings
        self._budget_bytes = get_job_memory_bytes(settings.limits)

    def run(self) -> TrainingResult:
        """Train the model, and return everything that its new version stores.

        Raise InvalidInputError if the final fit diverges or the classes are separated. The engine
        `local` falls back to `streamed` if the data does not fit in memory.
        """
        plan, datasets, engine = self._plan, self._payload.datasets, self._plan.options.engine
        if engine == "local" and not memory_usage.can_fit_in_memory(
            plan, list(datasets.values()), self._budget_bytes
        ):
            engine = "streamed"
        self._plan = replace(plan, options=replace(plan.options, engine=engine))
        with open_engine(
            engine, self._settings, self._budget_bytes * memory_usage.WORKING_MEMORY_FRACTION
        ) as load_partitions:
            validation_data = (
                self._load_data(plan.validation_mapping, load_partitions, "validation")
                if plan.validation_mapping
                else None
            )
            data = self._load_data(plan.training_mapping, load_partitions, "fit")
            with self._time_stage("validation"):
                held_out_data = prepare_held_out_data(self._plan, data, validation_data)
            options = replace(self._plan.options, validation=held_out_data.validation_option)
            self._plan = replace(self._plan, options=options)
            result = self._train_model(data, held_out_data)
        with self._time_stage("checks"):
            return self._add_live_scores(result, held_out_data)

    def _add_live_scores(
        self, result: TrainingResult, held_out_data: HeldOutData
    ) -> TrainingResult:
        """Return `result` with the live version's scores, which decide the promotion.

        `profile.live_evaluation` is set if the live version was trained on another dataset, and
        `comparison` is set for `promote: if_better`.
        """
        plan, payload, live_record = self._plan, self._payload, self._payload.live_record
        dataset = payload.datasets[plan.training_mapping.dataset_id]
        if live_record and result.profile and live_record.options.get("dataset") != dataset.id:
            evaluation = evaluate_live_version(
                result.to_record(), dataset, live_record, payload.live_dataset
            )
            result = replace(result, profile=replace(result.profile, live_evaluation=evaluation))
        if plan.options.promote != "if_better" or not plan.validation_mapping:
            return result
        validation_dataset = payload.datasets[plan.validation_mapping.dataset_id]
        comparison = compare_with_live_version(
            plan, result.model, live_record, validation_dataset, held_out_data.excluded_hashes
        )
        return replace(result, comparison=comparison)

    def _load_data(
        self, mapping: ColumnMapping, load_partitions: PartitionLoader, encoding_stage: str
    ) -> TrainingData:
        """Load the dataset of `mapping`, timing its encoding in `stage_seconds[encoding_stage]`."""
        plan, dataset = self._plan, self._payload.datasets[mapping.dataset_id]
        row_ranges = memory_usage.compute_partition_ranges(
            dataset, plan.layout, len(plan.classes), self._budget_bytes
        )
        data, times = TrainingData.load(plan, dataset, mapping, row_ranges, load_partitions)
        self.stage_seconds["load"] += times.reading_seconds
        self.stage_seconds[encoding_stage] += times.encoding_seconds
        return data

    def _train_model(self, data: TrainingData, held_out_data: HeldOutData) -> TrainingResult:
        """Run any hyperparameter search, fit on all rows, and compute validation metrics."""
        plan, options = self._plan, self._plan.options
        validator = CrossValidator(plan, held_out_data, self.progress)
        trial = search_report = validation_metrics = None
        with self._time_stage("validation"):
            candidates = cross_validation.build_search_grid(plan, data)
            self.progress.set_fit_count(1 + len(candidates) * options.split_count)
            if options.is_search:
                trials = validator.run_trials(candidates)
                trial = cross_validation.select_best_trial(plan, trials)
                search_report = cross_validation.build_search_report(plan, trials, trial)
        fit = self._fit_final_model(data, trial.hyperparameters if trial else candidates[0])
        if options.validation is not None:
            if trial is None:
                with self._time_stage("validation"):
                    trial = validator.validate_fit(fit)
                trials = [trial]
            validation_metrics, threshold = validator.evaluate_selection(
                trial, partial(cross_validation.select_best_trial, plan, trials)
            )
            fit = replace(fit, model=replace(fit.model, threshold=threshold))
        return replace(
            self._build_result(fit, data, trial, validation_metrics, held_out_data),
            search=search_report,
        )

    def _fit_final_model(self, data: TrainingData, hyperparameters: Hyperparameters) -> FitResult:
        """Fit on all rows. Raise InvalidInputError on divergence or separation."""
        with self._time_stage("fit"):
            fit = ModelFitter(self._plan, data).fit(hyperparameters, self.progress.track_final_fit)
            if failure := find_fit_failure(fit, self._plan.options):
                raise InvalidInputError(failure.code, failure.message)
        return fit

    def _build_result(
        self,
        fit: FitResult,
        data: TrainingData,
        trial: Trial | None,
        validation_metrics: MetricsAccumulator | None,
        held_out_data: HeldOutData,
    ) -> TrainingResult:
        """Collect the model, metrics, warnings and artifacts that the new version stores."""
        plan, options, model = self._plan, self._plan.options, fit.model
        (training_metrics,) = data.score_models([model])
        with self._time_stage("checks"):
            kurtoses = estimate_kurtoses(model.encoding, data.sample, data.row_count)
            model = add_row_counts(model, data)
        return TrainingResult(
            model,
            self._get_resolved_options(fit, model),
            row_count=data.row_count,
            converged=fit.converged,
            iteration_count=fit.iteration_count,
            cost=fit.cost,
            metrics={
                "training": _build_metrics(model, training_metrics),
                "validation": _build_metrics(model, validation_metrics),
            },
            warnings=[
                *get_convergence_warnings(fit, options),
                *get_model_quality_warnings(plan, fit, data, training_metrics, validation_metrics),
                *self._get_fit_warnings(model, trial),
                *held_out_data.warnings,
                *plan.warnings,
            ],
            artifacts={
                "history": build_learning_curves(plan, fit.solver_states),
                "statistics": build_statistics_artifact(fit, options, data, training_metrics),
                **build_plot_artifacts(
                    fit,
                    data.take_rows(select_plot_sample_rows(model, data.row_count, options.seed)),
                ),
            },
            requested_options=plan.requested_options,
            profile=DataProfile(
                sample_size=held_out_data.sample_size,
                validation_sample_size=held_out_data.held_out_size,
                log_loss_standard_error=validation_metrics.compute_log_loss_standard_error(
                    held_out_data.held_out_size
                )
                if validation_metrics
                else 0,
                kurtoses=kurtoses,
            ),
        )

    def _get_resolved_options(self, fit: FitResult, model: Model) -> dict[str, Any]:
        """Return the job body that reproduces `fit`, with the selected hyperparameters."""
        options = self._plan.options
        # By default sgd adapts its learning rate, so no fixed value would reproduce the fit.
        learning_rate = (
            fit.hyperparameters.learning_rate
            if options.solver == "sgd"
            else fit.solution.learning_rate
        )
        resolved = replace(
            options,
            lambda_=fit.hyperparameters.lambda_,
            learning_rate=learning_rate,
            threshold=model.threshold,
        )
        return resolved.to_dict()

    def _get_fit_warnings(self, model: Model, trial: Trial | None) -> Iterator[ApiWarning]:
        """Yield warnings about redundant terms and failed validation."""
        if model.redundant_term_names:
            yield ApiWarning(
                "redundant_terms",
                "Dropped terms that are linearly dependent on earlier terms: "
                f"{format_values(model.redundant_term_names)}.",
            )
        if trial and trial.failure_reason:
            options, suffix = self._plan.options, ""
            if options.selects_on_held_out_rows:
                suffix = " Options that are selected on held-out rows were therefore not tuned."
            yield ApiWarning(
                "no_validation",
                f"No validation metrics were computed. {trial.failure_reason}{suffix}",
            )

    @contextmanager
    def _time_stage(self, stage: str) -> Iterator[None]:
        """Add the duration of the `with` block to `stage_seconds[stage]`."""
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self.stage_seconds[stage] += time.perf_counter() - start_time


def _build_metrics(model: Model, accumulator: MetricsAccumulator | None) -> dict[str, Any] | None:
    """Return the metrics report for `accumulator`, or None if it is None."""
    return (
        build_metrics_report(accumulator, model.classes, model.class_keys) if accumulator else None
    )
