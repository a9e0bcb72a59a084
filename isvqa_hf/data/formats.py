"""The field's JSON formats, told apart by content: VQA's, ISVQA's and LXMERT's."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES, coco_name
from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import Table, column_name
from isvqa_hf.data.tables.json_rows import (
    Document,
    Record,
    has_object_a_line,
    table_of_lines,
    table_of_records,
)
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.text import UNKNOWN_ANSWER
from isvqa_hf.utils.files import parse_json


def read_isvqa(documents: list[Document], reading: ReadOptions) -> list[Example]:
    [document] = documents
    finder = reading.finder(document.path.parent)

    @cache
    def find_photo(name: str) -> str:
        # The official files leave the extension out.
        suffixes = [""] if name.lower().endswith(PHOTO_SUFFIXES) else [".jpg", ".png"]
        return finder.first_existing([name + suffix for suffix in suffixes])

    def read(position: int, place: str, item: Any) -> Example:
        record = Record(item, place)
        return Example(
            question_id=record.text("question_id"),
            question=record.text("question_str"),
            images=tuple(map(find_photo, record.texts("image_names"))),
            answers=record.texts("answers") if "answers" in record.fields else (),
            accuracy_rule="isvqa",
            group=record.optional_text("group"),
            source=place,
        )

    return reading.collect(document.rows(), read)


# For each rule, the fewest people who earn an answer each score. None is the usual rule for ten.
_VOTES: dict[str | None, dict[float, int]] = {
    None: {0: 0, 0.3: 1, 0.6: 2, 0.9: 3, 1: 4},
    "isvqa": {0: 0, 0.5: 1, 1: 2},
    "simple": {0: 0, 0.33: 1, 0.67: 2, 1: 3},
}
_PEOPLE = 10


def read_lxmert(documents: list[Document], reading: ReadOptions) -> list[Example]:
    [document] = documents
    finder = reading.finder(document.path.parent)

    @cache
    def find_photo(stem: str) -> str:
        coco = coco_name(stem)
        folders = ["", f"{coco.split}/"] if coco and coco.split else [""]
        return finder.first_existing([f"{folder}{stem}.jpg" for folder in folders])

    def read(position: int, place: str, item: Any) -> Example:
        record = Record(item, place)
        return Example(
            question_id=record.text("question_id"),
            question=record.text("sent"),
            images=(find_photo(record.text("img_id")),),
            question_type=record.optional_text("question_type"),
            answer_type=record.optional_text("answer_type"),
            source=place,
            group=record.optional_text("group"),
            **({} if item.get("label") is None else _people(item["label"], place)),
        )

    return reading.collect(document.rows(), read)


def _people(label: Any, place: str) -> dict[str, Any]:
    """Answers that earn exactly the file's scores, so that one scorer serves every format."""
    if isinstance(label, dict) and all(isinstance(s, int | float) for s in label.values()):
        scores = {answer: round(score, 2) for answer, score in label.items()}
        for rule, votes in _VOTES.items():
            if votes.keys() >= set(scores.values()):
                answers = [answer for answer, score in scores.items() for _ in range(votes[score])]
                answers += [UNKNOWN_ANSWER] * (_PEOPLE - len(answers))
                return {"answers": tuple(answers), "accuracy_rule": rule}
    raise IsvqaError(
        f"{place}: 'label' is {label!r:.60}. Give each answer a score that an accuracy rule can "
        "give, such as 0.3, 0.6, 0.9 or 1."
    )


_SAME_SPLIT = "Give the two files of one split."
# The official rule leaves each person out in turn, so it would give a lone answer no credit.
_FEWEST_PEOPLE = 5


def is_vqa(first: dict[str, Any]) -> bool:
    """By a file's first record. TextVQA and others borrow the names, but not COCO's numbers."""
    if "question" not in first:
        return "question_id" in first and "answers" in first
    is_coco = "question_id" in first and str(first.get("image_id")).isdecimal()
    return is_coco and ("answers" not in first or "multiple_choice_answer" in first)


def read_vqa(documents: list[Document], reading: ReadOptions) -> list[Example]:
    asking = [document for document in documents if "question" in document.items[0]]
    answering = [document for document in documents if "answers" in document.items[0]]
    if not asking:
        raise IsvqaError(
            f"{_names(documents)}: VQA data is one questions file and its one annotations file. "
            "Give both after the same flag."
        )
    annotations = _by_id(answering)
    asked: set[str] = set()
    examples = [
        example
        for questions in asking
        for example in _read_questions(questions, answering, annotations, asked, reading)
    ]
    for question_id, annotation in annotations.items():
        if question_id not in asked:
            cause = f"question {question_id} is not in {_names(asking)}. {_SAME_SPLIT}"
            reading.problems.error("bad row", annotation.place, cause)
    return examples


def _names(documents: list[Document]) -> str:
    return ", ".join(str(document.path) for document in documents)


