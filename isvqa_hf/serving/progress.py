"""How far the labelling has come, whether to go on, and what to run next."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from isvqa_hf.checklist.label_files import Row
from isvqa_hf.checklist.typed_answers import AnswerField
from isvqa_hf.kinds import amount_of, amount_text
from isvqa_hf.serving.labelling import FEWEST_TEST_GROUPS, Labelling
from isvqa_hf.serving.suggesting import FEWEST_FOR_CURVE, RECENT_SETS, Curve, Suggester, error_of
from isvqa_hf.text import answer_key

_FEWEST_EXAMPLES = 10
_ANSWERS_SHOWN, _NOTICES_SHOWN = 9, 5
_CLEAR_GAIN = 0.1  # The share of the error that the second half of the labels took away.


def progress_of(labelling: Labelling, suggester: Suggester) -> dict[str, Any]:
    files, rows = labelling.sets.files, list(labelling.sets.rows().values())
    states = Counter((labelling.state_of(row), row.is_test) for row in rows)
    training = [row for row in rows if not row.is_test]
    tests = sum(labelling.sides().values())
    advice = []
    if tests < FEWEST_TEST_GROUPS and labelling.test_share != 0:
        advice.append(
            f"The test has {tests} of the {FEWEST_TEST_GROUPS} unrelated sets that a verdict needs."
        )
    if unread := suggester.unread:
        advice.append(f"The learner has yet to read {unread:,} of the saved sets.")
    return {
        "sets": len(labelling.sets.contents),
        "saved": [states["saved", False], states["saved", True]],
        "skipped": states["skipped", False] + states["skipped", True],
        "files": [path.name for path in files.paths],
        "advice": advice,
        "notices": [
            *files.notices[-_NOTICES_SHOWN:],
            *files.troubles,
            *suggester.troubles.copy().values(),
        ],
        "questions": [_about(field, training, suggester) for field in labelling.fields()],
    }


def _about(field: AnswerField, training: Sequence[Row], suggester: Suggester) -> dict[str, Any]:
    question, kind = field.question, field.kind
    counts = _counts(field, training)
    if kind.name == "amount":
        amounts = [n for answer in counts if (n := amount_of(answer, kind.unit)) is not None]
        span = (
            f", from {_rounded(min(amounts))} to {_rounded(max(amounts))} {kind.unit}"
            if amounts
            else ""
        )
        examples = f"{counts.total():,}{span}".strip()
    else:
        shown = [f"{count:,} “{answer}”" for answer, count in counts.most_common(_ANSWERS_SHOWN)]
        more = [f"and {len(counts) - len(shown):,} more"] if len(counts) > len(shown) else []
        examples = ", ".join(shown + more) or "none"
    outlook = _outlook(field, counts, suggester.curves.get(question))
    return {
        "question": question,
        "record": _record(field, training),
        "examples": examples,
        "outlook": outlook if suggester.learns else "",
    }


def _counts(field: AnswerField, training: Sequence[Row]) -> Counter[str]:
    """Spellings of one answer count together, and a list's unused answers count 0."""
    counts = Counter(dict.fromkeys(field.kind.answers, 0))
    spellings = {answer_key(answer, field.question): answer for answer in counts}
    for answer, count in Counter(row.answer(field.question) for row in training).most_common():
        if answer:
            key = answer_key(answer, field.question)
            counts[answer if answer in counts else spellings.setdefault(key, answer)] += count
    return counts


def _record(field: AnswerField, training: Sequence[Row]) -> str:
    pairs = ((row.suggestion(field.question), row.answer(field.question)) for row in training[::-1])
    recent = islice(filter(all, pairs), RECENT_SETS)
    if not (errors := [error_of(*pair, field.question, field.kind) for pair in recent]):
        return ""
    if field.kind.name == "amount":
        mean = _error(field, fmean(errors))
        return f"Off by {mean} in the last {len(errors)}, on average."
    return f"Right in {errors.count(0)} of the last {len(errors)}."


def _outlook(field: AnswerField, counts: Counter[str], curve: Curve | None) -> str:
    if not curve:
        return f"From {FEWEST_FOR_CURVE} training sets on, this says whether more labels help."
    measured = (
        f"The error is {_error(field, curve.with_all)}, and "
        f"{_error(field, curve.with_half)} with half of the labels."
    )
    rare = [answer for answer in field.kind.answers if counts[answer] < _FEWEST_EXAMPLES]
    if rare:
        named = ", ".join(f"“{answer}”" for answer in rare[:_ANSWERS_SHOWN])
        return f"More labels are needed: under {_FEWEST_EXAMPLES} examples of {named}. {measured}"
    if curve.with_all < (1 - _CLEAR_GAIN) * curve.with_half:
        return f"More labels still help. {measured}"
    return f"More labels have not helped lately. {measured}"


def _error(field: AnswerField, error: float) -> str:
    if field.kind.name == "amount":
        return f"{_rounded(error)} {field.kind.unit}".strip()
    return f"{error:.0%}"


def _rounded(amount: float) -> str:
    return amount_text(float(f"{amount:.3g}") if abs(amount) < 100 else round(amount))
