"""The entry point of `make bench`."""

import sys

from benchmarks import (
    cli,
    encoding,
    fitting,
    large_tables,
    latency,
    operations,
    plots,
    retraining,
    scoring,
    scripts,
    search,
    serving,
    shapes,
    upload,
)

BENCHMARKS = {
    "binary": fitting.run_binary,
    "multiclass": fitting.run_multiclass,
    "search": search.run,
    "retraining": retraining.run,
    "encoding": encoding.run,
    "upload": upload.run,
    "scoring": scoring.run,
    "serving": serving.run_numeric,
    "serving-mixed": serving.run_mixed,
    "latency": latency.run,
    "cli": cli.run,
    "plots": plots.run,
    "shapes": shapes.run,
    "scripts": scripts.run,
    "streaming": large_tables.run_streaming,
    "dask": large_tables.run_dask,
    "operations": operations.run,
}


def main():
    """Run the benchmarks named in `sys.argv`, or all, and exit with 1 if a target is missed."""
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark: {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    results = [result for name in names for result in BENCHMARKS[name]()]
    print("\n| case | logitd | fastest peer | ratio | target |\n|---|---|---|---|---|")
    print(*(result.format_row() for result in results), sep="\n")
    sys.exit(not all(result.is_met for result in results))


if __name__ == "__main__":
    main()
