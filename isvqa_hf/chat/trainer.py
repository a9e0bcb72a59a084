"""The trainer for `--free_text`: adapters learn the tokens of each question's answer."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np
import torch
from datasets import Dataset, concatenate_datasets
from torch.utils.data import DataLoader
from transformers import Trainer
from transformers.trainer_utils import EvalLoopOutput

from isvqa_hf.chat.batches import Batch, Turn
from isvqa_hf.chat.loading import (
    chat_config,
    open_chat,
    restore_adapters,
    save_adapters,
    with_new_adapters,
)
from isvqa_hf.chat.model import ChatModel, quickest_model
from isvqa_hf.chat.predictor import SEEN_COCO, ChatPredictor
from isvqa_hf.chat.processor import ChatProcessor
from isvqa_hf.data.dataset import examples_of, to_dataset
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.upload import require_public_base
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.accuracy import given_answers, merge_spellings
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.modeling.backbones.smolvlm.weights import DEFAULT_WEIGHTS
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key
from isvqa_hf.training.arguments import INT8_REFUSAL, DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.base import BaseTrainer
from isvqa_hf.training.model_arguments import ModelArguments, PretrainingArguments
from isvqa_hf.training.parsing import FREE_TEXT_DEFAULTS
from isvqa_hf.training.sources import ModelSource
from isvqa_hf.utils import model_folder as layout

logger = logging.getLogger(__name__)

_LORA_RANK, _LEARNING_RATE, _QUESTIONS_PER_SET, _EPOCHS = 16, 2e-4, 4, 3
_OWN_FLAGS = ("free_text", "model_name_or_path", "lora_rank", "losses")
_VOCABULARY_FLAGS = ("max_answers", "min_answer_count", "answer_vocabulary")


class ChatAssembly(ModelSource):
    """A chat model with new adapters, or with those of an earlier run."""

    seen_coco = SEEN_COCO
    _opened: Any = None

    def __init__(
        self, args: ModelArguments, data: DataArguments, checkpoint: Path | None = None
    ) -> None:
        super().__init__(args, data, checkpoint)
        _refuse_foreign_flags(args, data)
        self.weights = args.model_name_or_path or DEFAULT_WEIGHTS
        self.continues_adapter = layout.published_model_type(self.weights) == layout.ADAPTERS
        if not self.continues_adapter:
            chat_config(os.path.expanduser(self.weights))
        elif args.lora_rank:
            raise IsvqaError(f"{self.weights} has its adapters already. Leave out --lora_rank.")
        else:
            self.continue_from(layout.find_adapter_folder(self.weights))

    def build(
        self, examples: Sequence[Example], training_args: IsvqaTrainingArguments
    ) -> tuple[ChatModel, ChatProcessor]:
        args = training_args
        if args.precision == "int8":
            raise IsvqaError(INT8_REFUSAL)
        if not (examples := [example for example in examples if example.agreed_answer]):
            raise IsvqaError("No training question has an answer to learn. Add some.")
        if self._opened is None:  # Once, for all folds.
            takes_fp16 = args.precision_was_auto or args.fp16
            how = args.precision, args.device, self.args.prompting, takes_fp16
            self._opened = open_chat(self.weights, *how, is_trainable=True)
        network, processor = _sharing_frozen_weights(self._opened[0]), copy.copy(self._opened[1])
        if not self.continues_adapter:
            revision = layout.commit_of(self.weights)  # Adapters fit only the weights they saw.
            network = with_new_adapters(network, self.args.lora_rank or _LORA_RANK, revision)
        if args.push_to_hub:
            require_public_base(network.active_peft_config.base_model_name_or_path)
        processor.priors = AnswerPriors.from_examples(examples).after(processor.priors)
        if processor.familiar or not self.continues_adapter:
            processor.familiar = FamiliarWording.of(examples, processor.familiar)
        if not self.args.max_new_tokens:
            lengths = [processor.reply(answer).scored for answer in set(answers_to_teach(examples))]
            longest = max(processor.prompting.max_new_tokens, *lengths)
            processor.prompting = replace(processor.prompting, max_new_tokens=longest)
        model = quickest_model(network, processor.end_ids, bool(args.activation_checkpointing))
        return model, processor

    def untuned(self, tuned: ChatPredictor) -> ChatPredictor | None:
        """A copy whose adapters add nothing."""
        if self.continues_adapter:
            return None
        model = _sharing_frozen_weights(tuned.model)
        for name, weights in model.named_parameters():
            if "lora_B" in name:
                weights.detach().zero_()
        return ChatPredictor(model, tuned.processor, tuned.precision)


def _sharing_frozen_weights(module: Any) -> Any:
    return copy.deepcopy(module, {id(p): p for p in module.parameters() if not p.requires_grad})


class ChatTrainer(BaseTrainer):
    """`IsvqaTrainer`, for teaching any image-text-to-text model to write its answers.

    It takes the same arguments. Its predictions and labels are text, and it smooths no labels.
    """

    source_class = ChatAssembly
    default_args = FREE_TEXT_DEFAULTS

    model: ChatModel
    processing_class: ChatProcessor  # type: ignore[assignment]

    def processor_for(self, model: Any, given: Any) -> ChatProcessor:
        if not (isinstance(model, ChatModel) and isinstance(given, ChatProcessor)):
            raise IsvqaError(
                "ChatTrainer takes a chat model's name or folder, or the model and the processor "
                "of create_model(free_text=True). Pass the processor as processing_class."
            )
        return given

    def prepare_run(self, args: IsvqaTrainingArguments) -> None:
        args.label_smoothing_factor = 0.0  # `IsvqaTrainingArguments` have it on by default.
        args.fill_in(_LEARNING_RATE, _QUESTIONS_PER_SET, _EPOCHS)
        if self.model.network.dtype == torch.float16:  # Its gradients underflow unless scaled.
            args.fp16, args.bf16, args.mixed_precision = True, False, "fp16"
        self.training = [example for example in self.training if example.agreed_answer]
        self._predictor = ChatPredictor(self.model, self.processing_class, args.precision)
        self._predictor.checklist = self.checklist
        counts = f"{len(self.training):,}", f"{len(self.validation):,}"
        logger.info("Teaching a chat model to answer %s questions; validating on %s.", *counts)

    def encode(self, examples: Sequence[Example]) -> Dataset:
        _, keys = self._predictor.batches_for(examples, self.source.data.region_store)
        wordings = list(map(self._predictor.wording, self._predictor.with_kinds(examples)))
        columns = {
            "wording": wordings,
            "reply": answers_to_teach(examples),
            # For the sampler, which brings questions of one set and of one length together.
            "photo_keys": [[path and keys[path] for path in e.images] for e in examples],
            "input_ids": self.processing_class.tokenizer(wordings, verbose=False).input_ids,
        }
        return concatenate_datasets([to_dataset(examples), Dataset.from_dict(columns)], axis=1)

    def collator_for(self, dataset: Dataset) -> Any:
        if own := self._options["data_collator"]:
            return own
        batches, _ = self._predictor.batches_for(
            examples_of(dataset), self.source.data.region_store
        )
        reply = self.processing_class.reply

        def collate(rows: Sequence[dict[str, Any]]) -> Batch:
            return batches(
                [
                    Turn(r["wording"], tuple(r["images"]), r["source"], reply(r["reply"]))
                    for r in rows
                ]
            )

        return collate

    def new_predictor(self) -> ChatPredictor:
        return self._predictor

    def forward_pass(
        self, dataloader: DataLoader[Any], answers: list[str], wanted: bool, prefix: str
    ) -> EvalLoopOutput:
        metrics: Any = {}
        if self.args.metric_for_best_model.endswith("loss"):  # Else it is not worth a second pass.
            stock = Trainer.evaluation_loop(self, dataloader, "Evaluation", True, None, prefix)
            metrics = stock.metrics
        truths = [e.agreed_answer or "" for e in examples_of(dataloader.dataset)] if wanted else []
        return EvalLoopOutput(np.array(answers), np.array(truths), metrics, len(answers))

    def restore(self, checkpoint: Path) -> None:
        restore_adapters(self.model.network, checkpoint)

    def write_checkpoint(self, folder: Path) -> None:
        self.save_weights(self.model, self.processing_class, folder)

    def save_weights(self, model: Any, processor: Any, folder: Path) -> None:
        processor.save_pretrained(folder)
        save_adapters(model.network, folder)


def answers_to_teach(examples: Sequence[Example]) -> list[str]:
    """Each question's agreed answer in the table's commonest spelling, or its option's letter."""
    counts = Counter(answer for answers in given_answers(examples) for answer in answers)
    spellings = {answer_key(answer): answer for answer in merge_spellings(counts)}
    return [
        LETTERS[e.options.index(answer)] if e.options else spellings.get(e.key_of(answer), answer)
        for e in examples
        for answer in [e.agreed_answer or ""]
    ]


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
