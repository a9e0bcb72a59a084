"""The application behind `isvqa label`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from isvqa_hf.checklist.label_files import ChangedMeanwhile
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_DECISION_BYTES, MAX_QUESTION_CHARACTERS
from isvqa_hf.serving.labelling import Labelling
from isvqa_hf.serving.local_app import json_reply, local_app, own_route, photo_reply, read_json


def create_label_app(labelling: Labelling) -> Starlette:
    # The files have a thread of their own, so that saving never waits for the model.
    clerk, model, previewer = (ThreadPoolExecutor(1) for _ in range(3))

    async def on(thread: ThreadPoolExecutor, work: Callable[..., Any], *args: Any) -> Any:
        return await asyncio.wrap_future(thread.submit(work, *args))

    async def show(request: Request) -> Response:
        """The named set, or else the next. The model then starts on the one after."""
        name = request.query_params.get("name")
        name = name or await on(clerk, labelling.next_set, request.query_params.get("tab", "")[:64])
        suggestions = await on(model, labelling.suggestions, name) if name else ()
        if upcoming := await on(clerk, labelling.upcoming):
            model.submit(labelling.suggestions, upcoming)
        return json_reply(await on(clerk, labelling.view, name, suggestions))

    async def photo(request: Request) -> Response:
        photos = labelling.checklist.sets[labelling.path_of(request.query_params.get("name"))]
        numbered = {str(view): path for view, path in enumerate(photos)}
        if not (path := numbered.get(request.query_params.get("view", ""))):
            raise HTTPException(404, "The set has no such photo.")
        return await on(previewer, photo_reply, path)

    async def decide(request: Request) -> Response:
        """Without answers, it takes the set's decision back."""
        body = await read_json(request, MAX_DECISION_BYTES)
        name, revision, given = _decision_in(body)
        labelling.path_of(name)

        def write() -> str:
            if given is None:
                labelling.undo(name, revision)
            else:
                labelling.save(name, revision, given)
            return labelling.revision_of(name)

        try:
            return json_reply({"revision": await on(clerk, write)})
        except ChangedMeanwhile as error:
            return json_reply({"error": str(error), "is_conflict": True}, 409)

    routes = [
        own_route("/set", show),
        own_route("/photo", photo),
        own_route("/decide", decide, "POST"),
    ]
    return local_app("label", routes)


def _decision_in(body: Any) -> tuple[str, str, dict[str, tuple[str, str]] | None]:
    match body:
        case {"name": str(name), "revision": str(revision), "answers": None}:
            return name, revision, None
        case {"name": str(name), "revision": str(revision), "answers": dict(answers)}:
            return name, revision, {question: _pair_in(pair) for question, pair in answers.items()}
    raise IsvqaError('Send {"name": ..., "revision": ..., "answers": ...}, as the page does.')


def _pair_in(pair: Any) -> tuple[str, str]:
    match pair:
        case [str(typed), str(suggested)] if len(typed) <= MAX_QUESTION_CHARACTERS:
            text = typed.encode(errors="replace").decode()
            return "".join(c if c >= " " else " " for c in text), suggested
    raise IsvqaError(
        f"An answer is text of at most {MAX_QUESTION_CHARACTERS:,} characters. Shorten it."
    )
