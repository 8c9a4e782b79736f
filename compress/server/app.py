"""The routes."""

import logging
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.convertors import PathConvertor, register_url_convertor

from compress.data.serialise import checked_question
from compress.errors import CompressError, DatabaseUnavailable
from compress.report import rows
from compress.server.access import AccessControl
from compress.server.bodies import AskReply, AskRequest, PicardReply, Refusal, read_ask_request
from compress.server.metrics import Metrics, RequestMetrics
from compress.server.scheduler import QueueFull, Scheduler
from compress.server.workers import WorkerLost

MAX_BODY_BYTES = 64 * 1024
"""It holds the longest question, even with each character escaped."""

_STATIC = Path(__file__).with_name("static")
_RETRY_SOON = {"Retry-After": "1"}
_log = logging.getLogger("uvicorn.error")


class _AnyText(PathConvertor):
    """The rest of a path, line breaks included."""

    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


class _DirectRoute(APIRoute):
    """A route whose endpoint takes the request and gives the response, and whose other settings
    serve only the docs. FastAPI's own handling would add much to a lone request's time."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        return self.endpoint


def create_app(scheduler: Scheduler, databases: Mapping[str, str], token: str | None) -> FastAPI:
    """`databases` gives the file or URL of each name that a request may use."""
    metrics = Metrics(lambda: scheduler.in_flight)
    app = _bare_app()
    app.add_middleware(AccessControl, token)
    app.add_middleware(RequestMetrics, metrics)
    # This only has the docs offer a field for the token. `AccessControl` checks it.
    guarded = [Depends(HTTPBearer(auto_error=False))] if token else []

    async def reply_to(question: str, name: str | None, run: bool) -> AskReply:
        question, name = checked_question(question), _known_name(name, databases)
        with scheduler.admitted():
            answer = await scheduler.answer(question, databases[name])
            metrics.count_answer(name, answer)
            fields = vars(answer).copy()
            if run and answer.valid:
                fields |= await _rows_or_error(scheduler, answer.sql, databases[name])
            elif run:
                fields["error"] = "The SQL is not valid, so it was not run."
        return AskReply(**fields)

    async def ask(request: Request) -> Response:
        """Translate a question into SQL, and run it if asked."""
        asked = await read_ask_request(request)
        reply = await reply_to(asked.question, asked.database, asked.run)
        return Response(reply.model_dump_json(exclude_unset=True), media_type="application/json")

    content = {"application/json": {"schema": AskRequest.model_json_schema()}}
    app.router.add_api_route(
        "/ask",
        ask,
        methods=["POST"],
        route_class_override=_DirectRoute,
        openapi_extra={"requestBody": {"required": True, "content": content}},
        response_model=AskReply,
        dependencies=guarded,
    )

    @app.get("/ask/{db_id}/{question:any_text}", dependencies=guarded)
    async def ask_as_picard(db_id: str, question: str, response: Response) -> list[PicardReply]:
        """Translate and run a question, and reply as PICARD's server does."""
        reply = await reply_to(question, db_id, run=True)
        if reply.rows is None:
            cause = reply.error if reply.valid else " ".join(reply.warnings)
            detail = f'while executing "{reply.sql}", the following error occurred: {cause}'
            raise HTTPException(500, detail)
        if reply.truncated:
            response.headers["X-Rows-Truncated"] = "true"
        return [PicardReply(query=reply.sql, execution_results=reply.rows)]

    @app.get("/databases", dependencies=guarded)
    async def list_databases() -> list[str]:
        """The names that a question may be asked of."""
        return list(databases)

    @app.get("/metrics", response_class=Response, dependencies=guarded)
    async def show_metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The bundle is loaded, and the server takes requests."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _bare_app() -> FastAPI:
    """An app with its docs, limits and error replies, which sends nothing off the machine."""
    return FastAPIOffline(
        title="compress",
        version=version("compress"),
        summary="Questions in, SQL out.",
        redoc_url=None,
        static_url="/docs/static",
        max_body_size=MAX_BODY_BYTES,
        responses={"4XX": {"model": Refusal}},
        exception_handlers={CompressError: _refusal},
        telemetry=dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False),
    )


async def _refusal(request: Request, error: CompressError) -> JSONResponse:
    body = {"detail": str(error)}
    if isinstance(error, QueueFull):
        return JSONResponse(body, 429, _RETRY_SOON)
    if isinstance(error, DatabaseUnavailable | WorkerLost):
        # The cause names the server's own files and hosts, which are not the caller's to know.
        _log.warning("%s", error)
        what = "A worker has ended" if isinstance(error, WorkerLost) else "Cannot read the database"
        body = {"detail": f"{what}. The server's log has the cause."}
        return JSONResponse(body, 503, _RETRY_SOON)
    return JSONResponse(body, 422)


def _known_name(name: str | None, databases: Mapping[str, str]) -> str:
    if name is not None and name in databases:
        return name
    if name is None and len(databases) == 1:
        return next(iter(databases))
    choices = f"Give `database` as one of: {', '.join(databases)}."
    if name is None:
        raise CompressError(choices)
    # The name is not quoted, since it may be a URL with a password.
    raise HTTPException(404, f"No database has that name. {choices}")


async def _rows_or_error(scheduler: Scheduler, sql: str, database: str) -> dict[str, object]:
    """A query that fails is no fault of the request, whose caller still wants the SQL."""
    try:
        return rows.as_json(await scheduler.run(sql, database))
    except DatabaseUnavailable:
        raise
    except CompressError as error:
        return {"error": str(error)}
