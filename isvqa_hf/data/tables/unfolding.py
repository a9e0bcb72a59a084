"""Chat records and the wide layout of a checklist, unfolded to one row a question."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from isvqa_hf.data.tables.base import Table, Unreadable, is_question
from isvqa_hf.data.tables.delimited import unshield

_CHAT_COLUMNS = ("messages", "conversations", "conversation", "texts", "prompt", "completion")
_ASKING, _ANSWERING = ("user", "human"), ("assistant", "gpt", "model")
_PHOTO_MARK = re.compile(r"<image[ _]?\d*>")
_NO_CHAT = Unreadable(
    "holds no user's question. Give turns with 'role' and 'content', or 'from' and 'value'."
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
            for number, exchange in enumerate(_exchanges(turns) or [{"question": _NO_CHAT}], 1):
                shown = exchange.pop("shown", None)
                unfolded = row | exchange | {photos: row.get(photos) or row.get("image") or shown}
                if (own_id := row.get("question_id", row.get("id"))) is not None:
                    unfolded["question_id"] = own_id if number == 1 else f"{own_id}-{number}"
                yield place, unfolded

    return replace(table, columns=columns, rows=rows(), headers=None)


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
    """Each question with its answer, and the photos that the chat has shown up to there."""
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
    return "\n".join(filter(None, texts)), list(filter(None, photos))


def unfold_checklist(table: Table) -> Table:
    """A header with a question mark is a question, and a blank cell under it is left out.

    Any other table is returned as it is.
    """
    questions = {
        column: unshield(" ".join(header.split()))
        for column, header in zip(table.columns, table.headers or table.columns, strict=True)
        if is_question(header)
    }
    if not questions or {"question", "answer", "answers"} & set(table.columns):
        return table
    kept = [name for name in table.columns if name not in (*questions, "question_id")]

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for place, row in table.rows:
            for column, question in questions.items():
                if (answer := row.get(column)) not in ("", None):
                    answer = unshield(answer) if isinstance(answer, str) else answer
                    yield place, row | {"question": question, "answer": answer}

    return replace(table, columns=[*kept, "question", "answer"], rows=rows(), headers=None)
