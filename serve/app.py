"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi_offline import FastAPIOffline
from jinja2 import Template
from prometheus_client import generate_latest
from torch import nn

import arfnet_zoo

from . import schemas
from .access import HostGuard, check_key, host_names, key_guard
from .limits import Limits
from .metrics import Measured
from .refusals import HANDLERS, Refusal
from .schemas import ANSWER_HEADERS, IMAGE_BODY, problems
from .service import Service
from .watching import Watch

_TOP_K = 5
_PAGE_POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'"
)

TopK = Annotated[int, Query(ge=1, description="How many classes to give, best first.")]


def create_app(
    models: Mapping[str, nn.Module],
    *,
    api_key: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
    limits: Limits | None = None,
    watches: Mapping[str, Watch] | None = None,
    fastest: bool = False,
) -> FastAPI:
    """An ASGI application for the named models. `/predict` uses the first.

    Given `allowed_hosts`, even none, it refuses any `Host` or `Origin` but those and loopback.
    A model named in `watches` is swapped when its path is replaced. With `fastest`, a model
    moves to ONNX Runtime if that is faster, which starts another Python process to export it.
    """
    check_key(api_key)
    service = Service(models, limits or Limits(), fastest)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(service.warm_up_all())]
        for name, watch in (watches or {}).items():
            tasks.append(asyncio.create_task(watch.keep_current(name, service)))
        yield
        for task in tasks:
            task.cancel()

    app = FastAPIOffline(
        title="arfnet-zoo",
        version=arfnet_zoo.__version__,
        description=(
            f"A request may hold {service.limits.megabytes} MB and {service.limits.images} images "
            f"of {service.limits.pixels:,} pixels each."
        ),
        lifespan=lifespan,
        redoc_url=None,
        exception_handlers=HANDLERS,
    )
    if allowed_hosts is not None:
        app.add_middleware(HostGuard, host_names(allowed_hosts))
    app.add_middleware(Measured, service.metrics)
    app.include_router(_open_routes(service))
    routes = _model_routes(service, names_are_public=api_key is None)
    guards = [] if api_key is None else [key_guard(api_key)]
    app.include_router(routes, dependencies=guards, responses=problems(401))
    document = app.openapi()
    document["components"]["schemas"].update(schemas.BODY_COMPONENTS)
    vars(app)["openapi"] = lambda: document
    return app


def _open_routes(service: Service) -> APIRouter:
    """These say nothing about the models, and need no key."""
    router = APIRouter()
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = Template(source, autoescape=True)

    @router.get("/", include_in_schema=False)
    async def page(request: Request) -> HTMLResponse:
        html = template.render(root=request.scope.get("root_path"), limits=service.limits)
        return HTMLResponse(html, headers={"Content-Security-Policy": _PAGE_POLICY})

    @router.get("/health")
    async def health() -> schemas.Status:
        """Whether the process is answering."""
        return schemas.Status(status="ok")

    @router.get("/ready", responses=problems(503))
    async def ready() -> schemas.Status:
        """Whether the models are warmed up."""
        if not service.ready:
            raise Refusal(503, "The models are warming up.")
        return schemas.Status(status="ready")

    return router


def _model_routes(service: Service, *, names_are_public: bool) -> APIRouter:
    router = APIRouter()
    names = list(service.models)
    which = InPath(
        description="A name from /models.", examples=names[:1] if names_are_public else None
    )

    def uploading(path: str, answer: Any) -> Any:
        responses = problems() | {200: {"headers": ANSWER_HEADERS}}
        return router.post(
            path, response_model=answer, responses=responses, openapi_extra=IMAGE_BODY
        )

    @uploading("/predict", schemas.Answer)
    async def predict(request: Request, top_k: TopK = _TOP_K) -> JSONResponse:
        """Classify with the first model.

        One image gets a list of scores. Several files, or a JSON list, get an entry for each image
        in order: its list of scores, or why it could not be read.
        """
        return await predict_with(request, names[0], top_k)

    @uploading("/models/{name}/predict", schemas.Answer)
    async def predict_with(
        request: Request, name: Annotated[str, which], top_k: TopK = _TOP_K
    ) -> JSONResponse:
        """As `/predict`, with the named model."""
        return await service.answer(service.predict, request, name, top_k)

    @uploading("/models/{name}/explain", schemas.Explanation)
    async def explain(
        request: Request, name: Annotated[str, which], top_k: TopK = _TOP_K
    ) -> JSONResponse:
        """Classify one image, and show where the evidence for its best class lies."""
        return await service.answer(service.explain, request, name, top_k)

    @router.get("/models")
    async def models() -> list[schemas.ModelInfo]:
        return [served.info for served in service.models.values()]

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> bytes:
        """In Prometheus's text format."""
        return generate_latest(service.metrics.registry)

    return router
