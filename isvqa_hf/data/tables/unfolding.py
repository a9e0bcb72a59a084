"""Chat records and Label Studio's tasks, unfolded to one row a question."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import Table, Unreadable, items_of
from isvqa_hf.data.tables.json_rows import table_of_records
from isvqa_hf.errors import IsvqaError

_CHAT_COLUMNS = ("messages", "conversations", "conversation", "texts", "prompt", "completion")
_ASKING, _ANSWERING = ("user", "human"), ("assistant", "gpt", "model")
_PHOTO_MARK = re.compile(r"<image[ _]?\d*>")
_NO_CHAT = Unreadable(
    "holds no user's question. Give turns with 'role' and 'content', or 'from' and 'value'."
)
_UNPLACED = Unreadable(
    "holds a chat with more photos than <image> marks, so it is unclear which turn brings which. "
    "Give each photo a mark."
)


def unfold_chats(table: Table) -> Table:
    """Any other table is returned as it is."""
    chats = [name for name in _CHAT_COLUMNS if name in table.columns]
    if not chats or "question" in table.columns:
        return table
    chats = chats if chats[0] == "prompt" else chats[:1]
    photos = next((name for name in ("images", "image") if name in table.columns), "images")
    added = [photos, "question", "answer", *(["question_id"] if "id" in table.columns else [])]
    columns = list(dict.fromkeys([*(name for name in table.columns if name not in chats), *added]))
    # Some records may have `image` and others `images`.
    for plural in {"images", "answers"} & set(columns):
        columns = [name for name in columns if name != plural[:-1]]

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for place, row in table.rows:
            turns = [turn for name in chats for turn in _turns(name, row.get(name))]
            exchanges = _exchanges(turns) or [{"question": _NO_CHAT, "shown": []}]
            shown = [exchange.pop("shown") for exchange in exchanges]
            sets = _sets_shown(shown, row.get(photos) or row.get("image"), place)
            for number, (exchange, own) in enumerate(zip(exchanges, sets, strict=True), 1):
                unfolded = row | exchange | {photos: own}
                if (own_id := row.get("question_id", row.get("id"))) is not None:
                    unfolded["question_id"] = own_id if number == 1 else f"{own_id}-{number}"
                yield place, unfolded

    return replace(table, columns=columns, rows=rows(), headers=None)


def _sets_shown(shown: list[list[Any]], listed: Any, place: str) -> list[Any]:
    """Each question's photos. A record's own list fills the places that its turns mark."""
    if not listed:
        return [list(filter(None, photos)) for photos in shown]
    counts = [len(photos) for photos in shown]
    if len(set(counts) - {0}) < 2:
        return [listed] * len(shown)
    photos = items_of(listed, place)
    if len(photos) > counts[-1]:
        return [_UNPLACED] * len(shown)
    return [photos[: count or 1] for count in counts]


def _turns(column: str, cell: Any) -> Iterator[tuple[Any, Any]]:
    """Each speaker, and what they said."""
    if isinstance(cell, str) and column in ("prompt", "completion"):
        yield "user" if column == "prompt" else "assistant", cell
    for turn in cell if isinstance(cell, list) else ():
        if not isinstance(turn, dict):
            continue
        if "user" in turn:  # The Cauldron keeps a question with its answer.
            yield from ((role, turn.get(role)) for role in ("user", "assistant"))
        else:
            role = turn.get("role") or turn.get("from")
            yield str(role).strip().lower(), turn.get("content", turn.get("value"))


def _exchanges(turns: list[tuple[Any, Any]]) -> list[dict[str, Any]]:
    """Each question with its answer, and the photos that the chat has shown up to there.

    A photo that is only marked, and is listed elsewhere in the record, is None.
    """
    exchanges: list[dict[str, Any]] = []
    shown: list[Any] = []
    for role, content in turns:
        text, photos = _text_and_photos(content)
        shown = shown + photos if photos else shown
        is_open = bool(exchanges) and "answer" not in exchanges[-1]
        if role in _ASKING:
            earlier = exchanges.pop()["question"] if is_open else ""
            question = f"{earlier}\n{_PHOTO_MARK.sub('', text)}".strip()
            exchanges.append({"question": question, "shown": shown})
        elif role in _ANSWERING and is_open:
            exchanges[-1]["answer"] = text
    return exchanges


def _text_and_photos(content: Any) -> tuple[str, list[Any]]:
    texts, photos = [], []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append("" if part is None else str(part))
        elif part.get("type") in ("image", "image_url"):
            photo = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            photo = photo.get("url", photo) if isinstance(photo, dict) else photo
            photos += [photo.removeprefix("file://") if isinstance(photo, str) else photo]
        else:
            texts.append(str(part.get("text") or ""))
    text = "\n".join(filter(None, texts))
    return text, photos or [None] * len(_PHOTO_MARK.findall(text))


def unfold_tasks(table: Table) -> Table:
    """Label Studio's own JSON, with a row for each annotation, as its CSV has."""
    if not {"data", "annotations"} <= set(table.columns) or "question" in table.columns:
        return table
    rows = []
    for place, task in table.rows:
        try:
            kept = [done for done in task["annotations"] if not done.get("was_cancelled")]
            for done in kept or [{"result": []}]:
                results = [result for result in done["result"] if "from_name" in result]
                cells = task["data"] | {result["from_name"]: result["value"] for result in results}
                rows.append((place, {"id": task.get("id")} | cells))
        except (KeyError, TypeError, AttributeError) as error:
            raise IsvqaError(f"{place}: it is not a Label Studio task. Export it again.") from error
    return replace(table_of_records(table.name, rows, ReadOptions()), folder=table.folder)
