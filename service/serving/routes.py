"""The URL rules of the prediction routes, shared by the Flask views and the fast path."""

import re
from typing import NamedTuple

PREDICT_RULE = "/predict"
INFER_RULE = "/v2/models/<name>/infer"
VERSION_INFER_RULE = "/v2/models/<name>/versions/<version>/infer"


class RouteMatch(NamedTuple):
    """The prediction route that a request is for."""

    rule: str
    model_reference: str  # empty for PREDICT_RULE, whose path names no model


_PREDICT_MATCH = RouteMatch(PREDICT_RULE, "")
_INFER_PATTERNS = {
    rule: re.compile(re.sub(r"<\w+>", "([^/]+)", rule)) for rule in (INFER_RULE, VERSION_INFER_RULE)
}


def match_predict_route(method: str, path: str) -> RouteMatch | None:
    """Return the route of a prediction request, or None for any other request."""
    if path == PREDICT_RULE:
        return _PREDICT_MATCH if method in ("GET", "POST") else None
    if method == "POST":
        for rule, pattern in _INFER_PATTERNS.items():
            if match := pattern.fullmatch(path):
                return RouteMatch(rule, ":".join(match.groups()))
    return None
