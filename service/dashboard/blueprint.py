"""The dashboard's URL rules, security headers and error pages.

Pages are read-only. Their scripts make every change through the JSON API.
"""

from flask import Blueprint, Flask, Response, g, redirect, render_template, request, url_for
from flask.typing import RouteCallable
from werkzeug import Response as AnyResponse

from service.api import error_handlers
from service.api.blueprint import REQUIRED_SCOPES
from service.api.state import get_app_state
from service.dashboard import sign_in, views
from service.dashboard.filters import FILTERS

BLUEPRINT_NAME = "dashboard"
SESSION_PATH = "/ui/session"

_PAGE_ROUTES: dict[str, RouteCallable] = {
    "/": views.show_home,
    "/ui/datasets": views.list_datasets,
    "/ui/datasets/<dataset>": views.show_dataset,
    "/ui/jobs": views.list_jobs,
    "/ui/jobs/<id>": views.show_job,
    "/ui/models": views.list_models,
    "/ui/models/<ref>": views.show_model,
    "/ui/models/<name>/versions": views.list_versions,
}
# These routes are public, or call the authenticator themselves.
_SIGN_IN_ROUTES = (
    ("GET", "/ui/sign-in", sign_in.show_sign_in_form),
    ("GET", SESSION_PATH, sign_in.show_session),
    ("POST", SESSION_PATH, sign_in.create_session),
    ("DELETE", SESSION_PATH, sign_in.delete_session),
)
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


def register_dashboard(app: Flask) -> None:
    """Add the dashboard's routes, template filters and response hook to `app`."""
    blueprint = Blueprint(
        BLUEPRINT_NAME,
        __name__,
        "static",
        static_url_path="/ui/static",
        template_folder="templates",
    )
    for rule, view in _PAGE_ROUTES.items():
        blueprint.get(rule)(view)
        REQUIRED_SCOPES[f"{BLUEPRINT_NAME}.{view.__name__}"] = "train"
    for method, rule, view in _SIGN_IN_ROUTES:
        blueprint.route(rule, methods=[method])(view)
        REQUIRED_SCOPES[f"{BLUEPRINT_NAME}.{view.__name__}"] = None
    REQUIRED_SCOPES[f"{BLUEPRINT_NAME}.static"] = None
    app.register_blueprint(blueprint)
    app.jinja_env.filters.update(FILTERS)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.context_processor(lambda: {"has_keys": not get_app_state().authenticator.is_keyless})
    app.after_request(_finalize_response)


def _finalize_response(response: Response) -> AnyResponse:
    """Add the security headers to a dashboard response, and render an error as a page."""
    if request.path != "/" and request.path.split("/")[1] != "ui":
        return response
    is_page_error = (
        response.mimetype == error_handlers.PROBLEM_CONTENT_TYPE and request.path != SESSION_PATH
    )
    page = _render_problem(response) if is_page_error else response
    page.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    # Over plain HTTP, a same-origin GET has no Sec-Fetch-Site or Origin, so it needs Referer.
    page.headers["Referrer-Policy"] = "same-origin"
    return page


def _render_problem(problem: Response) -> AnyResponse:
    """Convert a problem+json response to an error page, or a 401 to a sign-in redirect."""
    if problem.status_code == 401 and not get_app_state().authenticator.is_keyless:
        ended = 1 if g.code == "session_ended" else None
        return redirect(
            url_for(
                f"{BLUEPRINT_NAME}.show_sign_in_form", next=sign_in.get_return_path(), ended=ended
            ),
            303,
        )
    problem.set_data(render_template("error.html", problem=problem.get_json()))
    problem.mimetype = "text/html"
    return problem
