"""The web application."""

from __future__ import annotations

import logging
import sqlite3

from flask import Flask, Response
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from dataloader.errors import ConfigError, LoadError, counted
from dataloader.state.folder import StateFolder
from dataloader.web import chart, formats, jobs, metrics, rejects, search
from dataloader.web.access import AccessRules
from dataloader.web.pages import API, answer

logger = logging.getLogger(__name__)

_HEADERS = {
    # The pages have no scripts, so none may run, and nothing may be fetched from elsewhere.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(folder: StateFolder, access: AccessRules) -> Flask:
    app = Flask(__name__)
    app.config["STATE_FOLDER"] = folder
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(
        link=formats.link,
        chart=chart,
        counted=counted,
        COUNTS=formats.COUNTS,
        OUTCOMES=formats.OUTCOMES,
        VERDICTS=formats.VERDICTS,
    )
    for views in (jobs.views, rejects.views, search.views):
        app.register_blueprint(views)
        app.register_blueprint(views, name=f"{views.name}_api", url_prefix=API)
    app.add_url_rule("/metrics", view_func=metrics.metrics)
    app.before_request(access.check)
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(LoadError, _failed)
    app.register_error_handler(sqlite3.Error, _failed)
    return app


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _refused(error: HTTPException) -> Response:
    response = _error_page(error.code or 500, error.name, error.description or "")
    response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    return response


def _failed(error: Exception) -> Response:
    if isinstance(error, ConfigError):
        return _error_page(400, "Bad Request", str(error))
    logger.error("%s", error)
    return _error_page(500, "The data cannot be read", str(error))


def _error_page(status: int, heading: str, message: str) -> Response:
    return answer("error.html", {"error": message}, status, heading=heading, message=message)