def _read_questions(
    questions: Document,
    answering: list[Document],
    annotations: dict[str, Record],
    asked: set[str],
    reading: ReadOptions,
) -> list[Example]:
    """Adds each question's id to `asked`."""
    finder = reading.finder(questions.path.parent)

    @cache
    def find_photo(subtype: str | None, image_id: str) -> str:
        # The questions of test-dev2015 are about the photos of test2015.
        splits = [subtype.replace("-dev", "")] if subtype else ["train2014", "val2014"]
        names = [f"COCO_{split}_{image_id:0>12}.jpg" for split in splits]
        path = finder.first_existing([*names, *map("{}/{}".format, splits, names)])
        if subtype or os.path.isfile(path):
            return path
        return finder.first_existing([path, finder.path(image_id)])

    def read(position: int, place: str, item: Any) -> Example:
        record = Record(item, place)
        asked.add(question_id := record.text("question_id"))
        annotation = annotations.get(question_id)
        if answering and annotation is None:
            raise IsvqaError(
                f"{place}: question {question_id} is not in {_names(answering)}. {_SAME_SPLIT}"
            )
        # VQA-CP mixes COCO's splits, and names each photo's.
        subtype = (annotation or record).optional_text("coco_split")
        subtype = subtype or Record(questions.header, place).optional_text("data_subtype")
        return Example(
            question_id=question_id,
            question=record.text("question"),
            images=(find_photo(subtype, record.text("image_id")),),
            source=place,
            group=record.optional_text("group"),
            **(_answer_fields(annotation) if annotation else {}),
        )

    return reading.collect(questions.rows(), read)


def _by_id(documents: list[Document]) -> dict[str, Record]:
    annotations: dict[str, Record] = {}
    for record in (record for document in documents for record in document.records()):
        if annotations.setdefault(record.text("question_id"), record) is not record:
            raise IsvqaError(f"{record.place}: this question_id is annotated twice. Keep one.")
    return annotations


def _answer_fields(annotation: Record) -> dict[str, Any]:
    answers = annotation.texts("answers", inner="answer")
    return {
        "answers": answers,
        "accuracy_rule": "official" if len(answers) >= _FEWEST_PEOPLE else None,
        "question_type": annotation.optional_text("question_type"),
        "answer_type": annotation.optional_text("answer_type"),
        "consensus": annotation.optional_text("multiple_choice_answer"),
    }


JsonReader = Callable[[list[Document], ReadOptions], list[Example]]

# With what gives the format away in a file's first record.
JSON_READERS: dict[JsonReader, Callable[[dict[str, Any]], bool]] = {
    read_isvqa: lambda first: "question_str" in first,
    read_lxmert: lambda first: "sent" in first and "img_id" in first,
    read_vqa: is_vqa,
}
_RECORD_LISTS = ("questions", "annotations", "data")
_TABLE_FIELDS = {"image", "images", "image_1", "file_name", "answer", "choices"}


def open_json(path: Path, reading: ReadOptions) -> Table | list[tuple[JsonReader, Document]]:
    """A table, or else the file's lists of records, each with the reader of its format."""
    text = reading.text(path)
    if has_object_a_line(text):
        return table_of_lines(path, text, reading)
    documents = _documents(path, parse_json(text, path))
    known = [(reader, part) for part in documents if (reader := _reader(part, reading))]
    if len(known) == len(documents):
        return known
    if len(documents) > 1:
        raise IsvqaError(f"{path}: holds several lists of records. Keep one, with all the fields.")
    return table_of_records(str(path), documents[0].rows(), reading)


def _documents(path: Path, content: Any) -> list[Document]:
    if not isinstance(content, dict):
        return [Document(path, {}, content)]
    if lists := [key for key in _RECORD_LISTS if isinstance(content.get(key), list)]:
        return [Document(path, content, content[key]) for key in lists]
    if content.keys() & {"question", "question_id", "messages", "conversations"}:
        return [Document(path, {}, [content])]  # JSON Lines, with one line.
    if _all_are(dict, content.get("data")):
        content = content["data"]
    if _all_are(dict, content):
        return [Document(path, {}, [{"question_id": key} | row for key, row in content.items()])]
    if _all_are(str | int | float, content):
        return [Document(path, {}, [{"question_id": k, "answer": v} for k, v in content.items()])]
    found = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if not found:
        raise IsvqaError(
            f"{path}: there are no records. Give a list of objects, one object a line, or an "
            "object of objects keyed by id."
        )
    return [Document(path, content, items) for items in found]


def _all_are(kind: Any, mapping: Any) -> bool:
    values = mapping.values() if isinstance(mapping, dict) else ()
    return bool(values) and all(isinstance(value, kind) for value in values)


def _reader(document: Document, reading: ReadOptions) -> JsonReader | None:
    first = next(document.records()).fields
    own_names = {*_TABLE_FIELDS, *map(column_name, reading.renamed.values())}
    if own_names & set(map(column_name, first)):
        return None
    return next((reader for reader, fits in JSON_READERS.items() if fits(first)), None)
