import logging

import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from isvqa_hf import Example, IsvqaProcessor, RegionStore, load_annotations
from isvqa_hf.modeling.inputs import QuestionFormat
from isvqa_hf.processing.batching import SetGroupedSampler, batches_in_set_order, set_order
from isvqa_hf.vision.extractors import BlobExtractor


@pytest.fixture
def make(tiny_bert):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)

    def make(answers=("Red", "green"), **options):
        return IsvqaProcessor(tokenizer, BlobExtractor(), answers, **options)

    return make


def tokens(processor, question):
    return " ".join(processor.tokenizer.convert_ids_to_tokens(processor.tokenize([question])[0]))


def test_a_question_mark_is_always_there_once(make):
    spellings = {tokens(make(), text) for text in ("what color", "What color ?", "what color??")}
    assert spellings == {"[CLS] what color ? [SEP]"}


def test_mask_token_survives_a_cut_which_is_counted(make, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("isvqa_hf"), "propagate", True)
    processor = make(
        question_format=QuestionFormat.bert(make().tokenizer, with_mask=True), max_question_tokens=6
    )
    assert tokens(processor, "what color") == "[CLS] what color ? [MASK] [SEP]"
    assert not caplog.text
    assert tokens(processor, "what color is the wall") == "[CLS] what color is [MASK] [SEP]"
    assert "1 of 1 questions were cut" in caplog.text


def test_a_question_that_the_tokenizer_cannot_read_is_pointed_out(make, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("isvqa_hf"), "propagate", True)
    make().tokenize(["what color", "какого цвета стена", "what is red"])
    assert "cannot read part of 1 of 3 questions, such as 'какого цвета стена'" in caplog.text


def test_special_tokens_in_a_question_stay_text(make):
    assert tokens(make(), "what [SEP]").count("[SEP]") == 1


@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (["five", "<unk>", "four", "five"], {1: 1.0, 2: 0.5}),
        (["5"] * 7 + ["4"] * 2 + ["3"], {1: 1.0, 2: 0.6}),
        (["Four."], {2: 1.0}),
        (["zebra"], {}),
    ],
)
def test_soft_labels_are_the_credit_each_answer_would_earn(make, answers, labels):
    example = Example("0", "q", ("a",), tuple(answers))
    assert make(["<unk>", "5", "four"]).soft_labels(example) == pytest.approx(labels)


def test_unk_is_never_predicted(make):
    probabilities = make(["<unk>", "", "x"]).answer_probabilities(torch.tensor([[9.0, 9.0, 0.0]]))
    assert probabilities.tolist() == [[0, 0, 1]]


def test_a_batch_holds_each_set_once_and_equals_the_direct_call(make, rooms, tmp_path):
    processor = make()
    store = RegionStore.for_extractor(processor.extractor, tmp_path)
    prepared = processor.prepare(load_annotations(rooms / "train.csv").select(range(6)), store)
    batch = processor.collator(store)([prepared[row] for row in (2, 4, 3)])
    assert batch["set_index"].tolist() == [0, 1, 0]
    assert batch["labels"].tolist() == [[0, 1], [0, 0], [1, 0]]  # Green, unknown, red.

    direct = processor(images=prepared[4]["images"], text=prepared[4]["question"])
    for name in ("input_ids", "region_features", "region_boxes", "region_views", "view_counts"):
        assert torch.equal(direct[name][0], batch[name][1])


@given(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=40), st.integers(1, 5))
def test_orders_visit_every_question_once(keys, group_size):
    prepared = Dataset.from_dict(
        {"photo_keys": [[key] for key in keys], "input_ids": [[1]] * len(keys)}
    )
    sampler = SetGroupedSampler(prepared, group_size, batch_size=2, seed=0)
    assert sorted(sampler) == sorted(set_order(prepared)) == list(range(len(sampler)))


def test_sampler_keeps_runs_together_and_follows_the_epoch():
    rows = [{"photo_keys": [str(row % 10)], "input_ids": [1] * (row % 10)} for row in range(40)]
    sampler = SetGroupedSampler(Dataset.from_list(rows), group_size=2, batch_size=4, seed=0)
    first = list(sampler)
    lengths = [row % 10 for row in first]
    assert lengths[:16] == sorted(lengths[:16]) != sorted(lengths)[:16]
    assert [row % 10 for row in first[::2]] == [row % 10 for row in first[1::2]]
    assert list(sampler) == first
    sampler.set_epoch(1)
    assert list(sampler) != first


def test_a_batch_of_large_sets_ends_before_its_size():
    keys = [list("abc")] * 5 + [list("def"), list("ghi"), list("jkl"), ["m"]]
    batches = batches_in_set_order({"photo_keys": keys}, size=3)
    assert list(batches) == [[8, 0, 1], [2, 3, 4], [5, 6], [7]]
