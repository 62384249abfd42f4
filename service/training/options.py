"""The options of a training job, and their defaults."""

from dataclasses import dataclass, field
from typing import Any, Literal

from service.model.model import ThetaLists
from service.names import Scalar
from service.registry.promotion import JobPromotionPolicy

DEFAULT_LAMBDA = 1.0
AUTO_LAMBDA_COUNT = 20
DEFAULT_VALIDATION_FRACTION = 0.2

Engine = Literal["local", "streamed", "dask"]
WeightType = Literal["frequency", "sampling"]
type LambdaOption = float | list[float] | Literal["auto"]
type ClassWeight = Literal["balanced"] | dict[str, float] | None


@dataclass(frozen=True)
class TrainingOptions:
    """The fields of a job body.

    `build_training_plan` fills in those whose default depends on the dataset or the solver, such
    as `features` and `max_iterations`. Others, such as `learning_rate`, can stay None in a plan.
    """

    dataset: str
    target: str
    model: str | None = None
    features: list[str] | None = None
    exclude: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    positive: Scalar | None = None
    solver: str = "auto"
    learning_rate: float | list[float] | None = None
    max_iterations: int | None = None
    tolerance: float = 1e-8
    initial_theta: Literal["zeros", "random"] | ThetaLists = "zeros"
    lambda_: LambdaOption | None = None
    l1_ratio: float = 0.0
    standardize: bool = True
    polynomial_degree: int = 1
    image_size: int = 16
    image_colour: bool | None = None
    multiclass: Literal["one_vs_all", "softmax"] = "one_vs_all"
    missing: Literal["impute", "drop", "error"] = "impute"
    weight: str | None = None
    weight_type: WeightType | None = None
    class_weight: ClassWeight = None
    firth: bool = False
    threshold: float | Literal["best_f1"] = 0.5
    validation: dict[str, Any] | None = field(
        default_factory=lambda: {"fraction": DEFAULT_VALIDATION_FRACTION}
    )
    select_by: Literal["cost", "accuracy", "auc"] = "cost"
    promote: JobPromotionPolicy = "auto"
    seed: int = 0
    engine: Engine = "local"

    @property
    def lambdas(self) -> list[float]:
        """The λ values to fit. Empty for `auto`, whose values depend on the data."""
        if self.lambda_ is None:
            return [0.0 if self.firth else DEFAULT_LAMBDA]
        if self.lambda_ == "auto":
            return []
        return self.lambda_ if isinstance(self.lambda_, list) else [self.lambda_]

    @property
    def learning_rates(self) -> list[float | None]:
        """The learning rates to fit. None selects the solver's default."""
        return (
            [*self.learning_rate] if isinstance(self.learning_rate, list) else [self.learning_rate]
        )

    @property
    def candidate_count(self) -> int:
        """The number of combinations of λ and learning rate."""
        return (len(self.lambdas) or AUTO_LAMBDA_COUNT) * len(self.learning_rates)

    @property
    def split_count(self) -> int:
        """The number of validation splits: the fold count, 1 for a holdout, or 0."""
        return int(self.validation.get("folds", 1)) if self.validation else 0

    @property
    def is_penalized(self) -> bool:
        return self.lambda_ == "auto" or any(self.lambdas)

    @property
    def is_search(self) -> bool:
        """Whether λ or the learning rate is selected by a hyperparameter search."""
        return isinstance(self.lambda_, list | str) or isinstance(self.learning_rate, list)

    @property
    def selects_on_held_out_rows(self) -> bool:
        """Whether validation rows select a hyperparameter or the threshold."""
        return self.is_search or self.threshold == "best_f1"

    def to_dict(self) -> dict[str, Any]:
        """Return the options as a job body."""
        return {
            "dataset": self.dataset,
            "target": self.target,
            "model": self.model,
            "features": self.features,
            "exclude": self.exclude,
            "types": self.types,
            "positive": self.positive,
            "solver": self.solver,
            "learning_rate": self.learning_rate,
            "max_iterations": self.max_iterations,
            "tolerance": self.tolerance,
            "initial_theta": self.initial_theta,
            "lambda": self.lambda_,
            "l1_ratio": self.l1_ratio,
            "standardize": self.standardize,
            "polynomial_degree": self.polynomial_degree,
            "image_size": self.image_size,
            "image_colour": self.image_colour,
            "multiclass": self.multiclass,
            "missing": self.missing,
            "weight": self.weight,
            "weight_type": self.weight_type,
            "class_weight": self.class_weight,
            "firth": self.firth,
            "threshold": self.threshold,
            "validation": self.validation,
            "select_by": self.select_by,
            "promote": self.promote,
            "seed": self.seed,
            "engine": self.engine,
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> TrainingOptions:
        """Parse a job body. An absent option takes its default."""
        values = TrainingOptions(document["dataset"], document["target"]).to_dict() | document
        return TrainingOptions(
            dataset=values["dataset"],
            target=values["target"],
            model=values["model"],
            features=values["features"],
            exclude=values["exclude"],
            types=values["types"],
            positive=values["positive"],
            solver=values["solver"],
            learning_rate=values["learning_rate"],
            max_iterations=values["max_iterations"],
            tolerance=values["tolerance"],
            initial_theta=values["initial_theta"],
            lambda_=values["lambda"],
            l1_ratio=values["l1_ratio"],
            standardize=values["standardize"],
            polynomial_degree=values["polynomial_degree"],
            image_size=values["image_size"],
            image_colour=values["image_colour"],
            multiclass=values["multiclass"],
            missing=values["missing"],
            weight=values["weight"],
            weight_type=values["weight_type"],
            class_weight=values["class_weight"],
            firth=values["firth"],
            threshold=values["threshold"],
            validation=values["validation"],
            select_by=values["select_by"],
            promote=values["promote"],
            seed=values["seed"],
            engine=values["engine"],
        )
