"""Type aliases for numpy arrays."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer]
type BoolArray = NDArray[np.bool_]
