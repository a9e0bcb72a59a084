"""The application behind `isvqa serve`."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from fastapi import Depends, FastAPI, Request, Response

from isvqa_hf import limits
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.photos import photo_set
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.protocol import Predictor, TrainingRecord
from isvqa_hf.kinds import TEXT, split_kind
from isvqa_hf.metrics.questions import QuestionFigures, alerts_of, figures_for
from isvqa_hf.metrics.wording import POOLED_TYPE
from isvqa_hf.serving.local_app import json_reply, local_app, on, photo_reply, with_named_regions
from isvqa_hf.serving.messages import (
    AskReply,
    AskRequest,
    ChecklistReply,
    ChecklistRequest,
    Upload,
    contents,
    described,
    read_photo,
    read_request,
)

_SHOWN = 8


def create_app(predictor: Predictor, name: str = "", checklist: Checklist | None = None) -> FastAPI:
    """`name` is the model's, for the page. `checklist` takes the place of the model's own."""
    # One at a time: torch uses every core, and memory stays flat.
    worker, previewer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    record, own = predictor.record, predictor.checklist
    checklist = checklist or (own if own and own.is_fixed else None)
    rows = (record.validation or {}).get("per_question", {}).values()
    figures = list(map(QuestionFigures.from_dict, rows))
    description = describe(record, figures) | {
        "name": name,
        "checklist": checklist.questions if checklist else [],
    }

    def record_at(question: str) -> str | None:
        found = figures_for(question, figures)
        if not found:
            return None
        return f"On {found.title}: {found.record}" if found.is_type else found.record

    def answer(asked: AskRequest, photos: list[Upload]) -> dict[str, Any]:
        found = predictor.explain(
            asked.question, contents(photos), asked.top_k, asked.options or ()
        )
        question, kind = split_kind(asked.question, "The question")
        return with_named_regions(found._asdict()) | {
            "kind": (kind or (own.kind_of(question) if own else TEXT)).to_json(),
            "record": None if found.unfamiliar else record_at(question),
            "unfamiliar": bool(found.unfamiliar),
            "reason": found.unfamiliar,
        }

    def answer_all(asked: ChecklistRequest, photos: list[Upload]) -> dict[str, Any]:
        if not (questions := asked.questions or checklist):
            raise IsvqaError(
                "This model was trained on no checklist. Send `questions`, or start the server "
                "with --questions."
            )
        found = predictor.answer_checklist(
            contents(photos), questions, asked.max_error, asked.regions
        )
        answers = list(map(with_named_regions, found))
        for one in answers:
            one["record"] = None if "unfamiliar" in one else record_at(one["question"])
        return {"needs_person": any(one["needs_person"] for one in found), "answers": answers}

    app = local_app(
        "ask",
        title="Questions about sets of photos",
        dependencies=[Depends(_deleting_uploads)],
    )

    @app.post("/checklist", response_model=ChecklistReply, **described(ChecklistRequest))
    async def answer_checklist(request: Request) -> Any:
        """All of the checklist's answers about one set, and whether a person should look."""
        return await on(worker, answer_all, *await read_request(request, ChecklistRequest))

    @app.post("/ask", response_model=AskReply, **described(AskRequest))
    async def ask(request: Request) -> Any:
        """The best answers to one question about one set, and where the model looked."""
        return await on(worker, answer, *await read_request(request, AskRequest))

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request, page: int = 0) -> Response:
        """A TIFF file may hold several of the set's photos."""

        def reply(file: BinaryIO) -> Response:
            pages = photo_set(file.read())
            response = photo_reply(pages[page % len(pages)] or b"")
            response.headers["X-Pages"] = str(len(pages))
            return response

        return await on(previewer, reply, await read_photo(request))

    @app.get("/about", include_in_schema=False)
    async def about() -> Response:
        return json_reply(description)

    return app


async def _deleting_uploads(request: Request) -> AsyncIterator[None]:
    try:
        yield
    finally:
        await request.close()


def describe(record: TrainingRecord, figures: list[QuestionFigures]) -> dict[str, Any]:
    """A folder from the Hub has no freely worded questions, but the beginnings that many shared."""
    priors, scores = record.priors, record.validation or {}
    types = sorted(priors.counts, key=lambda name: -priors.counts[name].total()) if priors else []
    return {
        "is_trained": priors is not None and "rejected_accuracy" not in scores,
        "questions": record.questions[:_SHOWN],
        "types": [name for name in types if name != POOLED_TYPE][:_SHOWN],
        "answers": [answer for answer, _ in priors.totals.most_common(_SHOWN)] if priors else [],
        "alerts": alerts_of(figures),
        "has_own_figures": any(not own.is_type for own in figures),
        "validation": {
            key: scores.get(key) for key in ("accuracy", "guessing_accuracy", "count", "interval")
        }
        if scores
        else None,
        "most_photos": limits.MAX_IMAGES_PER_SET,
        "most_bytes": limits.MAX_REQUEST_BYTES,
        "most_characters": limits.MAX_QUESTION_CHARACTERS,
    }
