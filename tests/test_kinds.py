"""Kinds as they are written, inferred and kept to, and a model's checklist."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.sources import read_examples
from isvqa_hf.kinds import TEXT, YES_NO, Kind, amount_of, amount_text, kinds_of, split_kind
from isvqa_hf.records import Example

GRAMS, FRUIT = Kind("amount", unit="g"), Kind("list", ("apple", "green apple", "pear"))


def asked(question, labels, photos=1):
    return [
        Example(str(n), question, tuple(f"{n}_{k}" for k in range(photos)), (label,))
        for n, label in enumerate(labels)
    ]


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("150", 150),
        ("-2,5 °C", -2.5),
        ("1,200.5", 1200.5),
        ("It weighs about **150g**.", 150),
        ("1 300,5 g", 1300.5),
        ("1e-05", 0.00001),
        ("twenty-one", 21),
        ("There are three cracks.", 3),
        ("$3.50", 3.5),
        ("the left one", None),
        ("3 or 4", None),
        ("3-4", None),
        ("1/2", None),
        ("9:05", None),
        ("B12", None),
        ("many", None),
    ],
)
def test_the_amount_that_a_text_states(text, amount):
    assert amount_of(text) == amount


@given(st.integers(-(10**11), 10**11), st.integers(0, 8))
def test_an_amount_reads_back(digits, decimals):
    amount = digits / 10**decimals
    assert amount_of(amount_text(amount)) == amount


@pytest.mark.parametrize(
    ("kind", "reply", "answer"),
    [
        (YES_NO, "Yes, there is one.", "yes"),
        (YES_NO, "FALSE", "no"),
        (YES_NO, "The answer is no.", "no"),
        (YES_NO, "There is no doubt of it.", None),
        (FRUIT, "A Pear.", "pear"),
        (FRUIT, "It is a green apple.", "green apple"),
        (FRUIT, "plum", None),
        (GRAMS, "about 0.2 kg", "200"),
        (GRAMS, "20 cm", None),
        (TEXT, "Anything.", "Anything."),
    ],
)
def test_a_reply_is_kept_to_its_kind(kind, reply, answer):
    assert kind.fit(reply) == answer


@pytest.mark.parametrize(
    ("line", "question", "kind"),
    [
        ("Which? [apple|green apple | pear ]", "Which?", FRUIT),
        ("How heavy [Number: g]?", "How heavy?", GRAMS),
        ("Dry? [No/Yes]", "Dry?", YES_NO),
        ("Dry? \uff3byes\uff5cno\uff3d", "Dry?", YES_NO),
        ("Why? [text]", "Why?", TEXT),
        ("Is x in [0, 1]?", "Is x in [0, 1]?", None),
    ],
)
def test_a_written_kind(line, question, kind):
    assert split_kind(line, "line") == (question, kind)
    assert kind is None or split_kind(f"{question} {kind}", "line") == (question, kind)


@pytest.mark.parametrize(
    ("question", "labels", "kind"),
    [
        ("Door shut?", "Y n yes", "[yes | no]"),
        ("Is it torn?", "no no", "[yes | no]"),
        ("Is it torn?", "yes no unsure " * 3, "[no | unsure | yes]"),
        ("How many bolts are missing?", "1 2", "[number: bolts]"),
        ("What is its length in mm?", "12 14", "[number: mm]"),
        ("How many cars are in second place?", "1 2", "[number: cars]"),
        ("Mass?", "1.5kg 2kg", "[number: kg]"),
        ("Wie schwer ist es?", "10 20 31 45 52 68 70 99", "[number]"),
        ("Which photo is sharper?", "1 2 " * 5, "[1 | 2]"),
        ("Welches Foto ist heller?", "1 2 " * 5, "[1 | 2]"),
        ("What grade is it?", "1 2 3 " * 3, "[1 | 2 | 3]"),
        ("What is the part number?", "010 020 031 045 052 068 070 099", "[text]"),
        ("What is the number on the bus?", "42", "[text]"),
        ("What is written on it?", "a b c d e f g h", "[text]"),
    ],
)
def test_an_inferred_kind(question, labels, kind):
    [found] = kinds_of(asked(question, labels.split(), photos=2)).values()
    assert str(found) == kind
    assert all(found.fit(label) is not None for label in labels.split())


def test_official_files_and_options_have_no_inferred_kind():
    official = Example("1", "Is it?", ("a",), ("yes",) * 10, accuracy_rule="official")
    chosen = Example("2", "How many?", ("a",), ("2",), options=("1", "2"))
    assert set(kinds_of([official, chosen]).values()) == {TEXT}


@pytest.mark.parametrize(
    ("trade", "names"),
    [
        ("coffee_leaves", "yes_no yes_no yes_no yes_no list list"),
        ("aircraft_glass", "yes_no yes_no yes_no yes_no amount"),
        ("blood_cells", "amount amount yes_no list"),
        ("food_pairs", "list amount"),
    ],
)
def test_the_kinds_of_real_trades(shared_data, trade, names):
    checklist = Checklist.of(read_examples(shared_data / trade / "train.csv"))
    assert checklist.is_fixed
    assert [checklist.kind_of(question).name for question in checklist.questions] == names.split()
