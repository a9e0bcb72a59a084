"""Multiple choice in a table: where a row's options are, and which of them its answer means."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from isvqa_hf.choices import are_letters, letter_in, spelled_in
from isvqa_hf.data.reading import Problems
from isvqa_hf.data.tables.base import items_of, text_of
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example, check_options

LIST_COLUMNS = ("options", "choices")
# It keeps the later options' letters. pandas leaves such a gap where an option was "None".
BLANK_OPTION = "(blank)"
_STEMS = ("", "option_", "choice_", "option", "choice")
_LABEL = re.compile(r"\(?([A-Za-z])[.):](?:\s+|$)")
_OPTION_LINE = re.compile(r"\(?([A-Z])(?:[.):]\s+|\)|[.:]$)(.*)")
_HEADING = re.compile(r"(?:the )?(?:options|choices|candidates)(?: are)?:?", re.I)
_INSTRUCTION = re.compile(r"\b(?:answer|letter|option|choice)s?\b[^?]{0,200}$", re.I)
_ONE_LETTER = re.compile(r"(?i:(?:the )?(?:correct )?answer(?: is)?:? ?)?\(?([A-Z])\b[.):]*(.*)")


def option_columns(columns: Sequence[str]) -> list[str]:
    """Those named A, B and so on, or `option_a`, or `option_1`. Otherwise none."""
    for stem in _STEMS:
        for marks in (ascii_lowercase, *([range(1, 28)] if stem else [])):
            names = list(takewhile(columns.__contains__, (f"{stem}{mark}" for mark in marks)))
            if len(names) > 1:
                return names
    return []


def options_in(cells: Sequence[Any], place: str) -> tuple[str, ...]:
    """From one cell for each option, or from one that lists them. A row may have none."""
    if len(cells) == 1:
        [cell] = cells
        is_lines = isinstance(cell, str) and "\n" in cell and not re.search(r"^\[|\|", cell)
        cells = list(cell.values()) if isinstance(cell, dict) else items_of(cell, place)
        cells = list(filter(str.strip, cell.splitlines())) if is_lines else cells
    options = [text_of(cell, place) for cell in cells]
    while options and not options[-1]:
        options.pop()
    labels = "".join(found[1].lower() for found in map(_LABEL.match, options) if found)
    if labels == ascii_lowercase[: len(options)]:
        options = [_LABEL.sub("", option, count=1) for option in options]
    check_options(filled := tuple(option or BLANK_OPTION for option in options), place)
    return filled


def with_options_from_lines(example: Example) -> Example:
    """Take lines such as "A. hammer" out of the question, unless an answer is not one of them."""
    lines = [line.strip() for line in example.question.splitlines() if line.strip()]
    found = list(map(_OPTION_LINE.fullmatch, lines))
    start = max((n for n, line in enumerate(found) if line and line[1] == "A"), default=0)
    listed = [line for line in takewhile(bool, found[start:]) if line]
    options = tuple(line[2].strip() or BLANK_OPTION for line in listed)
    is_list = len(options) > 1 and ascii_uppercase.startswith("".join(line[1] for line in listed))
    before, after = lines[:start], lines[start + len(options) :]
    if before and _HEADING.fullmatch(before[-1]):
        before.pop()
    # Each system is told in its own way how to reply.
    question = "\n".join([*before, *(line for line in after if not _INSTRUCTION.search(line))])
    if not (is_list and question) or example.options not in ((), options):
        return example
    if example.options:
        return replace(example, question=question)
    answers = [_named_option(answer, options) for answer in example.answers]
    if None in answers:
        return example
    return replace(example, question=question, options=options, answers=(*filter(None, answers),))


def _named_option(answer: str, options: Sequence[str]) -> str | None:
    """Stricter than for a reply: a label such as "A, C" must not lose a part."""
    if (named := _ONE_LETTER.fullmatch(answer)) and named[1] in ascii_uppercase[: len(options)]:
        option = options[ascii_uppercase.index(named[1])]
        if not named[2].strip() or spelled_in(named[2], [option]) is not None:
            return option
    number = spelled_in(answer, options)
    return None if number is None else options[number]


def with_option_answers(
    examples: list[Example], problems: Problems, are_positions: bool = False
) -> list[Example]:
    """The table as a whole decides whether its answers are letters, texts or positions from 0."""
    pairs = [(answer, e.options) for e in examples if e.options for answer in e.answers]
    if not pairs:
        return examples
    ways: list[Any] = [spelled_in, letter_in]
    if are_positions or _are_positions(pairs):
        ways = [_position_in]
    elif are_letters(*zip(*pairs, strict=True)):
        ways.reverse()

    def resolved(answer: str, example: Example) -> str:
        for way in ways:
            if (number := way(answer, example.options)) is not None:
                return example.options[number]
        raise IsvqaError(
            f"{example.source}: the answer {answer[:60]!r} is none of its options. Give the "
            "letter or the text of one, or read free answers with --columns options=none."
        )

    good = []
    for example in examples:
        try:
            if example.options:
                answers = tuple(resolved(answer, example) for answer in example.answers)
                example = replace(example, answers=answers, consensus=None)
            good.append(example)
        except IsvqaError as error:
            problems.error("bad row", example.source, error)
    return good


def _position_in(answer: str, options: Sequence[str]) -> int | None:
    return int(answer) if answer in map(str, range(len(options))) else None


def _are_positions(pairs: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """As in ScienceQA. Without a 0 among them, they might as well count from 1."""
    return (
        all(_position_in(*pair) is not None for pair in pairs)
        and any(answer == "0" for answer, _ in pairs)
        and any(spelled_in(*pair) is None for pair in pairs)
    )
