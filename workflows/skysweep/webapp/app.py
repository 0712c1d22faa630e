"""The Starlette application: the page, static files, login and API routes."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skysweep.core.errors import SkysweepError
from skysweep.labels.accounts import read_account_names
from skysweep.webapp.authentication import Authenticator
from skysweep.webapp.routing import RequestContext
from skysweep.webapp.session import ReviewSession
from skysweep.webapp.views import curves, labels, listing, objects, tags

MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES = 2**20, 2**26
ENDPOINTS = {
    route: endpoint
    for module in (listing, objects, curves, labels, tags)
    for route, endpoint in module.router.endpoints.items()
}
_SECURITY_HEADERS = {
    # BokehJS writes its own style elements.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_JSON_OBJECT = TypeAdapter(dict[str, Any])


def _add_security_headers(app: ASGIApp) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            for name, value in _SECURITY_HEADERS.items() if message["type"] == "http.response.start" else ():
                MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return handle_request


def _build_json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    body = to_json(content, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return Response(body, status, headers, "application/json")


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _build_json_response({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))[:80] or "The request"
        return _build_json_response({"error": f"{location}: {first_error['msg']}."}, 400)
    return _build_json_response({"error": str(error)}, 400)


async def _read_body(request: Request, max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, f"The request body must be at most {max_bytes // 2**20} MB.")
    return bytes(body)


def create_app(sessions: list[ReviewSession], authenticator: Authenticator, prefix: str) -> Starlette:
    templates = Environment(loader=PackageLoader("skysweep.webapp", "."), autoescape=True)
    sessions_by_id = {session.store.header["id"]: session for session in sessions}

    def serve_page(request: Request) -> Response:
        token, user = request.query_params.get("token"), authenticator.get_user(request)
        if token and (owner := authenticator.authenticate_token(token)):
            return authenticator.log_in(owner, request, RedirectResponse("./", 303))
        if token and user:
            return RedirectResponse("./", 303)
        csrf_token = authenticator.get_csrf_token(request)
        if not user:
            has_accounts = bool(read_account_names(authenticator.database))
            page = templates.get_template("login.html").render(csrf=csrf_token, has_token=token, accounts=has_accounts)
            return HTMLResponse(page, 401)
        current = sessions_by_id.get(request.query_params.get("store", ""), sessions[0])
        template = templates.get_template("review.html")
        return HTMLResponse(template.render(csrf=csrf_token, user=user, sessions=sessions_by_id, current=current))

    async def log_in(request: Request) -> Response:
        authenticator.check_csrf(request)
        credentials = _JSON_OBJECT.validate_json(await _read_body(request, MAX_REQUEST_BYTES))
        name, password = str(credentials.get("name")), str(credentials.get("password"))
        user = await run_in_threadpool(authenticator.authenticate_password, name, password)
        return await run_in_threadpool(authenticator.log_in, user, request, _build_json_response({}))

    def log_out(request: Request) -> Response:
        authenticator.check_csrf(request)
        authenticator.log_out(request)
        return _build_json_response({})

    async def serve_endpoint(request: Request) -> Response:
        route, arguments = (request.method, request.path_params["name"]), dict[str, Any](request.query_params)
        if not (user := await run_in_threadpool(authenticator.get_user, request)):
            raise HTTPException(401, "You are logged out. Reload the page.")
        # Row numbers are specific to a store: a page left open across a restart must not label another store's rows.
        if not (session := sessions_by_id.get(arguments.pop("store", ""))):
            raise HTTPException(409, "The server now has other stores. Reload the page.")
        if not (endpoint := session.view.router.endpoints.get(route) or ENDPOINTS.get(route)):
            raise HTTPException(404)
        if request.method == "POST":
            authenticator.check_csrf(request)
            if request.headers.get("content-type") == "application/octet-stream":
                arguments["content"] = await _read_body(request, MAX_UPLOAD_BYTES)
            else:
                arguments |= _JSON_OBJECT.validate_json(await _read_body(request, MAX_REQUEST_BYTES))

        def build_response() -> Response:
            result = endpoint(RequestContext(user, session, sessions), **arguments)
            return result if isinstance(result, Response) else _build_json_response(result)

        return await run_in_threadpool(build_response)

    # Located with find_spec, because importing bokeh takes half a second.
    bokeh_directory = Path(getattr(find_spec("bokeh"), "origin", "")).parent / "server" / "static" / "js"
    directories = {session.view.package: session.view.static_directory for session in sessions if session.view.package}
    routes: list[BaseRoute] = [
        Route("/", serve_page),
        Route("/login", log_in, methods=["POST"]),
        Route("/logout", log_out, methods=["POST"]),
        Route("/api/{name}", serve_endpoint, methods=["GET", "POST"]),
        *(Mount(f"/static/{package}", StaticFiles(directory=path)) for package, path in directories.items()),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Mount("/bokeh", StaticFiles(directory=bokeh_directory)),
    ]
    return Starlette(
        routes=[Mount(prefix, routes=routes)] if prefix else routes,
        middleware=[Middleware(_add_security_headers), Middleware(GZipMiddleware, compresslevel=1)],
        exception_handlers=dict.fromkeys((HTTPException, ValidationError, SkysweepError), _handle_error),
    )
