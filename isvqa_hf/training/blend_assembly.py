"""The blend and processor that a run on a checklist starts from."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import TEXT, question_key
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.wording import FEWEST_SETS
from isvqa_hf.modeling.backbones.blend.backbone import SUMMARY, BlendBackbone
from isvqa_hf.modeling.backbones.blend.summaries import VOCABULARY_SIZES
from isvqa_hf.modeling.backbones.blend.table import PATCH_RIDGE, PHOTO_RIDGE, READER, Plan
from isvqa_hf.modeling.backbones.blip.weights import DEFAULT_WEIGHTS
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import QuestionFormat
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.processing.processor import MAX_QUESTION_TOKENS, IsvqaProcessor
from isvqa_hf.records import Example
from isvqa_hf.training import vocabulary
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.sources import ModelSource
from isvqa_hf.utils.pretrained import load_tokenizer
from isvqa_hf.vision.extractors import create_extractor
from isvqa_hf.vision.extractors.named import MAIN
from isvqa_hf.vision.extractors.patches import PatchExtractor, SummaryExtractor

logger = logging.getLogger(__name__)

ALREADY_FITTED = (
    "A blend is fitted to all of its labels at once, so it cannot go on from an earlier one. "
    "Train a new one on the old and the new labels together; their photos are not read again."
)
_FOREIGN_FLAGS = ("model_name_or_path", "extractor", "detector", "image_size", "region_budget")
_MOST_UNIQUE_ANSWERS = 0.5


def suits_blend(examples: Sequence[Example]) -> bool:
    """Whether this is a checklist with enough sets to learn from, and no free text to write."""
    if len({e.group or e.images for e in examples if e.answers}) < FEWEST_SETS:
        return False
    checklist, answers = Checklist.of(examples), defaultdict[str, Counter[Any]](Counter)
    for example in examples:
        if checklist.kind_of(example.question) == TEXT:
            answers[question_key(example.question)][example.agreed_answer] += 1
    own = (answers[question_key(question)] for question in checklist.questions)
    return checklist.is_fixed and not (
        any(example.options or example.kind == TEXT for example in examples)
        or any([*c.values()].count(1) > _MOST_UNIQUE_ANSWERS * c.total() for c in own)
    )


class BlendAssembly(ModelSource):
    """Cross-validation is part of a blend's fit, so nothing is held out unasked."""

    spreads_answers = True

    def __init__(
        self,
        args: ModelArguments,
        data: DataArguments,
        checkpoint: Path | None,
        settings: dict[str, Any],
    ) -> None:
        super().__init__(args, data, checkpoint)
        if given := [name for name in _FOREIGN_FLAGS if getattr(args, name)]:
            raise IsvqaError(
                f"--{given[0]} is not for a blend, whose networks are --image_encoder, "
                "--summary_encoder and --blip_model. Leave it out, or choose another --backbone."
            )
        self.settings = settings
        if not data.folds:
            data.validation_fraction = data.validation_fraction or 0.0

    def for_table(self, examples: list[Example]) -> tuple[ModelSource, list[Example]]:
        checklist = Checklist.of(examples)
        if not checklist.is_fixed or any(example.options for example in examples):
            raise IsvqaError(
                "A blend learns a checklist: the same few questions, without options, about most "
                "image sets. For this table, use --backbone blip."
            )
        known = set(map(question_key, checklist.questions))
        kept: list[Example] = []
        strays: list[Example] = []
        for example in examples:
            (kept if question_key(example.question) in known else strays).append(example)
        if strays:
            logger.warning(
                "%d rows are left out, because too few sets are asked their question, as in %s. "
                "Correct the wording, or use --backbone blip to learn from them.",
                len(strays),
                strays[0].source,
            )
        return self, checklist.applied_to(kept)

    def build(
        self, examples: Sequence[Example], training_args: IsvqaTrainingArguments
    ) -> tuple[IsvqaForQuestionAnswering, IsvqaProcessor]:
        args, plan = self.args, Plan.of(examples, Checklist.of(examples))
        patches: Any = create_extractor(
            PatchExtractor.name, args.image_encoder, grid_cells=args.grid_cells
        )
        extractors = {MAIN: patches}
        if not _is_off(args.summary_encoder):
            extractors[SUMMARY] = SummaryExtractor.create(args.summary_encoder)
        blip = None if _is_off(args.blip_model) else args.blip_model or DEFAULT_WEIGHTS
        tokenizer = load_tokenizer(blip) if blip else vocabulary.word_tokenizer([])

        ridges = dict(zip((PATCH_RIDGE, PHOTO_RIDGE), extractors.values(), strict=False))
        settings: dict[str, Any] = plan.settings | {
            "parts": [READER, *ridges],
            "summary_counts": {part: own.summary_count for part, own in ridges.items()},
            "vocabulary_sizes": list(VOCABULARY_SIZES),
            "first_question_token": (first := len(tokenizer)),
            "vocab_size": first + len(plan.numbers),
            "region_feature_size": patches.feature_size,
            "patches_per_photo": patches.cells,
            "summary_size": extractors[SUMMARY].feature_size if SUMMARY in extractors else 0,
        }
        config = IsvqaConfig(
            backbone=BlendBackbone.name, **BlendBackbone.preset | self.settings | settings
        )
        config.set_answers(plan.answers)
        model = IsvqaForQuestionAnswering(config)
        model.needs_start, model.backbone.blip_weights = True, blip
        openings = {QuestionFormat.mark_of(key): first + n - 1 for key, n in plan.numbers.items()}
        return model, IsvqaProcessor(
            tokenizer,
            extractors,
            plan.answers,
            AnswerPriors.from_examples(examples),
            max_question_tokens=args.max_question_tokens or MAX_QUESTION_TOKENS,
            question_format=replace(QuestionFormat.bert(tokenizer), own_openings=openings),
        )


def _is_off(name: str | None) -> bool:
    return name is not None and name.lower() == "none"
