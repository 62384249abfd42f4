"""Sign-in and sign-out: exchanging an API key for a session cookie, and revoking the session."""

import re
from typing import Any
from urllib.parse import quote

from flask import Response, after_this_request, redirect, render_template, request, url_for
from werkzeug import Response as AnyResponse

from service.api.middleware import authorize_with_refresh, get_credentials
from service.api.state import get_app_state
from service.auth import sessions
from service.errors import UnauthorizedError
from service.storage import auth_queries

# No browser resolves a path with this prefix to another host, so there is no open redirect.
_DASHBOARD_PATH = re.compile(r"/ui/[!-~]*")


def get_return_path() -> str | None:
    """Return the path and query to redirect to after sign-in, or None for the home page."""
    query = quote(request.query_string, safe="%&=+")
    return None if request.path == "/" else quote(request.path) + (query and f"?{query}")


def show_sign_in_form() -> str | AnyResponse:
    """Render the sign-in form, or redirect to `next` if the server requires no key."""
    next_path = request.args.get("next", "")
    next_url = (
        request.script_root + next_path
        if _DASHBOARD_PATH.fullmatch(next_path)
        else url_for(".show_home")
    )
    if get_app_state().authenticator.is_keyless:
        return redirect(next_url, 303)
    return render_template("sign_in.html", next_url=next_url)


def show_session() -> dict[str, bool]:
    """Report whether the request has a valid session.

    A navigation from another site omits the SameSite cookie, so the sign-in page calls this to
    detect an existing session.
    """
    try:
        get_app_state().authenticator.authorize(*get_credentials(), "train")
    except UnauthorizedError:
        return {"signed_in": False}
    return {"signed_in": True}


def create_session() -> Response:
    """Set a session cookie for the key in the Authorization header.

    A page on another origin cannot send that header, which prevents login CSRF.
    """
    token = authorize_with_refresh(get_app_state().authenticator.create_session_token)
    response = Response(status=204)
    response.set_cookie(
        value=token, max_age=sessions.SESSION_LIFETIME_SECONDS, **_get_cookie_options()
    )
    return response


def delete_session() -> Response:
    """Revoke the session in every process. The cookie is deleted even if that write fails."""
    after_this_request(_delete_cookie)
    state = get_app_state()
    if session := state.authenticator.find_session(get_credentials()[0]):
        with state.database.write_transaction() as transaction:
            auth_queries.insert_revoked_session(transaction, session.id, session.expires_at)
        state.revision_poller.try_refresh()
    return Response(status=204)


def _delete_cookie(response: Response) -> Response:
    """Expire the session cookie in `response`."""
    response.delete_cookie(**_get_cookie_options())
    return response


def _get_cookie_options() -> dict[str, Any]:
    """Return the session cookie's name and attributes, as arguments for `set_cookie`."""
    # Behind a proxy the request itself is plain HTTP, but the browser's Origin is not.
    is_tls = (
        request.is_secure
        or request.headers.get("Origin", "").startswith("https://")
        or request.headers.get("X-Forwarded-Proto") == "https"
    )
    name = sessions.get_cookie_name(get_credentials()[0])
    return {"key": name, "secure": is_tls, "httponly": True, "samesite": "Strict"}
