"""What the base class does for every kind of system: kinds, warnings and the hand-over."""

import pytest
from PIL import Image

from isvqa_hf import Example, FunctionPredictor, IsvqaError
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.kinds import YES_NO, Kind
from isvqa_hf.metrics.calibration import Calibration, QuestionCurve

REPLIES = {
    "Is it ripe?": ("<think>No spots.</think>Yes, it is.", 0.6),
    "Is it bruised?": ("no", 0.99),
    "How heavy is it?": ("1.5 kg", 0.9),
    "Is it a garden?": ("no", 0.95),
}
RIPE, BRUISED, HEAVY, GARDEN = REPLIES
KINDS = {"is it ripe": YES_NO, "how heavy is it": Kind("amount", unit="g")}


def point(confidence, coverage, bound):
    return {"confidence": confidence, "coverage": coverage, "error": 0.0, "error_bound": bound}


class Trained(FunctionPredictor):
    """On sets of two or three photos. Validation showed that it only guesses at bruises."""

    checklist = Checklist([RIPE, BRUISED, HEAVY], KINDS, (2, 3))
    calibration = Calibration(
        1.0,
        300,
        [],
        [
            QuestionCurve(RIPE, [point(0.8, 0.5, 0.05), point(0.5, 0.9, 0.2)], 0, False),
            QuestionCurve(BRUISED, [], 4, False),
            QuestionCurve(HEAVY, [point(0.5, 0.9, 0.05)], 0, True),
        ],
    )

    def __init__(self, max_error=None):
        super().__init__(lambda question, photos: REPLIES[question])
        self.max_error = max_error


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (9, 9)).save(path := tmp_path / "a.png")
    return str(path)


@pytest.mark.parametrize(
    ("max_error", "needs"),
    [(None, [True, False, False]), (0.1, [True, True, False]), (0.2, [False, True, False])],
)
def test_each_question_of_a_checklist_has_its_own_threshold(photo, max_error, needs):
    found = Trained().answer_checklist([photo, photo], max_error=max_error)
    assert [(row["question"], row["answer"], row["kind"]["name"]) for row in found] == [
        (RIPE, "yes", "yes_no"),
        (BRUISED, "no", "text"),
        (HEAVY, "1500", "amount"),
    ]
    assert [row["needs_person"] for row in found] == ["reason" in row for row in found] == needs
    table = [Example(str(n), q, (photo, photo)) for n, q in enumerate([RIPE, BRUISED, HEAVY], 1)]
    assert Trained(max_error).answer_checklists(table) == found


def test_max_error_leaves_blank_what_a_person_should_answer(photo):
    table = [Example("", question, (photo, photo)) for question in REPLIES]
    assert [row["answer"] for row in Trained().predict(table)] == ["yes", "no", "1500", "no"]
    assert [row["answer"] for row in Trained(0.2).predict(table)] == ["yes", "", "1500", ""]
    assert list(map(bool, Trained(0.2)([*REPLIES], [photo, photo]))) == [True, False, True, False]
    assert all(Trained(0.2).rank(table, 1))


def test_a_question_or_a_size_unlike_training_is_flagged(photo):
    model = Trained()
    assert model.explain(HEAVY, [photo, None, photo]).unfamiliar is None
    assert "question is unlike" in model.explain(GARDEN, [photo] * 2).unfamiliar
    warning = "The set has 1 photo, and the model was trained on sets of 2 to 3."
    assert model.predict([Example("", HEAVY, (photo,))])[0]["unfamiliar"] == warning
    assert {row["reason"] for row in model.answer_checklist(photo)} == {warning}


def test_a_system_without_a_checklist_or_a_calibration_says_so(photo):
    untrained = FunctionPredictor(lambda *_: "yes")
    with pytest.raises(IsvqaError, match="Give it the questions"):
        untrained.answer_checklist(photo)
    with pytest.raises(IsvqaError, match="needs a calibrated model"):
        untrained.answer_checklist(photo, [RIPE], max_error=0.1)
