"""What training says to do next."""

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.auditing.advice import advise
from isvqa_hf.auditing.evidence import Questionnaire


def test_the_advice_names_weak_questions_and_weighs_more_labels():
    examples = [
        Example("", f"{q} {n}?", (f"{n}",), ("yes",), q)
        for n in range(200)
        for q in ("open", "clean")
    ]
    asked = Questionnaire(examples, AnswerPriors.from_examples(examples), keys={})
    answers = ["no" if n % 4 == 1 else "yes" for n in range(400)]
    worse = ["no" if n % 2 else "yes" for n in range(400)]
    title, weak, labels = advise(asked, answers, (answers, worse), None, True)
    assert (title, weak) == ("It is worst at:", "   50.00  'clean', asked 200 times")
    assert labels.startswith("More labels are likely to help: the second half")
    assert "by +25.0 (" in labels
    assert "unlikely to help" in advise(asked, answers, (answers, answers), None, True)[-1]
    assert "--folds 5: 0 of its 100 mistakes" in advise(asked, answers, None, None, False)[-1]
    assert advise(asked, ["yes"] * 400, None, None, False) == []
    one_slip = ["no"] + ["yes"] * 399  # 99.5 on one question, and 99.75 on all.
    assert "It is worst at:" not in advise(asked, one_slip, None, None, False)


def test_a_table_too_small_to_learn_from_is_not_said_to_be_enough():
    examples = [Example("", "what is it?", (f"{n}",), (f"thing {n // 2}",)) for n in range(60)]
    asked = Questionnaire(examples, AnswerPriors.from_examples(examples), keys={})
    answers = ["thing 0"] * 60
    labels = advise(asked, answers, (answers, answers), None, True)[-1]
    assert labels.startswith("It may take many more labels to help")
    assert "58 of its 58 mistakes" in labels
