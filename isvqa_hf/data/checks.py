"""What can be said against questions without opening a photo."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from isvqa_hf.data.reading import Problems
from isvqa_hf.kinds import is_amount, question_key
from isvqa_hf.records import Example

_FEWEST_GROUPS = 5
_MOST_STRAY_LABELS = 0.1
_DIGIT = re.compile(r"\d")
_DECIMAL_COMMA = re.compile(r"-?(\d+,\d{1,2}|0,\d+)(?![\d,])")
_THREE_DIGITS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}(?![\d,])")


def note_missing_answers(examples: Sequence[Example], problems: Problems) -> None:
    unanswered = [example for example in examples if not example.answers]
    if len(unanswered) == len(examples) > 0:
        problems.error(
            "blank answer",
            unanswered[0].source,
            "neither this question nor any other has an answer. A table needs an 'answer' or "
            "'answers' column (or --columns answer=NAME); VQA questions need their annotations.",
        )
        return
    for example in unanswered:
        problems.error(
            "blank answer", example.source, "the answer is blank. Fill it in or remove the row."
        )


def require_answers(examples: Sequence[Example]) -> None:
    problems = Problems()
    note_missing_answers(examples, problems)
    problems.stop_on_errors()


def note_repeated_ids(examples: Sequence[Example], problems: Problems) -> None:
    first: dict[str, Example] = {}
    for example in examples:
        if (earlier := first.setdefault(example.question_id, example)) is not example:
            problems.warning(
                "repeated id",
                example.source,
                f"question_id {example.question_id} is also that of {earlier.source}. Both are "
                "kept, and predictions are matched in order.",
            )


def note_choosing_on_test(validation: Sequence[Example], problems: Problems) -> None:
    file = validation[0].source.rpartition(", ")[0] if validation else ""
    if "test" in re.findall("[a-z]+", Path(file).name.lower()):
        problems.warning(
            "test as validation",
            file,
            "by its name this is test data, and the checkpoint is chosen on it, which inflates its "
            "scores. Leave out --validation_file to hold out training data instead.",
        )


def note_few_groups(training: Sequence[Example], problems: Problems) -> None:
    """A column of that name may hold a study's arms, or a sort of product."""
    names = {example.group for example in training}
    if None not in names and 0 < len(names) < _FEWEST_GROUPS:
        problems.warning(
            "few groups",
            training[0].source.rpartition(", ")[0],
            f"its `group` column has only {len(names)} different names, and validation keeps each "
            "whole. If they do not say which sets belong together, give --columns group=none.",
        )


def note_doubtful_amounts(examples: Sequence[Example], problems: Problems) -> None:
    """Labels that are nearly all numbers, or numbers whose separators can be read in two ways."""
    labelled = defaultdict(list)
    for example in examples:
        if len(example.answers) == 1 and not example.options:
            labelled[question_key(example.question)].append(example)
    for own in labelled.values():
        if not any(_DIGIT.search(example.answers[0]) for example in own):
            continue
        others = [example for example in own if not is_amount(example.answers[0])]
        if 0 < len(others) <= _MOST_STRAY_LABELS * len(own) and not any(e.kind for e in own):
            problems.warning(
                "not a number",
                others[0].source,
                f"the answer {others[0].answers[0][:60]!r} is no number, though most others to "
                f"{own[0].question[:60]!r} are. Mend or remove it if they are amounts.",
            )
        comma = next((e for e in own if _DECIMAL_COMMA.match(e.answers[0])), None)
        unclear = comma and next((e for e in own if _THREE_DIGITS.match(e.answers[0])), None)
        if comma and unclear and not others:
            problems.error(
                "bad row",
                unclear.source,
                f"{unclear.answers[0][:60]!r} may have thousands or decimals, since {comma.source} "
                "has a decimal comma. Write the numbers with decimal points, and with no other "
                "separator.",
            )


def photo_places(examples: Sequence[Example]) -> dict[str, str]:
    """Each photo's path, with the place that first names it."""
    places: dict[str, str] = {}
    for example in examples:
        for path in filter(None, example.images):
            places.setdefault(path, example.source)
    return places
