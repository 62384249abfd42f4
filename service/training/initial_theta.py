"""The θ that a fit starts from, as the option `initial_theta` specifies it."""

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.scaling import Scaler
from service.model.importing import parse_theta
from service.training.plan import TrainingPlan

# Standard deviation of the initial logits with `initial_theta: random`.
RANDOM_LOGIT_STD = 0.5


# An initial θ that overflows is reported later, as the job error `diverged`.
@np.errstate(all="ignore")
def build_initial_theta(plan: TrainingPlan, scaler: Scaler) -> FloatArray:
    """Return the initial θ for standardized terms, with shape (logit_count, term_count)."""
    shape = (plan.logit_count, plan.layout.term_count)
    if plan.options.initial_theta == "random":
        std = RANDOM_LOGIT_STD / np.sqrt(plan.layout.term_count)
        return np.random.default_rng(plan.options.seed).normal(0, std, shape)
    provided_theta = parse_initial_theta(plan)
    return np.zeros(shape) if provided_theta is None else scaler.standardize_theta(provided_theta)


def parse_initial_theta(plan: TrainingPlan) -> FloatArray | None:
    """Return the `initial_theta` option as a (logit_count, term_count) array in column units.

    Return None for `zeros` and `random`. A single list is used for every class. Raise
    InvalidInputError if the lists do not match the model's terms.
    """
    if isinstance(initial_theta := plan.options.initial_theta, str):
        return None
    layout = plan.layout
    order = layout.display_order
    if not plan.options.is_penalized:
        order = order[layout.get_non_reference_mask()[order]]
    list_count = plan.logit_count if isinstance(initial_theta[0], list) else 1
    theta = np.zeros((plan.logit_count, layout.term_count))
    theta[:, order] = parse_theta(
        "initial_theta", initial_theta, list_count, [layout.term_names[index] for index in order]
    )
    return theta
