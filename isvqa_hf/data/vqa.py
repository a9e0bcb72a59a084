"""The official VQA layout: a questions file and, unless it is a test split, an annotations file."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from isvqa_hf.data.json_records import Record, records
from isvqa_hf.data.photo_paths import first_existing
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example


def read_vqa(documents: dict[Path, dict[str, Any]], image_root: Path | None) -> list[Example]:
    asking = [path for path, content in documents.items() if "questions" in content]
    answering = [path for path, content in documents.items() if "annotations" in content]
    if len(asking) != 1 or len(answering) > 1:
        raise IsvqaError(
            f"{', '.join(map(str, documents))}: VQA data is one questions file and its one "
            "annotations file. Give both after the same flag."
        )
    header = documents[asking[0]]
    find_photo = cache(
        partial(_find_photo, image_root or asking[0].parent, header.get("data_subtype"))
    )

    annotations: dict[str, Record] = {}
    for path in answering:
        for record in records(path, documents[path]["annotations"]):
            if annotations.setdefault(record.text("question_id"), record) is not record:
                raise IsvqaError(f"{record.place}: this question_id is annotated twice. Keep one.")

    examples = []
    for record in records(asking[0], header["questions"]):
        question_id = record.text("question_id")
        annotation = annotations.get(question_id)
        if answering and annotation is None:
            raise IsvqaError(
                f"{record.place}: question {question_id} is not in {answering[0]}. "
                "Give the two files of one split."
            )
        examples.append(
            Example(
                question_id=question_id,
                question=record.text("question"),
                images=(find_photo(record.text("image_id")),),
                source=record.place,
                **(_answer_fields(annotation) if annotation else {}),
            )
        )

    if unasked := annotations.keys() - {example.question_id for example in examples}:
        raise IsvqaError(
            f"{annotations[min(unasked)].place}: question {min(unasked)} is not in {asking[0]}. "
            "Give the two files of one split."
        )
    return examples


def _answer_fields(annotation: Record) -> dict[str, Any]:
    return {
        "answers": annotation.texts("answers", inner="answer"),
        "question_type": annotation.optional_text("question_type"),
        "answer_type": annotation.optional_text("answer_type"),
        "consensus": annotation.optional_text("multiple_choice_answer"),
    }


def _find_photo(image_root: Path, subtype: object, image_id: str) -> str:
    # The questions of test-dev2015 are about the photos of test2015.
    splits = [str(subtype).replace("-dev", "")] if subtype else ["train2014", "val2014"]
    names = [
        f"{folder}COCO_{split}_{image_id:0>12}.jpg"
        for split in splits
        for folder in ("", f"{split}/")
    ]
    return first_existing(image_root, names)
