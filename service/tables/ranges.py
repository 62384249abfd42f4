"""Bounds for detecting values far outside a column's range."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

MIN_TAIL_MULTIPLE = 3
# Years and timestamps grow by much more than their spread, but by little relative to their size.
MIN_RELATIVE_MARGIN = 0.02


@np.errstate(all="ignore")
def compute_far_bounds(
    minimums: Floats, maximums: Floats, means: Floats, deviations: Floats
) -> tuple[Floats, Floats]:
    """Return (lower, upper) bounds beyond which a value is far outside its column's range.

    All shapes are (columns,), and `deviations` are standard deviations. Each end of the range is
    extended by a multiple of its distance from the mean. The multiple is that distance in standard
    deviations (at least MIN_TAIL_MULTIPLE), so a heavy tail gets a wide margin.
    """

    def compute_margin(tail: Floats) -> Floats:
        margin = tail * np.fmax(tail / deviations, MIN_TAIL_MULTIPLE)
        return np.fmax(margin, MIN_RELATIVE_MARGIN * np.abs(means))

    return minimums - compute_margin(means - minimums), maximums + compute_margin(maximums - means)
