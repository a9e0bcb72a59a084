"""The trainer for `--free_text`: adapters learn the tokens of each question's answer."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset, concatenate_datasets
from torch.utils.data import DataLoader
from transformers.trainer_utils import EvalLoopOutput

from isvqa_hf.chat.batches import Batch, Turn
from isvqa_hf.chat.loading import restore_adapters, save_adapters
from isvqa_hf.chat.predictor import ChatPredictor
from isvqa_hf.data.dataset import examples_of, holding, to_dataset
from isvqa_hf.metrics.accuracy import given_answers, merge_spellings
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.set_trainer import SetTrainer

_LEARNING_RATE, _QUESTIONS_PER_SET, _EPOCHS = 2e-4, 4, 3


class ChatTrainer(SetTrainer):
    """Each validation writes its answers, and so measures what a user will get."""

    def __init__(
        self,
        predictor: ChatPredictor,
        args: IsvqaTrainingArguments,
        training: Sequence[Example],
        validation: Sequence[Example],
        region_store: str | None = None,
    ) -> None:
        self.predictor, self.region_store = predictor, region_store
        examples = [*training, *validation]
        batches, keys = predictor.batches_for(examples, region_store)
        wordings = [predictor.prompting.wording(e.question, e.options) for e in examples]
        answers = answers_to_teach(examples)
        columns = {
            "row": range(len(examples)),
            # For the sampler, which brings questions of one set and of one length together.
            "photo_keys": [[path and keys[path] for path in e.images] for e in examples],
            "input_ids": predictor.processor.tokenizer(wordings, verbose=False).input_ids,
        }

        def collate(rows: Sequence[dict[str, Any]]) -> Batch:
            reply = predictor.processor.reply
            return batches(
                [
                    Turn(wordings[n], examples[n].images, examples[n].source, reply(answers[n]))
                    for n in (row["row"] for row in rows)
                ]
            )

        def dataset(part: slice) -> Dataset:
            own = Dataset.from_dict({name: list(values[part]) for name, values in columns.items()})
            joined = concatenate_datasets([to_dataset(examples[part]), own], axis=1)
            return holding(joined, examples[part])

        args.fill_in(_LEARNING_RATE, _QUESTIONS_PER_SET, _EPOCHS)
        super().__init__(
            predictor.model,
            args,
            train_dataset=dataset(slice(len(training))),
            eval_dataset=dataset(slice(len(training), None)) if validation else None,
            data_collator=collate,
            processing_class=predictor.processor,
        )

    def evaluation_loop(
        self,
        dataloader: DataLoader[Any],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        args, dataset = self.args, dataloader.dataset
        examples, metrics = examples_of(dataset), {}
        if args.metric_for_best_model.endswith("loss"):  # Otherwise it is not worth a second pass.
            stock = super().evaluation_loop(dataloader, description, True, None, metric_key_prefix)
            metrics = stock.metrics or {}
        start, end = (len(examples) * (args.process_index + n) // args.world_size for n in (0, 1))
        own = self.predictor.predict(examples[start:end], self.region_store, args.eval_batch_size)
        answers = gather_object([found["answer"] for found in own])
        metrics |= self.metrics_of(answers, dataset, metric_key_prefix)
        return EvalLoopOutput(answers, None, metrics, len(examples))

    def restore(self, checkpoint: Path) -> None:
        restore_adapters(self.model.network, checkpoint)

    def write(self, folder: Path, is_checkpoint: bool) -> None:
        self.processing_class.save_pretrained(folder)
        save_adapters(self.model.network, folder)


def answers_to_teach(examples: Sequence[Example]) -> list[str]:
    """Each question's agreed answer in the table's commonest spelling, or its option's letter."""
    counts = Counter(answer for answers in given_answers(examples) for answer in answers)
    spellings = {answer_key(answer): answer for answer in merge_spellings(counts)}
    return [
        LETTERS[e.options.index(answer)] if e.options else spellings.get(e.key_of(answer), answer)
        for e in examples
        for answer in [e.agreed_answer or ""]
    ]
