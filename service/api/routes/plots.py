"""The route that renders plots of a model version."""

from collections.abc import Iterable, Sequence
from typing import Any

from flask import Response, request

from service.api.blueprint import Blueprint
from service.api.schemas.common import BINARY_SCHEMA
from service.api.schemas.models import PlotOptionsSchema
from service.api.state import get_app_state
from service.errors import InvalidInputError, NotFoundError, format_value, format_values
from service.plots.catalog import PLOT_KINDS, PLOT_MEDIA_TYPES, PlotRequest

# An SVG that is opened as a document may use only inline styles and embedded images.
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"

_PATH_PARAMETERS = [
    {"in": "path", "name": name, "required": True, "schema": {"type": "string", "enum": [*choices]}}
    for name, choices in (("kind", PLOT_KINDS), ("format", PLOT_MEDIA_TYPES))
]
_IF_NONE_MATCH = {
    "in": "header",
    "name": "If-None-Match",
    "description": "The `ETag` of a cached copy.",
    "schema": {"type": "string"},
}
_BINARY_CONTENT = {"schema": BINARY_SCHEMA}
_IMAGE_RESPONSE = {"content": dict.fromkeys(PLOT_MEDIA_TYPES.values(), _BINARY_CONTENT)}

blueprint = Blueprint("plots", __name__, description="Plots of a model version, as SVG or PNG.")


@blueprint.get("/models/<ref>/plots/<kind>.<format>", scope="train", parameters=_PATH_PARAMETERS)
@blueprint.doc(
    parameters=[_IF_NONE_MATCH],
    responses={
        200: {"description": "The rendered plot.", **_IMAGE_RESPONSE},
        304: {"description": "The plot still matches `If-None-Match`."},
    },
)
@blueprint.arguments(PlotOptionsSchema, location="query", as_kwargs=True)
def show_plot(ref: str, kind: str, format: str, compare: Sequence[str] = (), **options: Any) -> Any:
    """Render a plot of a version

    Returns 422, with the reason, if the plot is unavailable for this version.
    """
    _check_plot_request(kind, format, request.args)
    state = get_app_state()
    plot_request = PlotRequest(
        kind=kind,
        format=format,
        theme=options["theme"],
        x=options.get("x"),
        y=options.get("y"),
        iteration=options.get("iteration"),
        class_=options.get("class_"),
        split=options.get("split"),
    )
    resolved_request = state.plot_cache.resolve_request(plot_request, [ref, *compare])
    if request.if_none_match.contains_weak(resolved_request.etag):
        response = Response(status=304)
    else:
        with state.plot_limiter.acquire():
            response = Response(
                state.plot_cache.get_image(resolved_request), mimetype=PLOT_MEDIA_TYPES[format]
            )
    response.set_etag(resolved_request.etag)
    response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
    return response


def _check_plot_request(kind: str, format: str, options: Iterable[str]) -> None:
    """Raise an error if `kind` or `format` is unknown, or an option does not apply to `kind`."""
    if kind not in PLOT_KINDS or format not in PLOT_MEDIA_TYPES:
        raise NotFoundError(
            "plot_not_found",
            f"Unknown plot {format_value(f'{kind}.{format}')}. "
            f"Use one of {format_values(PLOT_KINDS)}, with .svg or .png.",
        )
    supported_options = ("theme", *PLOT_KINDS[kind].options)
    if unsupported_options := [option for option in options if option not in supported_options]:
        message = f"The {kind} plot supports only the options {format_values(supported_options)}."
        errors = {option: [message] for option in unsupported_options}
        raise InvalidInputError(
            "invalid_option", f"{unsupported_options[0]}: {message}", errors=errors
        )
