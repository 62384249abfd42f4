"""The peer servers, each serving scikit-learn's fit of the benchmark table."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
from onnx import TensorProto, helper
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import get_peer_python
from benchmarks.throughput import run_peer_server
from tests.support.servers import ADMIN_KEY, find_free_port

# Runs in MLServer's environment. The scaling is folded into θ, so that it needs no pipeline.
_SAVE_FOR_MLSERVER = """
import joblib, numpy, sys
from sklearn.linear_model import LogisticRegression
table = numpy.load(sys.argv[1])
x, y = table[:, :-1], table[:, -1].astype(int)
fit = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit((x - x.mean(0)) / x.std(0), y)
fit.coef_ /= x.std(0)
fit.intercept_ -= fit.coef_ @ x.mean(0)
joblib.dump(fit, sys.argv[2])
"""


def run_fastapi(directory, x, y, categories):
    """Return a context manager that runs FastAPI with ONNX Runtime and yields a client.

    `categories` maps the name of each categorical column to its values.
    """
    levels = {name: np.unique(values) for name, values in categories.items()}
    terms = np.hstack(
        [x, *(categories[name][:, None] == level_values for name, level_values in levels.items())]
    )
    port = find_free_port()
    (path := directory / f"{port}.onnx").write_bytes(
        _build_onnx_model(terms, y, x.shape[1]).SerializeToString()
    )
    levels_json = json.dumps({name: level_values.tolist() for name, level_values in levels.items()})
    command = ["env", f"PEER_MODEL={path}", f"PEER_KEY={ADMIN_KEY}", f"PEER_LEVELS={levels_json}"]
    command += [sys.executable, "-m", "uvicorn", "benchmarks.peer_fastapi:app", f"--port={port}"]
    command += ["--loop=uvloop", "--http=httptools"]
    command += ["--no-access-log", "--no-proxy-headers", "--no-server-header"]
    return run_peer_server(command, directory, port, "/docs")


def run_mlserver(directory, x, y):
    """Return a context manager that runs MLServer and yields a client.

    Inference runs in the server's main process, without metrics or an access log.
    """
    python = get_peer_python("mlserver")
    port = find_free_port()
    model_directory = directory / "mlserver"
    model_directory.mkdir()
    np.save(model_directory / "table.npy", np.column_stack([x, y]))
    save_command = [
        python,
        "-c",
        _SAVE_FOR_MLSERVER,
        model_directory / "table.npy",
        model_directory / "model.joblib",
    ]
    subprocess.run(save_command, check=True)
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": find_free_port(),
        "debug": False,
    }
    settings |= {"parallel_workers": 0, "metrics_endpoint": None, "gzip_enabled": False}
    model = {"name": "bench", "implementation": "mlserver_sklearn.SKLearnModel"}
    (model_directory / "settings.json").write_text(json.dumps(settings))
    (model_directory / "model-settings.json").write_text(
        json.dumps(model | {"parameters": {"uri": "model.joblib"}})
    )
    command = ["env", "-C", model_directory, python.with_name("mlserver"), "start", model_directory]
    return run_peer_server(command, directory, port, "/v2/models/bench/ready")


def _build_onnx_model(x, y, numeric_count):
    """Fit scikit-learn, scaling the first `numeric_count` columns, and return it as ONNX.

    The graph is built directly, because skl2onnx cannot import scikit-learn 1.10.
    """
    scaler = StandardScaler().fit(x)
    scaler.mean_[numeric_count:], scaler.scale_[numeric_count:] = 0, 1
    classifier = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(scaler.transform(x), y)
    make_node = partial(helper.make_node, domain="ai.onnx.ml")
    nodes = [
        make_node("Scaler", ["X"], ["scaled"], offset=scaler.mean_, scale=1 / scaler.scale_),
        make_node(
            "LinearClassifier",
            ["scaled"],
            ["label", "probabilities"],
            classlabels_ints=[0, 1],
            coefficients=np.append(-classifier.coef_, classifier.coef_),
            intercepts=np.append(-classifier.intercept_, classifier.intercept_),
            post_transform="LOGISTIC",
        ),
    ]
    make_tensor_info = helper.make_tensor_value_info
    outputs = [
        make_tensor_info("label", TensorProto.INT64, [None]),
        make_tensor_info("probabilities", TensorProto.FLOAT, [None, 2]),
    ]
    graph = helper.make_graph(
        nodes, "peer", [make_tensor_info("X", TensorProto.FLOAT, [None, x.shape[1]])], outputs
    )
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 1)]
    )
