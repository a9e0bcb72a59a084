"""The model and processor that a run starts from."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from isvqa_hf.data.answers import choose_answers, read_answer_list
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.backbones.blend import BlendBackbone
from isvqa_hf.modeling.combinations import (
    backbone_of,
    losses_of,
    require_text_scoring,
    require_working_methods,
)
from isvqa_hf.modeling.config import WRITTEN_ANSWER, IsvqaConfig
from isvqa_hf.modeling.counting.numbers import with_all_numbers
from isvqa_hf.modeling.counting.settings import has_counting_module
from isvqa_hf.modeling.loading.warm_start import config_of, family_of, read_weights
from isvqa_hf.modeling.loading.weights import PretrainedWeights
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.pretraining import IsvqaForPreTraining
from isvqa_hf.processing.processor import MAX_QUESTION_TOKENS, IsvqaProcessor
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key
from isvqa_hf.training import vocabulary
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.blend_assembly import ALREADY_FITTED, BlendAssembly, suits_blend
from isvqa_hf.training.model_arguments import (
    DEFAULT_TEXT_ENCODER,
    ModelArguments,
    PretrainingArguments,
)
from isvqa_hf.training.sources import ModelSource
from isvqa_hf.utils.model_folder import find_model_folder
from isvqa_hf.vision.choice import choose_extractor, with_detector
from isvqa_hf.vision.extractors import (
    EXTRACTORS,
    BlankExtractor,
    detector,
)
from isvqa_hf.vision.extractors.named import MAIN, Extractors
from isvqa_hf.vision.extractors.patches import PatchExtractor
from isvqa_hf.vision.imports.boxes import SOURCE_PREFIX
from isvqa_hf.vision.manifest import stored_identity
from isvqa_hf.vision.naming import COLOR_NAMES

FOR_PHOTOS = "blip"
FOR_BOXES = "boxes"
FOR_REGIONS = IsvqaConfig.backbone

_LAYER_FLAGS = (
    *("text_encoder", "tokenizer_name", "train_word_embeddings", "hidden_size", "language_layers"),
)
_REGION_FLAGS = (
    *("extractor", "image_encoder", "grid_cells", "detector", "region_budget"),
    *("count_aware", "count_across_views"),
)


def default_backbone(args: ModelArguments, region_store: str | None) -> type[Backbone]:
    """The pretrained model, unless the flags describe a small one or the store is for one."""
    pretrained, small = BACKBONES[FOR_PHOTOS], BACKBONES[FOR_REGIONS]
    stored = stored_identity(Path(region_store).expanduser()) if region_store else None
    if isinstance(args, PretrainingArguments) or any(
        name in args.config_settings for name in small.Settings.__dataclass_fields__
    ):
        return small
    if args.summary_encoder or args.blip_model or "rare_answer_boost" in args.config_settings:
        return BlendBackbone
    if stored and stored.get("source", "").startswith(SOURCE_PREFIX):
        return BACKBONES[FOR_BOXES]
    if any(getattr(args, name) for name in _LAYER_FLAGS) or (
        stored and stored.get("name") not in (default_extractor(), PatchExtractor.name)
    ):
        return small
    if given := [name for name in _REGION_FLAGS if getattr(args, name)]:
        raise IsvqaError(
            f"--{given[0]} does not say which model to train. Add --backbone: {FOR_REGIONS} is a "
            "small model that reads any regions, blip is a more accurate one that can take a "
            "--detector, and blend learns a checklist."
        )
    return pretrained


def default_extractor() -> str:
    """The extractor of a run that is given no flag for one."""
    own = BACKBONES[FOR_PHOTOS].extractor
    return own.name if own else "grid"


logger = logging.getLogger(__name__)

_EXTRACTOR_FLAGS = ("extractor", "image_encoder", "detector", "grid_cells", "image_size")
_INHERITED = ("losses", "count_aware", "count_across_views", "plugins")


class Assembly(ModelSource):
    """One of our own backbones, whose head chooses among the training answers."""

    def __init__(
        self, args: ModelArguments, data: DataArguments, checkpoint: Path | None = None
    ) -> None:
        super().__init__(args, data, checkpoint)
        if args.free_text:
            raise IsvqaError("free_text trains a chat model. Use ChatTrainer.")
        if idle := sorted(args.prompting.keys() - {"image_size"}):
            raise IsvqaError(f"--{idle[0]} is for --free_text. Add that, or leave it out.")
        self.is_pretraining = isinstance(args, PretrainingArguments)
        config = config_of(args.model_name_or_path) if args.model_name_or_path else None
        self.earlier = config if isinstance(config, IsvqaConfig) else None
        if self.earlier and backbone_of(self.earlier).learns_checklist:
            raise IsvqaError(ALREADY_FITTED)
        family = family_of(config) if args.model_name_or_path else None
        self.backbone = self._choose_backbone(family)
        args.text_encoder = args.text_encoder or DEFAULT_TEXT_ENCODER
        self.weights = args.model_name_or_path or self.backbone.default_weights
        self.from_family_weights = bool(family or (self.weights and not args.model_name_or_path))

        self.settings = args.config_settings
        if args.count_across_views and not self.backbone.counts:
            self.settings.setdefault("count_aware", True)
        inherited = {name: getattr(self.earlier, name) for name in _INHERITED if self.earlier}
        self.plan = IsvqaConfig(backbone=self.backbone.name, **inherited | self.settings)
        self._label_users = [
            loss.name
            for loss in losses_of(self.plan, for_training=True)
            if loss.needs_labelled_regions
        ]
        require_working_methods(self.plan)
        self._refuse_foreign_flags()
        for name in args.idle_settings(self.plan):
            logger.warning("--%s has no effect with this backbone and these methods.", name)

        self.reads_photos = self.backbone.reads_images
        self.seen_coco = self.backbone.seen_coco if self.from_family_weights else None
        self.folds_by_default = not (self.earlier or self.is_pretraining)
        if self.earlier:
            self.continue_from(find_model_folder(str(self.weights)))

    def _choose_backbone(self, family: type[Backbone] | None) -> type[Backbone]:
        if self.args.backbone:
            return BACKBONES[self.args.backbone]
        # The default may have changed since a resumed run began.
        config = self.earlier or (self.checkpoint and config_of(str(self.checkpoint)))
        if isinstance(config, IsvqaConfig):
            return backbone_of(config)
        if self.args.model_name_or_path:
            return family or BACKBONES[FOR_REGIONS]
        return default_backbone(self.args, self.data.region_store)

    def for_table(self, examples: list[Example]) -> tuple[ModelSource, list[Example]]:
        """Where nothing asks for a backbone, a checklist gets the blend."""
        args = self.args
        wishes = args.backbone, args.model_name_or_path, args.image_size, args.lora_rank
        is_open = self.backbone.name == FOR_PHOTOS and not (
            any(wishes)
            or self.checkpoint
            or self.data.answer_vocabulary
            or "head_only" in self.settings
        )
        if not (self.backbone.learns_checklist or (is_open and suits_blend(examples))):
            return self, examples
        return BlendAssembly(args, self.data, self.checkpoint, self.settings).for_table(examples)

    def _refuse_foreign_flags(self) -> None:
        for name in ("summary_encoder", "blip_model"):
            if getattr(self.args, name) and not self.backbone.learns_checklist:
                raise IsvqaError(f"--{name} is for --backbone blend. Add that, or leave it out.")
        own = self.backbone.extractor
        taken = {*own.flags} - {"image_encoder"} if own else {*_EXTRACTOR_FLAGS}
        taken |= {"detector"} if own and own.takes_detector_beside else set()
        foreign = [name for name in _EXTRACTOR_FLAGS if name not in taken]
        foreign += [] if self.backbone.takes_any_regions else ["region_budget"]
        if given := [name for name in foreign if getattr(self.args, name)]:
            raise IsvqaError(
                f"--{given[0]} is for regions, and {self.backbone.name} reads photos with its own "
                "vision tower. Leave it out, or choose another --backbone."
            )

    def build(
        self, examples: Sequence[Example], training_args: IsvqaTrainingArguments
    ) -> tuple[IsvqaForQuestionAnswering, IsvqaProcessor]:
        args = self.args
        if self.plan.count_across_views and all(e.image_count == 1 for e in examples):
            raise IsvqaError(
                "--count_across_views would sit idle: every set has one image. "
                "Use --count_aware, or the counter backbone, without it."
            )
        if choosing := next((example for example in examples if example.options), None):
            require_text_scoring(self.plan, choosing.source)
        earlier = self._earlier_processor
        priors = AnswerPriors.from_examples(examples)
        answers = self._answers(priors, earlier)
        extractors = self._extractors
        extractor = extractors[MAIN]
        has_parts = bool(extractors.object_names) or any(e.image_count > 1 for e in examples)
        if has_parts and self.backbone.adds_counts and not self.data.answer_vocabulary:
            answers = with_all_numbers(answers)
        answers += [WRITTEN_ANSWER] * self.backbone.writes_when_tuned
        settings: dict[str, Any] = {"region_feature_size": extractor.feature_size}
        settings |= self.backbone.settings_for(self.settings, examples, extractor)
        settings |= self.backbone.part_settings(extractors)
        if "masked_regions" in self.plan.objectives and extractor.object_names:
            settings |= {"object_names": extractor.object_names, "color_names": list(COLOR_NAMES)}

        model, tokenizer = self._model(answers, examples, settings, earlier)
        if not model.config.own_vocabulary:
            model.train_words(args.train_word_embeddings)
            loaded = model.loading_report.loaded if model.loading_report else []
            for name, loss in model.losses.items():
                if not any(tensor.startswith(f"losses.{name}.") for tensor in loaded):
                    loss.start(model.backbone, tokenizer)
        limit = args.max_question_tokens or (
            earlier.max_question_tokens if earlier else MAX_QUESTION_TOKENS
        )
        return model, IsvqaProcessor(
            tokenizer,
            extractors,
            answers,
            priors.after(earlier.priors if earlier else None),
            max_question_tokens=min(limit, model.config.max_position_embeddings),
            question_format=model.backbone.question_format(tokenizer),
            region_budget=args.region_budget or (earlier.region_budget if earlier else None),
            familiar=self._familiar(examples, earlier),
            rare_token_ids=vocabulary.rare_token_ids(tokenizer, examples, earlier)
            if model.config.own_vocabulary
            else (),
        )

    def untuned(self, tuned: IsvqaPredictor) -> IsvqaPredictor | None:
        if not (self.from_family_weights and self.backbone.answers_untuned):
            return None
        own = tuned.processor
        model, processor = load_untuned(str(self.weights), own.extractor, self._pretrained)
        processor.priors, processor.region_budget = own.priors, own.region_budget
        return IsvqaPredictor(model, processor, tuned.device, tuned.precision)

    def _familiar(
        self, examples: Sequence[Example], earlier: IsvqaProcessor | None
    ) -> FamiliarWording | None:
        if earlier and earlier.familiar is None:  # Its own questions would count as unfamiliar.
            return None
        return FamiliarWording.of(examples, earlier.familiar if earlier else None)

    def _answers(self, priors: AnswerPriors, earlier: IsvqaProcessor | None) -> list[str]:
        data = self.data
        answers = choose_answers(
            priors, data.max_answers, data.min_answer_count, data.answer_vocabulary
        )
        if earlier and not data.answer_vocabulary:
            old = [answer for answer in earlier.answers if answer != WRITTEN_ANSWER]
            known = set(map(answer_key, old))
            answers = old + [new for new in answers if answer_key(new) not in known]
        if len(answers) < 2:
            raise IsvqaError("Training needs at least two different answers to learn. Add more.")
        return answers

    def _model(
        self,
        answers: list[str],
        examples: Sequence[Example],
        settings: dict[str, Any],
        earlier: IsvqaProcessor | None,
    ) -> tuple[IsvqaForQuestionAnswering, PreTrainedTokenizerBase]:
        args = self.args
        model_class = IsvqaForPreTraining if self.is_pretraining else IsvqaForQuestionAnswering
        weights = self._pretrained
        if weights is None or weights.settings.get("own_vocabulary"):
            questions = [example.question for example in examples]
            tokenizer = vocabulary.word_tokenizer(questions, earlier.tokenizer if earlier else None)
            settings |= {"vocab_size": len(tokenizer), "own_vocabulary": True}
        else:
            name = args.tokenizer_name or weights.name
            tokenizer = vocabulary.pretrained_tokenizer(name, weights.settings["vocab_size"])
        settings["mask_token_id"] = tokenizer.mask_token_id

        if weights is not None:
            return model_class.from_weights(weights, answers, settings), tokenizer
        if args.lora_rank:
            raise IsvqaError("--lora_rank adapts pretrained layers. Name some, or leave it out.")
        settings = self.backbone.scratch_settings(settings)
        spread = 0.55 / settings["hidden_size"] ** 0.5  # BERT's 0.02 at its width of 768.
        config = IsvqaConfig(backbone=self.backbone.name, initializer_range=spread, **settings)
        config.set_answers(answers)
        return model_class(config), tokenizer

    # What follows is read once, for all folds and the untuned model.

    @cached_property
    def _earlier_processor(self) -> IsvqaProcessor | None:
        return IsvqaProcessor.from_pretrained(str(self.weights)) if self.earlier else None

    @cached_property
    def _pretrained(self) -> PretrainedWeights | None:
        args = self.args
        source = self.weights or (str(args.text_encoder).lower() != "none" and args.text_encoder)
        old_answers = args.answer_list and read_answer_list(Path(args.answer_list))
        return read_weights(source, self.backbone.name, old_answers or None) if source else None

    @cached_property
    def _extractors(self) -> Extractors:
        args, earlier, counts = self.args, self._earlier_processor, has_counting_module(self.plan)
        if not self.backbone.reads_images:
            return Extractors(BlankExtractor())
        if args.extractor and not EXTRACTORS[args.extractor].reads_photos:
            raise IsvqaError(f"{self.backbone.name} needs regions. Choose another --extractor.")
        if earlier and not any(getattr(args, name) for name in _EXTRACTOR_FLAGS):
            extractors = earlier.extractors
        elif self.backbone.extractor:
            own = self.backbone.create_extractors(
                self.weights,
                args.detector or (detector.DEFAULT_DETECTOR if self._label_users else None),
                image_size=args.image_size,
            )
            extractors = Extractors(own)
        else:
            needs_objects = self._label_users or self.is_pretraining or counts
            extractor = choose_extractor(
                args.extractor,
                with_detector(args.image_encoder) if needs_objects else "grid",
                self.data.region_store,
                args.image_encoder,
                args.detector,
                args.grid_cells,
                args.image_size,
            )
            extractors = Extractors(extractor)
        extractor = extractors[MAIN]
        if earlier and extractors.identities != earlier.extractors.identities:
            raise IsvqaError(
                f"{args.model_name_or_path} was trained on another extractor's features. "
                "Leave out the flags that choose one, to use its own."
            )
        if self._label_users and not extractors.object_names:
            raise IsvqaError(
                f"{self._label_users[0]} needs labelled regions, and the {extractor.name} "
                "extractor has none. Train with --extractor detector, or leave it out of --losses."
            )
        if counts and not extractor.has_boxes:
            raise IsvqaError(
                "Counting needs boxes, and the imported features have none. "
                "Import them with their _info.npy files, or train without counting."
            )
        return extractors
