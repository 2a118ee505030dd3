"""Answers a browser: the pages, their two static files, and which version of the spec is the latest."""

from __future__ import annotations

import functools
import importlib.resources
from collections.abc import Callable

from markupsafe import Markup
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from pipeline_cli.learning.reports.templates import stylesheet
from pipeline_cli.tools.view import audit_page, record_page, records_page, run_page, spec_page
from pipeline_cli.tools.view.hiding import hidden_in_page
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.pages import Page, Visit
from pipeline_cli.tools.view.plan_side import plan_side
from pipeline_cli.tools.view.subject import Subject, Watcher
from pipeline_cli.tools.web.access import for_this_machine

# In the order of the bar at the top.
PAGES = (
    run_page.PAGE,
    records_page.PAGE,
    record_page.PAGE,
    audit_page.PAGE,
    spec_page.PAGE,
)

_PATIENCE_SECONDS = 1.5  # that a request waits for its page, before it is given the progress instead
_HEADERS = {
    # Pictures and sounds are part of their page, so there is no address at which a file could be asked for.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; media-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def viewing_app(subject: Subject) -> ASGIApp:
    """Starts to read the source at once."""
    watcher, static = Watcher(subject), importlib.resources.files(__package__) / "static"

    def route(path: str, kind: str, content: Callable[[Request], str]) -> Route:
        def answer(request: Request) -> Response:
            # A file's name may not be UTF-8.
            return Response(content(request).encode(errors="replace"), headers=_HEADERS, media_type=kind)

        return Route(path, answer)

    styles = [stylesheet(), *((static / it).read_text("utf-8") for it in ("view.css", "run.css"))]
    routes = [
        *(route(page.path, "text/html", functools.partial(_whole_page, watcher, page)) for page in PAGES),
        route("/view.css", "text/css", lambda _: "".join(styles)),
        route("/view.js", "text/javascript", lambda _: (static / "view.js").read_text("utf-8")),
        route("/version", "text/plain", lambda _: watcher.latest().state),
    ]
    return for_this_machine(Starlette(routes=routes))


def _whole_page(watcher: Watcher, page: Page, request: Request) -> str:
    # The data is not watched, but a user who reloads the page expects it to be read again.
    is_reload = (
        request.headers.get("cache-control") in ("max-age=0", "no-cache") and "sec-fetch-user" in request.headers
    )
    query = {name: it for name, it in request.query_params.items() if it}
    visit = Visit(watcher.latest(anew=is_reload), page.path, query)
    state = visit.version.state
    key = state, visit.url(), page is audit_page.PAGE and visit.version.wants_audit
    job = visit.version.jobs.page(key, functools.partial(_main_part, page, visit))
    is_done = job.wait(_PATIENCE_SECONDS) and not job.is_stopped
    side, is_side_busy = plan_side(visit, may_measure=is_done)
    opened = visit.version.opening.result
    html = visit.render(
        "shell.html.j2",
        page=page,
        state=state,
        pages=[it for it in PAGES if it.is_listed(visit.version.subject)],
        diagnostics=opened.diagnostics if opened else (),
        name=opened and opened.engine and opened.engine.planner.spec.document.name,
        side=side,
        job=job,
        is_done=is_done,
        is_busy=is_side_busy or not is_done,
    )
    return hidden_in_page(html)


def _main_part(page: Page, visit: Visit, progress: Progress) -> Markup:
    visit = visit.reporting_to(progress)
    is_broken = page.needs_records and not visit.opened.engine
    return (spec_page.PAGE if is_broken else page).draw(visit)
