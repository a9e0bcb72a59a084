"""The requests and replies of `isvqa serve`. Its OpenAPI description is made from them."""

import base64
from typing import Any, BinaryIO, Literal, TypeVar

from fastapi import Request
from pydantic import BaseModel, Field, field_validator
from starlette.datastructures import FormData, UploadFile

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import (
    MAX_CHECKLIST_QUESTIONS,
    MAX_IMAGES_PER_SET,
    MAX_JSON_REQUEST_BYTES,
    MAX_REQUEST_BYTES,
)
from isvqa_hf.records import check_image_set
from isvqa_hf.serving.local_app import read_json, require_length, validated

_MOST_FIELDS = 8 + MAX_CHECKLIST_QUESTIONS
_IMAGES = {
    "application/json": {
        "description": "The photos in base64, in the cameras' order. A missing camera is null.",
        "items": {"type": ["string", "null"], "contentEncoding": "base64"},
    },
    "multipart/form-data": {
        "description": "The photos as files, in the cameras' order.",
        "items": {"type": "string", "contentMediaType": "application/octet-stream"},
    },
}


class AskRequest(BaseModel):
    question: str
    top_k: int = Field(5, ge=1, description="The most answers to give.")
    options: list[str] | None = Field(None, description="For multiple choice. Or join them by |.")

    @field_validator("options", mode="before")
    @classmethod
    def _split(cls, options: Any) -> Any:
        match options:
            case str(joined) | [str(joined)]:
                return [option.strip() for option in joined.split("|")] if joined else None
        return options


class ChecklistRequest(BaseModel):
    questions: list[str] | None = Field(
        None,
        min_length=1,
        max_length=MAX_CHECKLIST_QUESTIONS,
        description="By default the server's checklist. Each may end with its kind, as in [a | b].",
    )
    max_error: float | None = Field(None, ge=0, le=1, description="By default the server's own.")
    regions: bool = Field(False, description="Whether to say where the model looked.")


class AnswerKind(BaseModel):
    name: Literal["yes_no", "list", "amount", "text"]
    answers: list[str] = Field(description="All that a list, or yes or no, allows.")
    unit: str = Field(description="Of an amount.")


class Region(BaseModel):
    view: int = Field(description="The photo, from 0.")
    box: list[float] = Field(description="x1, y1, x2, y2, each from 0 to 1.")
    weight: float


class Answer(BaseModel):
    answer: str
    score: float | None = Field(description="The confidence, from 0 to 1, if the model gives one.")
    interval: list[float] | None = Field(None, description="The low and high end of an amount.")


class _Grounds(BaseModel):
    kind: AnswerKind
    record: str | None = Field(description="How the model did at this question in validation.")
    regions: list[Region] = []
    photo_shares: list[float] = Field([], description="Each photo's share in the answer.")
    declined: str | None = Field(None, description="Why the model gives no answer.")
    unusable: str | None = Field(None, description="Why a chat model's reply holds none.")


class AskReply(_Grounds):
    answers: list[Answer] = Field(description="The best first. Empty if the model gives none.")
    unfamiliar: bool = Field(description="If true, do not trust the answers.")
    reason: str | None = Field(description="How the question or the set is unlike training.")
    photo: int | None = Field(description="The photo, from 0, where the answer is one's number.")
    cut_to: str | None = Field(description="What the model read of a question that was too long.")


class ChecklistAnswer(Answer, _Grounds):
    question: str
    needs_person: bool
    reason: str | None = Field(None, description="Why a person should look.")
    unfamiliar: str | None = Field(None, description="How it is unlike training.")


class ChecklistReply(BaseModel):
    needs_person: bool = Field(description="Whether a person should look at any of the answers.")
    answers: list[ChecklistAnswer]


class Refusal(BaseModel):
    error: str = Field(description="The cause, and what to do.")


Shape = TypeVar("Shape", bound=BaseModel)
Upload = bytes | BinaryIO | None  # A form's file waits on the disk until its turn.


def described(shape: type[BaseModel]) -> dict[str, Any]:
    """A route's options. FastAPI cannot itself take one request as either JSON or a form."""
    schema, content = shape.model_json_schema(), {}
    for media, images in _IMAGES.items():
        photos = {"images": {"type": "array", "maxItems": MAX_IMAGES_PER_SET, **images}}
        required = ["images", *schema.get("required", ())]
        own = {"properties": photos | schema["properties"], "required": required}
        content[media] = {"schema": schema | own}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {"4XX": {"model": Refusal}},
        "response_model_exclude_unset": True,
    }


async def read_request(request: Request, shape: type[Shape]) -> tuple[Shape, list[Upload]]:
    """From a form with files, or from JSON with base64. Closing the request deletes its files."""
    photos: list[Upload]
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        form = await _read_form(request)
        fields, photos = _fields_in(form, shape), [*_uploads(form)]
        check_image_set(photos, "The request")
    else:
        fields = await read_json(request, MAX_JSON_REQUEST_BYTES)
        if not isinstance(fields, dict) or not isinstance(fields.get("images"), list):
            raise IsvqaError('Send {"images": [...], ...} with each photo in base64, or a form.')
        check_image_set(fields["images"], "The request")
        photos = [None if text is None else _decoded(text) for text in fields["images"]]
    if "question" in fields and "question" not in shape.model_fields:
        raise IsvqaError("This call takes `questions`, not `question`. Rename the field.")
    return validated(shape, fields), photos


async def read_photo(request: Request) -> BinaryIO:
    if len(uploads := _uploads(await _read_form(request))) != 1:
        raise IsvqaError("Send one photo, as the file `images` of a form.")
    return uploads[0]


def contents(photos: list[Upload]) -> list[bytes | None]:
    return [own if own is None or isinstance(own, bytes) else own.read() for own in photos]


async def _read_form(request: Request) -> FormData:
    require_length(request, MAX_REQUEST_BYTES)
    return await request.form(max_files=MAX_IMAGES_PER_SET, max_fields=_MOST_FIELDS)


def _fields_in(form: FormData, shape: type[BaseModel]) -> dict[str, Any]:
    fields: dict[str, Any] = {name: form.getlist(name) for name in form if name != "images"}
    for name in fields.keys() & shape.model_fields.keys() - {"options", "questions"}:
        if len(fields[name]) > 1:
            remedy = "Send several to /checklist, as `questions`." * (name == "question")
            raise IsvqaError(f"The request has `{name}` twice. {remedy or 'Give it once.'}")
        [fields[name]] = fields[name]
    return fields


def _uploads(form: FormData) -> list[BinaryIO]:
    uploads = form.getlist("images")
    if not all(isinstance(upload, UploadFile) for upload in uploads):
        raise IsvqaError("Send the photos themselves as files. No path or address is opened.")
    return [upload.file for upload in uploads if isinstance(upload, UploadFile)]


def _decoded(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError) as error:
        raise IsvqaError("Send each photo in base64. No path or address is opened.") from error
