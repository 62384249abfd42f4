"""Feature preprocessing: the conversion of input columns to the terms of the design matrix."""
