"""The application behind `isvqa label`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response

from isvqa_hf.checklist.typed_answers import DoubtfulAnswer
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_DECISION_BYTES
from isvqa_hf.serving.labelling import ChangedMeanwhile, Decision, Labelling
from isvqa_hf.serving.local_app import (
    json_reply,
    local_app,
    on,
    photo_reply,
    read_json,
    validated,
    with_named_regions,
)
from isvqa_hf.serving.progress import progress_of
from isvqa_hf.serving.suggesting import Suggester

logger = logging.getLogger(__name__)

_LONGEST_ANSWER = 2000
_SECONDS_BETWEEN_LOOKS = 2  # At the label files, which a spreadsheet may save at any time.

Tab = Annotated[str, Query(max_length=64)]


@dataclass(frozen=True)
class Rewording:
    old: str | None
    new: str


def create_label_app(
    labelling: Labelling, suggester: Suggester, commands: Sequence[str] = ()
) -> FastAPI:
    """`commands` are those to run once the labels are there."""
    # The files have a thread of their own, so that nothing but a suggestion waits for a model.
    clerk, previewer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    taught = None

    def catch_up() -> None:
        nonlocal taught
        with labelling.sets.up_to_date():
            changes = labelling.sets.files.changes
        if taught is None or taught[0] != changes:
            taught = changes, labelling.lessons()
        suggester.update(taught[1], labelling.upcoming())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                with suppress(IsvqaError, OSError):  # The page's next request meets it too.
                    await on(clerk, catch_up)
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

        watcher = asyncio.create_task(watch())
        yield
        watcher.cancel()
        await on(clerk, catch_up)
        if commands and labelling.sides():
            logger.info("The labels are saved. Next:\n  %s", "\n  ".join(commands))
        suggester.close()

    app = local_app("label", lifespan=lifespan, openapi_url=None)

    async def clerk_reply(work: Callable[[], Any]) -> Response:
        try:
            return json_reply(await on(clerk, work))
        except ChangedMeanwhile as error:
            return json_reply({"error": str(error), "is_conflict": True}, 409)
        except DoubtfulAnswer as error:
            return json_reply({"error": str(error)} | vars(error), 422)

    @app.get("/set")
    async def show(tab: Tab = "", name: str | None = None, back: bool = False) -> Response:
        """The named set, or with `back` the one saved before it, or else the next."""

        def find() -> dict[str, Any]:
            if rewording := labelling.rewording():
                return {"rewording": rewording}
            found = labelling.saved_before(name) if back else name or labelling.next_set(tab)
            if not found:
                return {}
            view = labelling.view(found, tab)
            catch_up()
            return {"set": view}

        return await clerk_reply(find)

    @app.get("/suggestions")
    async def suggest(name: str, tab: Tab = "") -> Response:
        shown = await on(clerk, labelling.to_suggest, name, tab)
        found = await asyncio.to_thread(suggester.suggest, shown) if shown else {}
        return json_reply({question: with_named_regions(own) for question, own in found.items()})

    @app.get("/photo")
    async def photo(name: str, content: str, view: int, whole: bool = False) -> Response:
        """The address holds the photos' fingerprint, so a browser never shows earlier ones."""
        path = await on(clerk, labelling.photo, name, content, view)
        return await on(previewer, photo_reply, path, whole)

    @app.post("/decide")
    async def decide(request: Request) -> Response:
        decision = validated(Decision, await read_json(request, MAX_DECISION_BYTES))
        answers = decision.answers and _as_cells(decision.answers)
        decision = replace(decision, answers=answers, suggested=_as_cells(decision.suggested))
        return await clerk_reply(lambda: labelling.save(decision))

    @app.post("/reword")
    async def reword(request: Request) -> Response:
        given = validated(Rewording, await read_json(request, MAX_DECISION_BYTES))
        return await clerk_reply(lambda: labelling.reword(given.old, given.new))

    @app.get("/saved")
    async def search(words: Annotated[str, Query(max_length=200)] = "") -> Response:
        return await clerk_reply(lambda: labelling.search(words))

    @app.get("/progress")
    async def progress() -> Response:
        return await clerk_reply(lambda: progress_of(labelling, suggester) | {"commands": commands})

    return app


def _as_cells(answers: dict[str, str]) -> dict[str, str]:
    if any(len(answer) > _LONGEST_ANSWER for answer in answers.values()):
        raise IsvqaError(f"An answer has at most {_LONGEST_ANSWER:,} characters. Shorten it.")
    return {
        question: "".join(c if c >= " " else " " for c in answer.encode(errors="replace").decode())
        for question, answer in answers.items()
    }
