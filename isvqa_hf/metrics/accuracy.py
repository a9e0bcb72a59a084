"""The accuracy rules. Training targets and every score come from `answer_credit`."""

from collections.abc import Sequence
from statistics import fmean

from isvqa_hf.errors import IsvqaError
from isvqa_hf.text import answer_key, is_real_answer, normalize_answer, trim_answer

_MATCHES_FOR_FULL_CREDIT = {"exact": 1, "isvqa": 2, "simple": 3}
ACCURACY_RULES = ("auto", *_MATCHES_FOR_FULL_CREDIT, "official")


def resolve_rule(rule: str, answer_count: int) -> str:
    """Turn "auto" into the rule that suits a question with this many human answers."""
    if rule not in ACCURACY_RULES:
        raise IsvqaError(f"There is no accuracy rule {rule!r}. Use: {', '.join(ACCURACY_RULES)}.")
    if rule != "auto":
        return rule
    return "exact" if answer_count == 1 else "isvqa" if answer_count <= 4 else "official"


def answer_credit(prediction: str, references: Sequence[str], rule: str = "auto") -> float:
    """The credit, 0 to 1, that one prediction earns against one question's human answers."""
    rule = resolve_rule(rule, len(references))
    if not is_real_answer(prediction):
        return 0.0
    if rule == "official":
        return _official_credit(prediction, references)
    key = answer_key(prediction)
    matches = sum(answer_key(answer) == key for answer in references if is_real_answer(answer))
    return min(matches / _MATCHES_FOR_FULL_CREDIT[rule], 1.0)


def _official_credit(prediction: str, references: Sequence[str]) -> float:
    # The official scorer normalises nothing, not even case, when the references all agree.
    distinct = set(references)
    unanimous = len(set(map(trim_answer, distinct))) == 1
    form = trim_answer if unanimous else normalize_answer
    wanted = form(prediction)
    matches = sum(references.count(a) for a in distinct if form(a) == wanted and is_real_answer(a))
    # Each person is left out in turn; leaving out one who agrees costs a match.
    thirds = matches * min(matches - 1, 3) + (len(references) - matches) * min(matches, 3)
    return thirds / (3 * len(references))


def check_answer_lists(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    if len(predictions) != len(references) or not len(predictions):
        raise IsvqaError(
            f"Got {len(predictions)} predictions for {len(references)} questions. "
            "Give one for each, and at least one."
        )
    for position, (prediction, answers) in enumerate(zip(predictions, references, strict=True)):
        if not isinstance(prediction, str):
            raise IsvqaError(f"Prediction {position} is {prediction!r}. Give each as text.")
        is_list = isinstance(answers, Sequence) and not isinstance(answers, str)
        if not (is_list and answers and all(isinstance(answer, str) for answer in answers)):
            raise IsvqaError(f"Reference {position} is {answers!r}. Give a list of text answers.")


def rule_name(rules: Sequence[str]) -> str:
    """One name for a result: "exact", or "exact+isvqa" where questions fall under both."""
    return "+".join(sorted(set(rules)))


def vqa_accuracy(
    predictions: Sequence[str], references: Sequence[Sequence[str]], rule: str = "auto"
) -> float:
    """Mean credit, 0 to 100. `references` holds each question's list of human answers."""
    check_answer_lists(predictions, references)
    pairs = zip(predictions, references, strict=True)
    return 100 * fmean(answer_credit(prediction, answers, rule) for prediction, answers in pairs)
