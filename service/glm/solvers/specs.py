"""The capabilities and defaults of each solver. Importing this module does not import numpy."""

from dataclasses import dataclass

# The maximum parameter count for a full Hessian: 32 MB, and about 0.1 s to factorize.
MAX_HESSIAN_SIZE = 2048


@dataclass(frozen=True)
class SolverSpec:
    """The options that a solver supports, and its default iteration limit."""

    default_max_iterations: int
    uses_learning_rate: bool = False
    supports_l1: bool = True
    supports_firth: bool = True
    requires_hessian: bool = False


SOLVER_SPECS = {
    "auto": SolverSpec(2_000),
    "gradient_descent": SolverSpec(10_000, uses_learning_rate=True),
    "sgd": SolverSpec(100, uses_learning_rate=True, supports_l1=False, supports_firth=False),
    "cg": SolverSpec(20_000, supports_l1=False),
    "bfgs": SolverSpec(5_000, supports_l1=False, requires_hessian=True),
    "lbfgs": SolverSpec(10_000),
    "newton": SolverSpec(100, requires_hessian=True),
}
