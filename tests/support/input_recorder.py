"""Send each request that standard input lists to Flask, and print the inputs that it read.

This runs as a process of its own, since the application starts threads and configures logging.
"""

import json
import sys

from flask import Request
from werkzeug.datastructures import ImmutableMultiDict

from service.app import create_app

recorded_inputs = set()


class RecordingMapping:
    """Pass each key that is looked up to `record_key`."""

    def __getitem__(self, key):
        self.record_key(key)
        return super().__getitem__(key)

    def __contains__(self, key):
        self.record_key(key)
        return super().__contains__(key)

    def get(self, key, *args, **kwargs):
        self.record_key(key)
        return super().get(key, *args, **kwargs)


class RecordingQuery(RecordingMapping, ImmutableMultiDict):
    def record_key(self, key):
        recorded_inputs.add(("query", key))

    def getlist(self, key):
        self.record_key(key)
        return super().getlist(key)


class RecordingEnviron(RecordingMapping, dict):
    def record_key(self, key):
        if key.startswith("HTTP_"):
            recorded_inputs.add(("header", key.removeprefix("HTTP_").replace("_", "-").lower()))


class RecordingRequest(Request):
    parameter_storage_class = RecordingQuery

    def __init__(self, environ):
        super().__init__(RecordingEnviron(environ))


def record_inputs(client, request):
    recorded_inputs.clear()
    with client.open(**request) as response:
        return {"status": response.status_code, "inputs": sorted(recorded_inputs)}


if __name__ == "__main__":
    app = create_app()
    app.request_class = RecordingRequest
    results = [record_inputs(app.test_client(), request) for request in json.load(sys.stdin)]
    print(json.dumps(results))
