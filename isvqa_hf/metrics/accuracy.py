"""The accuracy rules. Training targets and every score come from `answer_credit`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from statistics import fmean

from isvqa_hf.choices import chosen_option
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.text import (
    SHORTHANDS,
    answer_key,
    is_real_answer,
    normalize_answer,
    official_key,
    trim_answer,
)


def merge_spellings(
    counts: Mapping[str, int], key: Callable[[str], str] = answer_key
) -> Counter[str]:
    """Add up answers that match, under the commonest spelling of each."""
    spellings: dict[str, str] = {}
    merged: Counter[str] = Counter()
    for answer, count in Counter(counts).most_common():
        merged[spellings.setdefault(key(answer), answer)] += count
    return merged


def given_answers(examples: Sequence[Example]) -> list[Sequence[str]]:
    """Each question's real answers. "Y" is written out where it means a "yes" that the data has."""
    counts = Counter(chain.from_iterable(example.answers for example in examples))
    kept = {answer: trim_answer(answer) for answer in counts if is_real_answer(answer)}
    written_out = {answer_key(answer): trim_answer(answer) for answer in merge_spellings(counts)}
    short = {answer for answer in kept if answer_key(answer) in SHORTHANDS}

    def spelling(answer: str, example: Example) -> str:
        if answer in short and (key := example.key_of(answer)) not in SHORTHANDS:
            return written_out.get(key, kept[answer])
        return kept[answer]

    fine = {answer for answer, trimmed in kept.items() if answer == trimmed} - short
    return [
        e.answers
        if fine.issuperset(e.answers)
        else [spelling(a, e) for a in e.answers if a in kept]
        for e in examples
    ]


def merged_spellings(examples: Sequence[Example]) -> list[dict[str, int]]:
    """The spellings, with their counts, of each answer that has several. Commonest first."""
    groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for answer in filter(is_real_answer, example.answers):
            groups[example.key_of(answer)][trim_answer(answer)] += 1
    several = sorted((g for g in groups.values() if len(g) > 1), key=Counter.total, reverse=True)
    return [dict(group.most_common()) for group in several]


RIGHT_FROM = 0.5  # The credit from which an answer is counted as right.
_MATCHES_FOR_FULL_CREDIT = {"exact": 1, "isvqa": 2, "simple": 3}
ACCURACY_RULES = ("auto", *_MATCHES_FOR_FULL_CREDIT, "leave_one_out", "official")


def resolve_rule(rule: str, answer_count: int) -> str:
    """Turn "auto" into the rule that suits a question with this many human answers."""
    if rule not in ACCURACY_RULES:
        raise IsvqaError(f"There is no accuracy rule {rule!r}. Use: {', '.join(ACCURACY_RULES)}.")
    if rule != "auto":
        return rule
    return "exact" if answer_count == 1 else "isvqa" if answer_count <= 4 else "leave_one_out"


def answer_credit(
    prediction: str, references: Sequence[str], rule: str = "auto", question: str | None = None
) -> float:
    """The credit, 0 to 1, that one prediction earns against one question's human answers."""
    rule = resolve_rule(rule, len(references))
    if not is_real_answer(prediction):
        return 0.0
    if rule == "official":
        matches = _official_matches(prediction, references)
    else:
        key = answer_key(prediction, question)
        matches = sum(answer_key(a, question) == key and is_real_answer(a) for a in references)
    return credit_for(matches, len(references), rule)


def credit_for(matches: int, people: int, rule: str) -> float:
    """The credit of an answer that `matches` of the `people` gave."""
    if rule in _MATCHES_FOR_FULL_CREDIT:
        return min(matches / _MATCHES_FOR_FULL_CREDIT[rule], 1.0)
    # Each person is left out in turn; leaving out one who agrees costs a match.
    thirds = matches * min(matches - 1, 3) + (people - matches) * min(matches, 3)
    return thirds / (3 * people)


def _official_matches(prediction: str, references: Sequence[str]) -> int:
    # The official scorer normalises nothing, not even case, when the references all agree.
    distinct = set(references)
    unanimous = len(set(map(trim_answer, distinct))) == 1
    form = trim_answer if unanimous else normalize_answer
    wanted = form(prediction)
    return sum(references.count(a) for a in distinct if form(a) == wanted and is_real_answer(a))


def rule_for(example: Example, rule: str = "auto") -> str:
    """The user's choice comes first, then the file format's, then the number of answers."""
    chosen = (example.accuracy_rule or rule) if rule == "auto" else rule
    return resolve_rule(chosen, len(example.answers))


def credits(
    predictions: Sequence[str], examples: Sequence[Example], rule: str = "auto"
) -> list[float]:
    """Each question's credit, 0 to 1."""
    check_answer_lists(predictions, [example.answers for example in examples])
    return [
        _credit(given, e, rule_for(e, rule)) for given, e in zip(predictions, examples, strict=True)
    ]


def _credit(given: str, example: Example, rule: str) -> float:
    given = chosen_option(given, example.options)
    if not (example.options and is_real_answer(given)):
        return answer_credit(given, example.answers, rule, example.question)
    key = example.key_of(given)  # It tells apart options that are spelt alike.
    return credit_for(
        sum(example.key_of(a) == key for a in example.answers), len(example.answers), rule
    )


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


class AnswerTargets:
    def __init__(self, answers: Sequence[str]) -> None:
        self.answers = answers
        self._ids: dict[str, list[int]] = {}
        for index, answer in enumerate(answers):
            for key in {widest_key(answer), official_key(answer)}:
                self._ids.setdefault(key, []).append(index)

    def __call__(self, example: Example, rule: str = "auto") -> dict[int, float]:
        """By answer id, for the answers that would earn any credit."""
        rule = rule_for(example, rule)
        keys = map(official_key if rule == "official" else widest_key, example.answers)
        earned = {
            index: _credit(self.answers[index], example, rule)
            for key in dict.fromkeys(keys)
            for index in self._ids.get(key, [])
        }
        return {index: credit for index, credit in earned.items() if credit}


def widest_key(answer: str) -> str:
    """Equal for answers that match in reply to some question."""
    key = answer_key(answer)
    return SHORTHANDS.get(key, key)
