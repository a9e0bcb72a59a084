"""The application behind `isvqa serve`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from isvqa_hf import limits
from isvqa_hf.inference.protocol import Predictor, TrainingRecord
from isvqa_hf.metrics.wording import POOLED_TYPE
from isvqa_hf.serving.local_app import (
    Asking,
    json_reply,
    local_app,
    own_route,
    photo_reply,
    read_photo,
    read_request,
)

_SHOWN = 8


def create_app(predictor: Predictor, name: str = "") -> Starlette:
    """`name` is the model's, for the page."""
    # One at a time: torch uses every core, and memory stays flat.
    worker, previewer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    description = {"name": name} | describe(predictor.record)

    def answer(asking: Asking) -> dict[str, Any]:
        photos = asking.read_photos()
        found = predictor.explain(asking.question, photos, asking.top_k, asking.options)
        return found._asdict() | {"regions": [region._asdict() for region in found.regions]}

    async def ask(request: Request) -> Response:
        asking = await read_request(request)
        return json_reply(await asyncio.wrap_future(worker.submit(answer, asking)))

    async def preview(request: Request) -> Response:
        photo = await read_photo(request)
        return await asyncio.wrap_future(previewer.submit(lambda: photo_reply(photo.read())))

    async def about(request: Request) -> Response:
        return json_reply(description)

    routes = own_route("/ask", ask, "POST"), own_route("/preview", preview, "POST")
    return local_app("ask", [*routes, own_route("/about", about)])


def describe(record: TrainingRecord) -> dict[str, Any]:
    """A folder from the Hub has no whole questions, but the beginnings that many shared."""
    priors, scores = record.priors, record.validation or {}
    types = sorted(priors.counts, key=lambda name: -priors.counts[name].total()) if priors else []
    return {
        "is_trained": priors is not None and "rejected_accuracy" not in scores,
        "questions": record.questions,
        "types": [name for name in types if name != POOLED_TYPE][:_SHOWN],
        "answers": [answer for answer, _ in priors.totals.most_common(_SHOWN)] if priors else [],
        "validation": {
            key: scores.get(key) for key in ("accuracy", "guessing_accuracy", "count", "interval")
        }
        if scores
        else None,
        "most_photos": limits.MAX_IMAGES_PER_SET,
        "most_bytes": limits.MAX_REQUEST_BYTES,
        "most_characters": limits.MAX_QUESTION_CHARACTERS,
    }
