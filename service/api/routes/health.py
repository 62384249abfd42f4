"""Routes for health checks and Prometheus metrics."""

from flask import Response
from marshmallow import Schema, fields

from service.api.blueprint import Blueprint
from service.api.state import get_app_state
from service.monitoring import metrics

blueprint = Blueprint(
    "health", __name__, description="Health checks and metrics, for load balancers and monitoring."
)


class HealthSchema(Schema):
    status = fields.String(metadata={"examples": ["ok"]})


@blueprint.get("/health/live", scope=None)
@blueprint.response(200, HealthSchema)
def get_liveness() -> dict[str, str]:
    """Check that the process responds"""
    return {"status": "ok"}


@blueprint.get("/health/ready", scope=None)
@blueprint.response(200, HealthSchema)
def get_readiness() -> dict[str, str]:
    """Check that the process and the database respond

    Returns 503 if the database does not respond within two seconds, or if its schema belongs to
    another release.
    """
    get_app_state().revision_poller.check_ready()
    return {"status": "ok"}


@blueprint.get("/metrics", scope="train")
@blueprint.response(200, {"type": "string"}, content_type="text/plain")
def get_metrics() -> Response:
    """Get Prometheus metrics, summed over the server's processes"""
    state = get_app_state()
    text = metrics.render_metrics(
        state.recorder.collect_totals(), state.database, state.revision_poller
    )
    return Response(text, content_type=metrics.METRICS_CONTENT_TYPE)
