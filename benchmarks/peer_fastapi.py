"""The FastAPI and ONNX Runtime peer, tuned for speed: async views, no response model or ZipMap."""

import hmac
import os

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)
# A lookup in Python is faster than a separate input and encoder per feature in the graph.
ONE_HOT = {
    name: dict(zip(levels, np.eye(len(levels)).tolist(), strict=True))
    for name, levels in orjson.loads(os.environ["PEER_LEVELS"]).items()
}
NUMERIC_COUNT = session.get_inputs()[0].shape[1] - sum(map(len, ONE_HOT.values()))
NUMERIC_NAMES = [f"x{index}" for index in range(NUMERIC_COUNT)]
AUTHORIZATION = f"Bearer {os.environ['PEER_KEY']}"

app = FastAPI()


class PredictRequest(BaseModel):
    model: str
    instances: list[dict[str, float | str] if ONE_HOT else list[float]]


def encode_row(row):
    """Return the numeric and one-hot terms of `row`, a mapping by column name."""
    terms = [float(row[name]) for name in NUMERIC_NAMES]
    for name, levels in ONE_HOT.items():
        terms += levels[row[name]]
    return terms


def build_response(request, model, rows):
    """Check the API key, score `rows`, and return the JSON response."""
    if not hmac.compare_digest(request.headers.get("authorization", ""), AUTHORIZATION):
        raise HTTPException(401)
    labels, probabilities = session.run(None, {"X": np.array(rows, np.float32)})
    predictions = [
        {"label": label, "probability": positive, "probabilities": {"0": negative, "1": positive}}
        for label, (negative, positive) in zip(labels.tolist(), probabilities.tolist(), strict=True)
    ]
    return Response(
        orjson.dumps({"model": model, "predictions": predictions}), media_type="application/json"
    )


@app.post("/predict")
async def predict_rows(body: PredictRequest, request: Request):
    """Score the rows of a JSON body."""
    rows = list(map(encode_row, body.instances)) if ONE_HOT else body.instances
    return build_response(request, body.model, rows)


@app.get("/predict")
async def predict_row(request: Request):
    """Score the row in the query string."""
    query = request.query_params
    return build_response(request, query["model"], [encode_row(query)])
