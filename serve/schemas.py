"""What the API takes and gives, for validation and for the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class Parameters(BaseModel):
    top_k: int | None = Field(None, ge=1)
    function_to_apply: Literal["softmax"] | None = None


class JsonBody(BaseModel):
    """Hugging Face's form. Images are in base64, bare or as data URLs."""

    inputs: str | list[str]
    parameters: Parameters | None = None


class Score(BaseModel):
    label: str
    score: float
    unfamiliar: bool | None = Field(
        None,
        description="Whether the image is unlike the model's own. The same in all of its scores, "
        "and absent if the model has no record of its images.",
    )


class Problem(BaseModel):
    error: str


class Failure(Problem):
    """Stands in for one image's answer, with the status that it would have got alone."""

    status: int


class Explanation(BaseModel):
    predictions: list[Score]
    image: str = Field(description="What the model saw, as a data URL.")
    heatmap: str | None = Field(description="That under a Grad-CAM map, if the model has one.")


class ModelInfo(BaseModel):
    name: str
    weights: str = Field(description="A digest of the weights, as in X-Model-Weights.")
    runtime: Literal["pytorch", "onnx"]
    precision: str
    classes: list[str]
    input_size: list[int]
    adapted: bool | None = Field(description="Unknown for an export.")
    recorded_unfamiliar_share: float | None = Field(
        description="The share of its own images that it flags; null if it has no record of them."
    )


class Status(BaseModel):
    status: str


Answer = list[Score] | list[list[Score] | Failure]

_BINARY = {"type": "string", "format": "binary"}
_JSON = JsonBody.model_json_schema(ref_template="#/components/schemas/{model}")
BODY_COMPONENTS = _JSON.pop("$defs")
# The routes read their own bodies, so that limits apply while the bytes arrive.
IMAGE_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "description": "Files may have any field name.",
                    "properties": {
                        "file": {"type": "array", "items": _BINARY},
                        "top_k": {"type": "integer", "minimum": 1},
                    },
                }
            },
            "application/octet-stream": {"schema": _BINARY},
            "application/json": {"schema": _JSON},
        },
    }
}

NAME_HEADER, WEIGHTS_HEADER = "X-Model-Name", "X-Model-Weights"
ANSWER_HEADERS = {
    NAME_HEADER: {"description": "The model, percent-encoded.", "schema": {"type": "string"}},
    WEIGHTS_HEADER: {"description": "Its weights, as in /models.", "schema": {"type": "string"}},
}

_CAUSES = {
    400: "The request is malformed, or holds no image.",
    401: "The server has an API key, and the request lacks it.",
    403: "The Host or Origin header is not one that the server accepts.",
    404: "There is no such model.",
    408: "The body took too long to arrive.",
    413: "The body, an image or the number of images is over its limit.",
    422: "No image could be read, or a parameter is wrong.",
    500: "The server failed; its log has the cause.",
    503: "The server is overloaded or not ready; see Retry-After.",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """OpenAPI entries for these statuses, or for all that an upload can get."""
    return {
        status: {"model": Problem, "description": _CAUSES[status]} for status in statuses or _CAUSES
    }
