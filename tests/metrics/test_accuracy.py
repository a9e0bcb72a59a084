import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import Example, IsvqaError
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics import answer_credit, credits, score, vqa_accuracy
from isvqa_hf.metrics.accuracy import AnswerTargets
from isvqa_hf.text import answer_key, normalize_answer


@pytest.mark.parametrize(
    ("answer", "normalized"),
    [
        ("The Two dogs.", "2 dogs"),
        ("1,000", "1000"),
        ("t-shirt", "t shirt"),
        ("dont", "don't"),
        ("2.5", "2.5"),
        ("no one", "no 1"),
        ("the", ""),
        (" a\tb\nc ", "b c"),
        ("10:30", "10:30"),
        ("dog's", "dog's"),
        ("t-shirt - red", "tshirt red"),  # One dash touches a space, so all are deleted.
        ("1,000 t-shirts", "1000 tshirts"),  # So does a thousands comma, for every mark.
        ("Im", "im"),  # The official table's capitalised entries never match.
        ("shes", "shes"),
        ("somebody'd", "somebodyd"),
        ("somebodyd", "somebodyd"),
        ("couldn'tve", "couldn't've"),
        ("couldntve", "couldntve"),
        ("x" + "." * 34, "x.."),
        ("eleven", "eleven"),
    ],
)
def test_official_normalisation(answer, normalized):
    assert normalize_answer(answer) == normalized


@pytest.mark.parametrize(
    ("rule", "people", "expected"),
    [
        ("official", 10, [0, 0.3, 0.6, 0.9, 1]),
        ("leave_one_out", 10, [0, 0.3, 0.6, 0.9, 1]),
        ("simple", 10, [0, 1 / 3, 2 / 3, 1, 1]),
        ("isvqa", 3, [0, 0.5, 1, 1]),
        ("exact", 1, [0, 1]),
    ],
)
def test_credit_by_number_who_agree(rule, people, expected):
    for agree, credit in enumerate(expected):
        references = ["cat"] * agree + ["dog"] * (people - agree)
        assert answer_credit("cat", references, rule) == pytest.approx(credit)


@pytest.mark.parametrize(("prediction", "truth"), [("two", "2"), ("Black.", "black")])
def test_official_rule_does_not_normalise_when_all_agree(prediction, truth):
    assert answer_credit(prediction, [truth] * 10, "official") == 0
    assert answer_credit(prediction, [truth] * 10, "simple") == 1
    assert answer_credit(prediction, [truth] * 9 + ["other"], "official") == 1


def test_none_is_an_answer():
    assert answer_credit("none", ["none"] + ["1"] * 9) == pytest.approx(0.3)


@pytest.mark.parametrize("rule", ["exact", "isvqa", "simple", "official"])
@pytest.mark.parametrize("prediction", ["<unk>", "unk", ""])
def test_unk_is_never_credited(rule, prediction):
    assert answer_credit(prediction, ["<unk>"] * 4 + ["the"], rule) == 0


def test_answers_that_normalise_to_nothing_stay_distinct():
    assert [answer_credit(guess, ["A"]) for guess in ("a", "+", "the")] == [1, 0, 0]


def leave_one_out(prediction, references):
    others = (references[:i] + references[i + 1 :] for i in range(len(references)))
    return sum(min(rest.count(prediction) / 3, 1) for rest in others) / len(references)


@given(st.sampled_from("xyz"), st.lists(st.sampled_from("xyz"), min_size=1, max_size=12))
def test_official_rule_equals_leaving_each_person_out(prediction, references):
    expected = leave_one_out(prediction, references)
    assert answer_credit(prediction, references, "official") == pytest.approx(expected)


@given(st.text(max_size=8), st.lists(st.text(max_size=8), min_size=1, max_size=10))
def test_credit_is_bounded_and_ignores_order(prediction, references):
    credit = answer_credit(prediction, references)
    assert 0 <= credit <= 1
    assert credit == answer_credit(prediction, references[::-1])


def test_rule_follows_each_question_and_is_named():
    examples = [
        Example("0", "q", ("a",), ("x",)),
        Example("1", "q", ("a",), ("x", "y", "z")),
        Example("2", "q", ("a",), ("x",) + ("y",) * 9),
    ]
    result = score(["x"] * 3, examples)
    assert result.accuracy == pytest.approx(100 * (1 + 0.5 + 0.3) / 3)
    assert result.accuracy_rule == "exact+isvqa+leave_one_out"
    assert score(["x"] * 3, examples, rule="simple").accuracy == pytest.approx(100 / 3)


