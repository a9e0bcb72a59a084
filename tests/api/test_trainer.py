"""The trainers, used with the habits of transformers and TRL."""

import csv
import json

import pytest
import torch
from datasets import Dataset
from transformers import EarlyStoppingCallback, TrainingArguments

from isvqa_hf import (
    ChatTrainer,
    IsvqaError,
    IsvqaForQuestionAnswering,
    IsvqaTrainer,
    IsvqaTrainingArguments,
    RegionStore,
    create_model,
    finetune,
    load_predictor,
)

SMALL = {"extractor": "blobs", "text_encoder": "none", "hidden_size": 32, "language_layers": 1}


def plain_dataset(table):
    with table.open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["images"] = [str(table.with_name(name)) for name in row["images"].split("|")]
    return Dataset.from_list(rows)


@pytest.fixture(scope="module")
def train(rooms):
    return plain_dataset(rooms / "train.csv")


@pytest.fixture(scope="module")
def held(rooms):
    return plain_dataset(rooms / "validation.csv")


def test_a_name_and_a_dataset_give_a_calibrated_folder(tiny_blip, train, held, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    args = TrainingArguments(tmp_path, max_steps=2)
    trainer = IsvqaTrainer(tiny_blip, args=args, train_dataset=train, validation_fraction=0.4)
    assert trainer.train().global_step == 2
    trainer.save_model()
    assert (len(trainer.training), trainer.summary.scores.count) == (54, 36)
    saved = load_predictor(tmp_path)
    assert saved.processor.calibration.questions == 36
    pairs = zip(saved.predict(held), held["answer"], strict=True)
    right = [found["answer"] == truth for found, truth in pairs]
    assert trainer.score(held).accuracy == pytest.approx(100 * sum(right) / 36)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert not list(tmp_path.rglob("training_args.bin"))


def test_stock_arguments_keep_their_values(tmp_path):
    stock = TrainingArguments(tmp_path, eval_strategy="epoch", num_train_epochs=3, save_steps=7)
    args = IsvqaTrainingArguments.of(stock)
    for name in (
        "num_train_epochs",
        "learning_rate",
        "eval_strategy",
        "save_steps",
        "warmup_steps",
    ):
        assert getattr(args, name) == getattr(stock, name)
    assert (args.remove_unused_columns, args.hub_strategy) == (False, "end")
    assert (args.load_best_model_at_end, args.save_total_limit) == (False, None)


def test_the_usual_argmax_gives_the_trainers_accuracy(trained, held, tmp_path):
    def compute_metrics(output):
        logits, labels = output
        return {"usual": 100 * (logits.argmax(-1) == labels).mean()}

    model = IsvqaForQuestionAnswering.from_pretrained(trained)
    # Every third answer is made wrong, and the rows are not in the order of their sets.
    answers = ["pink" if n % 3 == 0 else answer for n, answer in enumerate(held["answer"])]
    data = held.remove_columns("answer").add_column("answer", answers).shuffle(seed=0)
    trainer = IsvqaTrainer(model, TrainingArguments(tmp_path), compute_metrics=compute_metrics)
    logits, labels, metrics = trainer.predict(data)
    assert 55 < metrics["test_accuracy"] < 67
    assert metrics["test_usual"] == pytest.approx(metrics["test_accuracy"])
    assert logits.shape == (36, 3)
    assert list(labels) == [model.config.label2id.get(answer, -100) for answer in data["answer"]]


def test_validation_during_training_counts_a_written_answer(tiny_blip, train, held, tmp_path):
    args = TrainingArguments(tmp_path)
    trainer = IsvqaTrainer(tiny_blip, args, train_dataset=train, eval_dataset=held)
    trainer.checklist = None  # Or its answers would be kept to the three colours.
    always_written = torch.tensor([0, 0, 0, 1e4], device=trainer.model.device)
    trainer.model.head.register_forward_hook(lambda head, inputs, logits: logits + always_written)
    bias = trainer.model.backbone.decoder.token_bias.weight
    giraffe = trainer.processing_class.tokenizer.vocab["giraffe"]
    bias.data = bias.data.index_fill(0, torch.tensor(giraffe, device=bias.device), 1e3)
    written = trainer.validator.answers(trainer.new_predictor(), trainer.validation).plain
    assert written[0].startswith("giraffe")
    data = held.remove_columns("answer").add_column("answer", written)
    assert trainer.evaluate(data)["eval_accuracy"] == 100


def test_callbacks_and_a_metric_of_ones_own_choose_the_checkpoint(train, held, tmp_path):
    values = iter([0.9, 0.5, 0.1])
    args = IsvqaTrainingArguments(tmp_path, max_steps=9, eval_steps=1, metric_for_best_model="own")
    trainer = IsvqaTrainer(
        args=args,
        train_dataset=train,
        eval_dataset=held,
        compute_metrics=lambda output: {"own": next(values)},
        callbacks=[EarlyStoppingCallback(2)],
        **SMALL,
    )
    assert (trainer.train().global_step, trainer.state.best_global_step) == (3, 1)
    assert args.learning_rate is None  # So the same arguments suit another model.


def test_a_finished_run_goes_on_with_more_epochs(train, tmp_path):
    for epochs, steps in ((1, 3), (1, 3), (2, 6)):
        args = IsvqaTrainingArguments(tmp_path, num_train_epochs=epochs)
        trainer = IsvqaTrainer(args=args, train_dataset=train, validation_fraction=0, **SMALL)
        assert trainer.train(resume_from_checkpoint=True).global_step == steps


def test_the_chat_trainer_is_alike(tiny_chat, train, held, tmp_path):
    model, processor = create_model(train, free_text=True, model_name_or_path=tiny_chat("llava"))
    with pytest.raises(IsvqaError, match="use ChatTrainer"):
        IsvqaTrainer(model, train_dataset=train, processing_class=processor)
    # In bf16, rounding decides between a random model's answers.
    args = IsvqaTrainingArguments(tmp_path, max_steps=1, precision="fp32")
    few = held.select(range(2))
    trainer = ChatTrainer(model, args, None, train, few, processor)
    trainer.train()
    trainer.save_model()
    answers, truths, _ = trainer.predict(few)
    assert list(truths) == list(few["answer"])
    saved = trainer.validator.answers(
        load_predictor(tmp_path, precision="fp32"), trainer.validation
    )
    assert saved.plain == list(answers)


def test_a_dataset_that_the_caller_prepared_is_used_as_it_is(train, held, tmp_path):
    model, processor = create_model(train, **SMALL)
    store = RegionStore.for_extractor(processor.extractor)
    prepared, args = processor.prepare(train, store), TrainingArguments(tmp_path, max_steps=1)
    trainer = IsvqaTrainer(model, args, processor.collator(store), prepared, held, processor)
    trainer.train()
    assert (trainer.train_dataset is prepared, trainer.summary.scores.count) == (True, 36)


def test_several_datasets_are_evaluated_by_name(train, held, tmp_path):
    args, several = TrainingArguments(tmp_path), {"held": held, "few": held.select(range(4))}
    trainer = IsvqaTrainer(args=args, train_dataset=train, eval_dataset=several, **SMALL)
    assert {"eval_held_accuracy", "eval_few_loss"} < trainer.evaluate().keys()


def test_finetune_takes_datasets(train, held, tmp_path):
    finetune(train_dataset=train, eval_dataset=held, output_dir=tmp_path, max_steps=1, **SMALL)
    assert json.loads((tmp_path / "results.json").read_text())["validation"]["count"] == 36


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_dataset": None}, "Say what to train on"),
        ({"learning_rate": 1}, "belongs in `args`"),
        ({"lossess": ["rubi"]}, "Did you mean --losses"),
        ({"free_text": True}, "Use ChatTrainer"),
        ({"model": torch.nn.Linear(1, 1)}, "cannot train a Linear"),
    ],
)
def test_a_mistake_gets_a_message(train, options, message):
    with pytest.raises(IsvqaError, match=message):
        IsvqaTrainer(**{"train_dataset": train} | options)


