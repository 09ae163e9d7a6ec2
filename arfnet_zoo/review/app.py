"""The routes. Only the page itself, which holds no data, is served without the link's token."""

import io
import threading
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import HTMLResponse, JSONResponse, Response
from PIL import Image
from starlette.background import BackgroundTask

from arfnet_zoo.data.decode import decoded
from arfnet_zoo.review.loop import OutOfTurnError, Review
from arfnet_zoo.serve.access import HostGuard, key_guard
from arfnet_zoo.serve.refusals import HANDLERS, Refusal, refuse
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.terminal import printable

_SIDE = 1024
_PAGE_POLICY = (
    "default-src 'none'; img-src data: blob:; connect-src 'self'; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; frame-ancestors 'none'"
)
_UNCACHED = {"Cache-Control": "no-store"}

Number = Annotated[int, Body(embed=True)]


def create_app(review: Review, token: str, delivered: threading.Event) -> FastAPI:
    """`delivered` is set once a browser has been sent the verdict."""
    handlers = HANDLERS | dict.fromkeys((ZooError, OSError), _explain)
    app = FastAPI(openapi_url=None, exception_handlers=handlers)
    app.add_middleware(HostGuard)
    html = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    router = APIRouter(dependencies=[key_guard(token)])

    @app.get("/")
    def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": _PAGE_POLICY})

    @router.get("/classes")
    def classes() -> Response:
        return JSONResponse(review.study.names, headers=_UNCACHED)

    @router.get("/images/{number}")
    def image(number: int) -> Response:
        if not 0 <= number < len(review.study.paths):
            raise Refusal(404, f"The folder has no image number {number}.")
        return Response(_jpeg(review.study.paths[number]), 200, _UNCACHED, "image/jpeg")

    @router.get("/state")
    def state() -> Response:
        now = review.state()
        after = BackgroundTask(delivered.set) if now["phase"] == "done" else None
        return JSONResponse(jsonable_encoder(now), headers=_UNCACHED, background=after)

    @router.post("/answer")
    def answer(image: Number, label: Annotated[str | None, Body()] = None) -> Response:
        review.answer(image, label)
        return state()

    @router.post("/skip")
    def skip(image: Number) -> Response:
        review.skip(image)
        return state()

    @router.post("/undo")
    def undo(image: Number) -> Response:
        review.undo(image)
        return state()

    @router.post("/proceed")
    def proceed(phase: Annotated[str, Body(embed=True)]) -> Response:
        review.proceed(phase)
        return state()

    app.include_router(router)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    message = printable(str(error))
    if isinstance(error, OSError):
        message = f"That was not saved ({message}). Close any program that has the file open."
    return await refuse(
        request, Refusal(409 if isinstance(error, OutOfTurnError) else 422, message)
    )


def _jpeg(path: Path) -> bytes:
    """Browsers cannot show every format, and this is the picture as the model's reader sees it."""
    file = io.BytesIO()
    with decoded(path, at_least=_SIDE) as image:
        width, height = (max(1, side * _SIDE // max(image.size)) for side in image.size)
        shown = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
        shown.save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()
