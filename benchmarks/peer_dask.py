"""The dask-ml peer, which runs as a script in its own environment."""

import json
import sys
import time
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, wait

# dask-ml is fastest with large chunks, two per worker.
CHUNK_COUNT = 4
# Its newton solver ignores the penalty, which at this size changes J by less than the tolerance.
TRIALS = [("newton", {"tol": tol}) for tol in (1, 0.3, 0.1)]
TRIALS += [("lbfgs", {"max_iter": iterations}) for iterations in (20, 35)]


def main(address, directory):
    """Time each of TRIALS, including scaling, and print one JSON line for each.

    The arrays in `directory` are loaded onto the cluster at `address` before timing starts.
    """
    warnings.simplefilter("ignore")
    with Client(address) as client:
        x, y = (np.load(Path(directory, f"{name}.npy")) for name in "xy")
        x, y = client.persist(
            [da.from_array(array, (len(y) // CHUNK_COUNT, -1)[: array.ndim]) for array in (x, y)]
        )
        wait([x, y])
        for solver, options in [TRIALS[0], *TRIALS]:
            start = time.perf_counter()
            scaled = ((x - x.mean(axis=0)) / x.std(axis=0)).persist()
            fit = LogisticRegression(solver=solver, C=1, **options).fit(scaled, y)
            seconds = time.perf_counter() - start
            theta = [float(fit.intercept_), fit.coef_.tolist()]
            print(json.dumps({"name": f"{solver} {options}", "seconds": seconds, "theta": theta}))


if __name__ == "__main__":
    main(*sys.argv[1:])