def test_a_chat_model_is_taught_the_answer_without_its_reasoning(tiny_chat, train, tmp_path):
    few = train.select(range(4))
    reasoned = few.map(lambda row: {"answer": f"<think>Is it pink?</think> {row['answer']}"})
    args = TrainingArguments(tmp_path)
    trainer = ChatTrainer(tiny_chat("llava"), args, train_dataset=reasoned, validation_fraction=0)
    assert list(trainer.train_dataset["reply"]) == list(few["answer"])


def test_int8_is_for_a_frozen_backbone_alone(tiny_blip, train, tmp_path):
    args = IsvqaTrainingArguments(tmp_path, precision="int8", use_cpu=True, max_steps=1)
    with pytest.raises(IsvqaError, match="int8 is for frozen networks"):
        IsvqaTrainer(tiny_blip, args, train_dataset=train.select(range(12)), lora_rank=2)
    trainer = IsvqaTrainer(tiny_blip, args, train_dataset=train.select(range(12)))
    assert trainer.train().training_loss > 0


def test_a_fold_that_trains_the_words_leaves_them_to_the_next(tiny_blip, train, tmp_path):
    args = IsvqaTrainingArguments(tmp_path, max_steps=2, learning_rate=0.1)
    flags = {"head_only": True, "train_word_embeddings": True}
    trainer = IsvqaTrainer(tiny_blip, args, train_dataset=train.select(range(12)), **flags)
    before = trainer.model.get_input_embeddings().weight.clone()
    with trainer.trained_on(trainer.training) as fold:
        assert not torch.equal(fold.model.get_input_embeddings().weight, before)
    assert torch.equal(trainer.model.get_input_embeddings().weight, before)
