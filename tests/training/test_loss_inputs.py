"""From words and detections to what the losses read."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import Example, RegionSet, RegionStore
from isvqa_hf.modeling.losses.count_regression import Counts
from isvqa_hf.modeling.losses.ensembles import TypePriors
from isvqa_hf.modeling.losses.scrubbing import ScrubMask
from isvqa_hf.modeling.pretraining import RegionClasses
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.records import Detection
from isvqa_hf.text import asks_for_color, asks_for_count, parse_count
from isvqa_hf.vision.naming import LabelMatcher

LABELS = "person,car,bus,dog,hot dog,knife,couch,dining table,skis,traffic light,Puppy".split(",")


@pytest.mark.parametrize(
    ("question", "labels"),
    [
        ("How many PEOPLE are by the cars?", {"person", "car"}),
        ("are the pedestrians crossing", {"person"}),
        ("what is the woman's hat", {"person"}),
        ("how many children and ladies", {"person"}),
        ("how many buses or knives", {"bus", "knife"}),
        ("what is between the sofa and the tables", {"couch", "dining table"}),
        ("which vehicles wait at the traffic lights", {"car", "bus", "traffic light"}),
        ("what is on the hot dogs", {"hot dog"}),
        ("is the dog hot", {"dog"}),
        ("how many puppies", {"dog", "Puppy"}),
        ("where is the left ski", {"skis"}),
        ("who cares about the carpet, the business or the light", set()),
        ("", set()),
    ],
)
def test_question_words_find_labels(question, labels):
    assert LabelMatcher(LABELS)(question) == labels


@pytest.mark.parametrize(
    ("answer", "count"),
    {
        "three": 3, "None": 0, "twenty-three": 23, "Forty two": 42, "nineteen": 19, "ninety": 90,
        "a hundred": 100, "07": 7, "3.0": 3, "1,000": 1000, "red": None, "2.5": None, "-5": None,
        "2, 3": None, "2,3": None, "twenty ten": None, "": None, "9" * 5000: None,
    }.items(),
    ids=lambda value: str(value)[:12],
)  # fmt: skip
def test_number_words(answer, count):
    assert parse_count(answer) == count


@given(st.text())
def test_any_answer_is_a_count_or_none(answer):
    assert parse_count(answer) is None or parse_count(answer) >= 0


@pytest.mark.parametrize(
    ("question", "count", "color"),
    [
        ("How many cars?", True, False),
        ("what is the number of chairs", True, False),
        ("what is the number of the bus", False, False),
        ("what is on the counter", False, False),
        ("What colour is the door", False, True),
        ("what is the main color of the sofa", False, True),
        ("what is the red coloured thing", False, False),
        ("what is black in color on the desk", False, False),
    ],
)
def test_count_and_colour_questions(question, count, color):
    assert (asks_for_count(question), asks_for_color(question)) == (count, color)


@pytest.fixture
def data(tmp_path):
    def photo(*labels):
        found = [label and Detection(label, "red", 0.9) for label in labels]
        return RegionSet.of_photo(np.ones((len(labels), 2)), np.ones((len(labels), 4)), found)

    store = RegionStore(tmp_path, {})
    store.add({"a": photo(None, "car", "person"), "b": photo("car")})
    rows = [
        ("how many cars", "three", ["a", None, "b"]),
        ("what color is the car", "red", ["b"]),
        ("how many people", "two", ["a", None, "b"]),
        ("how many cars", "none", ["b"]),
        ("is there a car", "No", ["b"]),
        ("how many dogs", "1000", ["b"]),
    ]
    return TrainingData(
        examples=[Example("", question, (), (answer,)) for question, answer, _ in rows],
        set_keys=[tuple(keys) for *_, keys in rows],
        answer_ids=[],
        config=SimpleNamespace(backbone="lxmert", answers=["3", "red", "2"]),
        tokenizer=None,
        object_names=LABELS,
        regions=lambda keys: store.read_set(keys, detections=True),
        batch=None,
    )


def test_counts_come_from_count_questions_alone(data):
    counts = Counts(data)
    assert counts(list(range(6)), {}).nan_to_num(-1).tolist() == [3, -1, 2, 0, -1, -1]
    assert counts.share == 50


def test_scrub_mask_marks_named_objects_in_every_view_but_not_for_no_or_zero(data):
    scrub = ScrubMask(data)
    mask = scrub([2, 0, 1, 3, 4, 5], {"region_mask": torch.ones(2, 4)})
    assert mask.nonzero().tolist() == [[0, 2], [1, 1], [1, 3], [2, 0]]
    assert scrub.share == 50


def test_priors_have_a_floor_and_rule_out_no_answer(data):
    data.examples.extend([Example("", "how many", (), ("2",))] * 39)
    priors = TypePriors(data)([0, 1, 4], {})
    expected = [
        [1 / 41, 20 / 41, 20 / 41],
        [1 / 3] * 3,
        [1 / 3] * 3,
    ]  # 1 in 40 is raised to 1 in 20.
    np.testing.assert_allclose(priors, expected, atol=1e-6)


def test_region_classes_follow_the_batchs_sets(data):
    classes = RegionClasses("label", ["person", "car"], data)([1, 0, 3], {})
    assert classes.tolist() == [[1, -1, -1, -1], [-1, 1, 0, 1]]
