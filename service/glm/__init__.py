"""Logistic regression on arrays: the objective, solvers, metrics and inferential statistics.

Shapes in docstrings use these dimensions:

- rows: the rows of a block or partition.
- terms: the columns of the design matrix X. The intercept is term 0.
- logits: the logits per row, which is 1 for a binary classifier and `classes` for softmax.
- parameters: logits × terms, the length of a flattened θ.

In formulas, J is the objective and H its Hessian, z is a logit, h = sigmoid(z), w is a row's
weight, and m is the sum of the sample weights. A pass is one iteration over all rows.

Rows are the last axis of dense arrays, so that per-row operations read contiguous memory.
"""
