"""Training a chat model to write its answers."""

import copy
import logging
import os
from dataclasses import fields, replace
from typing import Any

from torch import Tensor

from isvqa_hf.chat.loading import chat_config, open_chat, with_new_adapters
from isvqa_hf.chat.model import quickest_model
from isvqa_hf.chat.predictor import SEEN_COCO, ChatPredictor
from isvqa_hf.chat.trainer import ChatTrainer, answers_to_teach
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.upload import require_public_base
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.modeling.backbones.smolvlm.weights import DEFAULT_WEIGHTS
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import ModelArguments, PretrainingArguments
from isvqa_hf.utils import model_folder as layout

logger = logging.getLogger(__name__)

_LORA_RANK = 16
_OWN_FLAGS = ("free_text", "model_name_or_path", "lora_rank", "losses")
_VOCABULARY_FLAGS = ("max_answers", "min_answer_count", "answer_vocabulary")


class FreeTextJob:
    reads_photos = True
    folds_by_default = False  # Each fold would take minutes.
    seen_coco: str | None = SEEN_COCO

    def __init__(self, args: ModelArguments, data: DataArguments) -> None:
        _refuse_foreign_flags(args, data)
        self.args, self.region_store = args, data.region_store
        self.weights = args.model_name_or_path or DEFAULT_WEIGHTS
        self.goes_on = layout.published_model_type(self.weights) == layout.ADAPTERS
        self.seen_before = None
        if not self.goes_on:
            chat_config(os.path.expanduser(self.weights))
        elif args.lora_rank:
            raise IsvqaError(f"{self.weights} has its adapters already. Leave out --lora_rank.")
        elif (seen := SeenPhotos.read(layout.find_adapter_folder(self.weights))) is None:
            logger.warning(
                "%s does not list the photos that it was trained on. Validate on others.",
                self.weights,
            )
        else:
            self.seen_before = seen

    def new_trainer(
        self, training: list[Example], validation: list[Example], args: IsvqaTrainingArguments
    ) -> tuple[ChatTrainer, str]:
        if args.label_smoothing_factor:
            raise IsvqaError(
                "--free_text does not smooth labels. Leave out --label_smoothing_factor."
            )
        if not (training := [example for example in training if example.agreed_answer]):
            raise IsvqaError("No training question has an answer to learn. Add some.")
        network, processor, _ = open_chat(
            self.weights, args.precision, args.device, self.args.prompting, is_trainable=True
        )
        if not self.goes_on:
            revision = layout.commit_of(
                self.weights
            )  # Adapters fit only the weights that they saw.
            network = with_new_adapters(network, self.args.lora_rank or _LORA_RANK, revision)
        if args.push_to_hub:
            require_public_base(network.active_peft_config.base_model_name_or_path)
        processor.priors = AnswerPriors.from_examples(training).after(processor.priors)
        processor.calibration = None
        if not self.args.max_new_tokens:
            lengths = [processor.reply(answer).scored for answer in set(answers_to_teach(training))]
            longest = max(processor.prompting.max_new_tokens, *lengths)
            processor.prompting = replace(processor.prompting, max_new_tokens=longest)
        model = quickest_model(network, processor.end_ids, bool(args.activation_checkpointing))
        predictor = ChatPredictor(model, processor, args.precision)
        logger.info(
            "Teaching %s to answer %s questions; validating on %s.",
            self.weights,
            f"{len(training):,}",
            f"{len(validation):,}",
        )
        trainer = ChatTrainer(predictor, args, training, validation, self.region_store)
        return trainer, ""  # The run's other settings decide the features.

    def tuned(self, trainer: Any) -> ChatPredictor:
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        return trainer.predictor

    def untuned(self, tuned: ChatPredictor) -> ChatPredictor | None:
        """A copy that shares the frozen weights, and whose adapters add nothing."""
        if self.goes_on:
            return None
        frozen = {id(p): p for p in tuned.model.parameters() if not p.requires_grad}
        model = copy.deepcopy(tuned.model, frozen)
        for name, weights in model.named_parameters():
            if "lora_B" in name:
                weights.detach().zero_()
        return ChatPredictor(model, tuned.processor, tuned.precision)

    def order_weights(self, tuned: ChatPredictor) -> list[Tensor]:
        return []

    def methods(self, tuned: ChatPredictor) -> list[str]:
        return []


def _refuse_foreign_flags(args: ModelArguments, data: DataArguments) -> None:
    if isinstance(args, PretrainingArguments):
        raise IsvqaError("--free_text is for `isvqa train`. Use that command.")
    if args.lora_rank == 0:
        raise IsvqaError("--free_text trains adapters. Give --lora_rank 1 or more.")
    own = {*_OWN_FLAGS, *args.prompting}
    given = [
        f.name for f in fields(args) if f.name not in own and getattr(args, f.name) != f.default
    ]
    given += [
        name for name in _VOCABULARY_FLAGS if getattr(data, name) != getattr(DataArguments, name)
    ]
    if given := given + ["losses"] * bool(args.losses):
        raise IsvqaError(
            f"--{given[0]} is for models that choose among answers. Leave it or --free_text out."
        )