def test_a_format_fixes_the_rule_unless_the_user_does():
    examples = [Example("0", "q", ("a",), ("x",), accuracy_rule="isvqa")]
    assert score(["x"], examples).accuracy == 50
    assert score(["x"], examples, rule="exact").accuracy == 100


@pytest.mark.parametrize(
    ("predictions", "references"),
    [([], []), (["a"], [["a"], ["b"]]), (["a"], ["a"]), ([None], [["a"]]), (["a"], [[]])],
)
def test_malformed_input_is_refused(predictions, references):
    with pytest.raises(IsvqaError):
        vqa_accuracy(predictions, references)


def test_yes_on_real_vqa_matches_a_direct_count(shared_data):
    files = [
        shared_data / "vqa2_60k" / f"{kind}_test.json.gz" for kind in ("questions", "annotations")
    ]
    records = json.loads(gzip.decompress(files[1].read_bytes()))["annotations"]
    expected = [leave_one_out("yes", [a["answer"] for a in r["answers"]]) for r in records]
    result = score(["yes"] * len(records), read_examples(files), rule="official")
    assert (result.count, result.accuracy_rule, len(result.per_type)) == (2962, "official", 65)
    assert result.accuracy == pytest.approx(100 * sum(expected) / len(expected), abs=0.02)


@pytest.mark.parametrize(
    ("first", "second", "match"),
    [
        ("caf\u00e9", "cafe\u0301", True),
        ("man's", "man\u2019s", True),
        ("two", "\uff54\uff57\uff4f", True),
        ("2.5", "2,5", True),
        ("3", "3,0", True),
        ("1000", "1,000", True),
        ("25", "2,5", False),
    ],
)
def test_what_keyboards_and_spreadsheets_spell_differently(first, second, match):
    assert vqa_accuracy([first], [[second]]) == 100 * match


SAME = """A.=A (A)=a A)=A 3.50=3.5 .5=0.5 7.00=7 -3.0=-3 \u22125=-5 1,500.5=1500.5 2.5.=2.5
1995.=1995
猫。=猫 हाँ।=हाँ ہاں\u06d4=ہاں The~Two~dogs.=2~dogs t-shirt=T~shirt red,blue=red,~blue twenty-one=21
5kg=5~kg 45~%=45% dont=don't U.S.A.=usa on~a~table=on~the~table a~dog=dog **Yes**=yes 1½=1~1/2
trash_can=trash~can 100.0=100 0.0=0"""
DIFFERENT = """B+=B- B+=B -5=5 <5=>5 C++=C C#=C Gate~A=gate 1/2=1-2 none=0 45=45% $5=5 10²=102
A~or~B=or~B A~positive=positive 1,~2=1.2 10=1 007=7 1.2.30=1.2.3 (0,1)=[0,1] काम=कम 1,~-2=1-2"""


@pytest.mark.parametrize("pair", SAME.split() + DIFFERENT.split())
def test_which_spellings_are_one_answer(pair):
    first, second = pair.replace("~", " ").split("=")
    assert (answer_key(first) == answer_key(second)) == (pair in SAME.split())


@given(st.integers(-(10**7), 10**7), st.integers(-(10**7), 10**7))
def test_numbers_match_only_when_they_are_equal(first, second):
    assert answer_key(f"{first / 100:,.4f}") == answer_key(str(first / 100))
    assert (answer_key(str(first / 100)) == answer_key(str(second / 100))) == (first == second)


@pytest.mark.parametrize(
    ("question", "truth", "prediction", "credit"),
    [
        ("Is the door shut?", "Y", "yes", 1),
        ("Door shut?", "no", "N", 1),
        ("Which letter is it?", "Y", "yes", 0),
        ("How many cars are there?", "0", "None", 1),
        ("What is the error code?", "0", "none", 0),
    ],
)
def test_the_question_decides_what_a_shorthand_means(question, truth, prediction, credit):
    example = Example("0", question, ("a",), (truth,))
    assert credits([prediction], [example]) == [credit]
    assert AnswerTargets([prediction])(example) == ({0: 1} if credit else {})


@pytest.mark.parametrize("people", [1, 4, 5, 10])
def test_the_official_quirks_are_for_official_files_alone(people):
    own = Example("0", "q", ("a",), ("Yes",) * people)
    official = Example("0", "q", ("a",), ("Yes",) * people, accuracy_rule="official")
    assert credits(["yes", "yes"], [own, official]) == [1, 0]


def test_training_targets_keep_signs_apart():
    targets = AnswerTargets(["B+", "B-", "-5", "5"])
    found = [targets(Example("0", "q", ("a",), (answer,))) for answer in ("B-", "5")]
    assert found == [{1: 1}, {3: 1}]
