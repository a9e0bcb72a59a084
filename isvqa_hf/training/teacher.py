"""Distillation: a larger model labels the training questions, about other photos too."""

import hashlib
import json
import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from isvqa_hf.data.image_sets import SeenPhotos, keys_at_hand, photo_marks
from isvqa_hf.data.photo_paths import photos_at
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.inference.protocol import Answer
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import Example, check_image_set
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json, write_json

logger = logging.getLogger(__name__)

ANSWERS_FILE = "teacher_answers.json"
_TOP_K = 10


def seen_by(teacher: str) -> SeenPhotos | None:
    """Its answers would give away what it learnt about a validation photo."""
    is_ours = layout.published_model_type(teacher) == layout.MODEL_TYPE
    return SeenPhotos.read(layout.find_model_folder(teacher)) if is_ours else None


def borrowed_questions(
    training: Sequence[Example], validation: Sequence[Example], args: ModelArguments, seed: int
) -> list[Example]:
    """For each training set and each unlabelled one, questions that were asked about others."""
    unlabelled = [
        Example("", "", images, source="--unlabelled_photos")
        for name in args.unlabelled_photos or ()
        for images in _sets_at(Path(name).expanduser())
    ]
    keys = keys_at_hand([*unlabelled, *validation]) if unlabelled else {}
    held_out = photo_marks(validation, keys)
    sets = [*training, *(e for e in unlabelled if held_out.isdisjoint(photo_marks([e], keys)))]
    rng, asked, borrowed = random.Random(seed), {(e.images, e.question) for e in training}, []
    for one in {example.images: example for example in sets}.values():
        for other in rng.sample(training, min(args.teacher_questions, len(training))):
            if (one.images, other.question) not in asked:
                asked.add((one.images, other.question))
                borrowed.append(Example("", other.question, one.images, source=one.source))
    return borrowed


def _sets_at(path: Path) -> list[tuple[str, ...]]:
    """A photo is a set of one. In a folder, so is each photo, and each subfolder is a set."""
    folders = sorted(path.glob("[!.]*/")) if path.is_dir() else []
    photos = [
        photo for photo in photos_at(str(path.absolute())) if not (folders and Path(photo).is_dir())
    ]
    sets = [tuple(photos_at(str(folder.absolute()))) for folder in folders]
    for folder, images in zip(folders, sets, strict=True):
        check_image_set(images, str(folder))
    return [(photo,) for photo in photos] + sets


def teacher_answers(
    teacher: str, examples: Sequence[Example], args: IsvqaTrainingArguments
) -> list[list[Answer]]:
    """They are kept in the output folder, so that a resumed run need not ask again."""
    keys, path = keys_at_hand(examples), Path(str(args.output_dir), ANSWERS_FILE)
    asked = [[e.question, [photo and keys[photo] for photo in e.images]] for e in examples]
    digest = hashlib.sha256(json.dumps([teacher, asked]).encode()).hexdigest()
    if path.is_file() and (kept := read_json(path))["asked"] == digest:
        return kept["model_labelled_answers"]
    logger.info(
        "%s answers %s questions, which are then model-labelled.", teacher, f"{len(examples):,}"
    )
    predictor = IsvqaPredictor.from_pretrained(teacher, args.device, args.precision)
    answers = predictor.rank(examples, _TOP_K)
    if args.should_save:
        write_json(path, {"asked": digest, "model_labelled_answers": answers})
    return answers


def taught(
    examples: Sequence[Example], answers: list[list[Answer]], processor: IsvqaProcessor, rule: str
) -> tuple[list[Example], list[dict[int, float]]]:
    """The examples, each with an answer, and their targets: people's credit plus the teacher's."""
    labelled: list[Example] = []
    targets: list[dict[int, float]] = []
    for example, ranked in zip(examples, answers, strict=True):
        labels = processor.soft_labels(example, rule) if example.answers else {}
        for found in ranked:
            said = Example("", example.question, example.images, (found["answer"],))
            for index in processor.soft_labels(said):
                labels[index] = labels.get(index, 0.0) + found["score"]
        labelled.append(replace(example, answers=example.answers or (ranked[0]["answer"],)))
        targets.append(labels)
    return labelled, targets
