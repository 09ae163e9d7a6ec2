"""From a request's body to the bytes of its images. Nothing is fetched, opened or put on disk."""

import asyncio
import base64
from dataclasses import dataclass, field

from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from .limits import Limits
from .refusals import Refusal, invalid
from .schemas import JsonBody, Parameters

_MOST_FIELDS = 16
_MOST_JSON_VALUES = 4096


@dataclass
class Upload:
    """`many` says whether the answer is a list with an entry for each image."""

    images: list[bytes] = field(default_factory=list)
    many: bool = False
    top_k: int | None = None


async def parse_upload(body: bytes, content_type: str, limits: Limits) -> Upload:
    """Read a body in any of its three forms."""
    kind, options = parse_options_header(content_type.encode("latin-1"))
    if kind.lower() == b"multipart/form-data":
        upload = await asyncio.to_thread(_from_form, body, options.get(b"boundary"), limits)
    elif kind.lower() == b"application/json" or body.startswith(b"{"):
        upload = await asyncio.to_thread(_from_json, body, limits)
    else:
        upload = Upload([body] if body else [])
    if not upload.images:
        raise Refusal(400, "The request holds no image; send its bytes, files or base64 in JSON.")
    return upload


def _from_json(body: bytes, limits: Limits) -> Upload:
    # Base64 has no commas or brackets. Millions of tiny values would take gigabytes to parse.
    if body.count(b",") + body.count(b"[") > _MOST_JSON_VALUES + 2 * limits.images:
        raise Refusal(413, f"The JSON holds too many values; the limit is {limits.images} images.")
    try:
        given = JsonBody.model_validate_json(body)
    except ValidationError as error:
        raise invalid(error.errors(include_input=False)) from error
    texts = given.inputs if isinstance(given.inputs, list) else [given.inputs]
    _check_count(len(texts), limits)
    top_k = given.parameters.top_k if given.parameters else None
    return Upload([_from_base64(text) for text in texts], isinstance(given.inputs, list), top_k)


def _from_base64(text: str) -> bytes:
    if text.startswith(("http:", "https:", "file:")):
        raise Refusal(400, "The server fetches no URL; send the image itself, in base64.")
    try:
        return base64.b64decode(text.partition(",")[2] if text.startswith("data:") else text)
    except ValueError:
        return b""  # Unreadable, like any other damaged image, and no harm to its neighbours.


def _from_form(body: bytes, boundary: bytes | None, limits: Limits) -> Upload:
    upload = Upload()
    fields: list[Field] = []

    def on_file(file: File) -> None:
        _check_count(len(upload.images) + 1, limits)
        file.file_object.seek(0)
        upload.images.append(file.file_object.read())

    config = {"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELDS": _MOST_FIELDS}
    try:
        parser = FormParser(
            "multipart/form-data", fields.append, on_file, None, boundary, None, config
        )
        parser.write(body)
        parser.finalize()
        values = {part.field_name: part.value for part in fields}
        upload.top_k = Parameters.model_validate({"top_k": values.get(b"top_k")}).top_k
    except ValidationError as error:
        raise invalid(error.errors()) from error
    except (FormParserError, ValueError) as error:
        raise Refusal(400, f"The multipart body is malformed ({error}).") from error
    if b"--%b--" % (boundary or b"") not in body:  # The parser would say nothing.
        raise Refusal(400, "The multipart body is cut short; send it again.")
    upload.many = len(upload.images) > 1
    return upload


def _check_count(count: int, limits: Limits) -> None:
    if count > limits.images:
        raise Refusal(413, f"The request is over the limit of {limits.images} images.")
