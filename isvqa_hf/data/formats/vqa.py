"""VQA v1, v2 and VQA-CP: a questions file and, unless it is a test split, an annotations file."""

from functools import cache
from typing import Any

from isvqa_hf.data.formats.json_records import Document, Record
from isvqa_hf.data.reading import Reading
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example

_SAME_SPLIT = "Give the two files of one split."


def read_vqa(documents: list[Document], reading: Reading) -> list[Example]:
    asking = [document for document in documents if "question" in document.items[0]]
    answering = [document for document in documents if "answers" in document.items[0]]
    if len(asking) != 1 or len(answering) > 1:
        raise IsvqaError(
            f"{', '.join(str(document.path) for document in documents)}: VQA data is one "
            "questions file and its one annotations file. Give both after the same flag."
        )
    [questions] = asking
    annotations = _by_id(answering[0]) if answering else {}
    finder, asked = reading.finder(questions.path.parent), set()

    @cache
    def find_photo(subtype: str | None, image_id: str) -> str:
        # The questions of test-dev2015 are about the photos of test2015.
        splits = [subtype.replace("-dev", "")] if subtype else ["train2014", "val2014"]
        names = [f"COCO_{split}_{image_id:0>12}.jpg" for split in splits]
        return finder.first_existing([*names, *map("{}/{}".format, splits, names)])

    def read(position: int, place: str, item: Any) -> Example:
        record = Record(item, place)
        asked.add(question_id := record.text("question_id"))
        annotation = annotations.get(question_id)
        if answering and annotation is None:
            raise IsvqaError(
                f"{place}: question {question_id} is not in {answering[0].path}. {_SAME_SPLIT}"
            )
        # VQA-CP mixes COCO's splits, and names each photo's.
        subtype = (annotation or record).optional_text("coco_split")
        subtype = subtype or Record(questions.header, place).optional_text("data_subtype")
        return Example(
            question_id=question_id,
            question=record.text("question"),
            images=(find_photo(subtype, record.text("image_id")),),
            source=place,
            **(_answer_fields(annotation) if annotation else {}),
        )

    examples = reading.collect(questions.rows(), read)
    for question_id, annotation in annotations.items():
        if question_id not in asked:
            cause = f"question {question_id} is not in {questions.path}. {_SAME_SPLIT}"
            reading.problems.error("bad row", annotation.place, cause)
    return examples


def _by_id(document: Document) -> dict[str, Record]:
    annotations: dict[str, Record] = {}
    for record in document.records():
        if annotations.setdefault(record.text("question_id"), record) is not record:
            raise IsvqaError(f"{record.place}: this question_id is annotated twice. Keep one.")
    return annotations


def _answer_fields(annotation: Record) -> dict[str, Any]:
    return {
        "answers": annotation.texts("answers", inner="answer"),
        "question_type": annotation.optional_text("question_type"),
        "answer_type": annotation.optional_text("answer_type"),
        "consensus": annotation.optional_text("multiple_choice_answer"),
    }
