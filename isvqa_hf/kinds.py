"""What sort of answer a question takes: yes or no, one of a list, an amount, or free text."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol, Self

from isvqa_hf.choices import mentioned_in, spelled_in
from isvqa_hf.errors import IsvqaError
from isvqa_hf.text import (
    answer_key,
    asks_for_count,
    asks_yes_or_no,
    parse_count,
    plain_text,
    words_of,
)

_SIZES: dict[str, dict[str, float]] = {
    "mass": {
        "mg milligram": 0.001,
        "g gram gramme": 1,
        "kg kilo kilogram": 1000,
        "oz ounce": 28.349523125,
        "lb pound": 453.59237,
    },
    "length": {
        "mm millimetre millimeter": 0.001,
        "cm centimetre centimeter": 0.01,
        "m metre meter": 1,
        "km kilometre kilometer": 1000,
        "inch inches": 0.0254,
        "ft foot feet": 0.3048,
    },
    "volume": {"ml millilitre milliliter": 0.001, "l litre liter": 1},
    "time": {"sec second": 1, "min minute": 60, "hour": 3600, "day": 86400},
    "share": {"% percent": 1},
}
_UNITS = {
    name + plural: (measure, size)
    for measure, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
    for plural in ("", "s")[: 1 + (len(name) > 1)]
}
# Digits inside a word, a range, a fraction or a time of day are no amount.
_NUMBER = re.compile(
    r"(?<![\w.,/:^-])(?P<sign>-?)(?:(?P<grouped>[1-9]\d{0,2}(?:,\d{3}){1,4}(?:\.\d+)?)"
    r"|(?P<plain>(?:\d{1,15}(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d\d?)?))(?![.,/:^-]?\d)"
    r" ?(?P<unit>%|°?[^\W\d_]*)"
)
_SPACED_THOUSANDS = re.compile(r"(-?[1-9]\d{0,2}(?: \d{3}){1,4})((?:[.,]\d+)?\D*)")
_WIDE_SIGNS = str.maketrans("\uff3b\uff3d\uff5c\uff1a\uff1f", "[]|:?")
_CURRENCIES = "$€£¥₹"
_ASKS_FOR_MEASURE = re.compile(r"\bhow\s+\w", re.I)
_ASKS_FOR_NAME = re.compile(r"^\W*(\w+\s+)?which\b", re.I)
_COUNTED = re.compile(
    r"\bhow many (?!of )((?:[\w-]+ ){0,2}?[\w-]+)"
    r"(?: (?:is|are|was|were|do|does|did|has|have|can|in|on|of)\b|\W*$)"
)
_STATED_UNIT = re.compile(
    r"\((?:in )?([^()]{1,12})\)\W*$|\bin (\w+|%)(?=\W*$|,| (?:of|is|are|do|does)\b)"
)
_BRACKETS = re.compile(r"\[([^\[\]]*)\][\s?]*$")
_WRITTEN_AMOUNT = re.compile(r"(?:number|amount|count)\s*(?:[:,]\s*(.*)|\sin\s+(.+))?", re.I)

_USUAL_SHARE = 0.25  # Of a table's sets, that a question of a checklist is asked about.
_FEWEST_LABELS = 8  # To tell a list or a scale from labels alone.
_MOST_UNSEEN = 0.2  # The share of labels seen once estimates that of answers not yet seen.
_MOST_GRADES = 5
_MOST_DIGITS = 6  # Longer whole numbers are serial numbers.


@dataclass(frozen=True, slots=True)
class Kind:
    name: Literal["yes_no", "list", "amount", "text"]
    answers: tuple[str, ...] = ()  # All that a list, or yes or no, allows.
    unit: str = ""  # Of an amount, such as "g" or "red cells".

    def __post_init__(self) -> None:
        answers = ("yes", "no") if self.name == "yes_no" else tuple(self.answers)
        object.__setattr__(self, "answers", answers)

    @classmethod
    def from_json(cls, content: Mapping[str, Any], source: str = "A saved kind") -> Self:
        match {key: value for key, value in content.items() if value}:
            case {"name": "list", "answers": [*answers]} if all(type(a) is str for a in answers):
                return cls("list", tuple(answers))
            case {"name": "amount"}:
                return cls("amount", unit=str(content.get("unit") or ""))
            case {"name": "yes_no" | "text" as name}:
                return cls(name)
        raise IsvqaError(f"{source}: {content!r:.80} is no kind of question. Remove it.")

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "answers": list(self.answers), "unit": self.unit}

    def __str__(self) -> str:
        """As it is written after a question."""
        if self.name == "amount":
            return f"[number: {self.unit}]" if self.unit else "[number]"
        return f"[{' | '.join(self.answers) or 'text'}]"

    def fit(self, reply: str) -> str | None:
        """The answer of this kind that a reply gives, or None. An amount comes without its unit."""
        if self.name == "text":
            return reply
        if self.name == "amount":
            amount = amount_of(reply, self.unit)
            return None if amount is None else amount_text(amount)
        if self.name == "yes_no":
            words = words_of(reply)
            said = (answer_key(reply, "Is it?"), *words[:1], *words[-1:])
            return next((word for word in said if word in self.answers), None)
        for way in (spelled_in, mentioned_in):
            if (number := way(reply, self.answers)) is not None:
                return self.answers[number]
        return None

    def spelling_of(self, label: str) -> str | None:
        """As `fit`, but a label must be an answer and nothing more: "not apple" is no apple."""
        if self.name == "amount":
            return self.fit(label) if is_amount(label) else None
        if self.name == "text":
            return label
        spelt = answer_key(label, "Is it?") if self.name == "yes_no" else label
        number = spelled_in(spelt, self.answers)
        return None if number is None else self.answers[number]


TEXT, YES_NO = Kind("text"), Kind("yes_no")


class _Amount(NamedTuple):
    value: float
    unit: str
    is_bare: bool  # Whether the text holds nothing but the number and its unit.


@lru_cache(maxsize=2**16)
def _amount_in(text: str) -> _Amount | None:
    if (count := parse_count(text)) is not None:
        return _Amount(count, "", True)
    text = plain_text(text).replace("\u2212", "-").replace("\u2013", "-").strip(" .*")
    if spaced := _SPACED_THOUSANDS.fullmatch(text):
        text = spaced[1].replace(" ", "") + spaced[2]
    found = list(_NUMBER.finditer(text))
    if not found:
        # "One" is as often a pronoun, as in "the left one".
        words = re.findall(r"[\w-]+", text.lower())
        spelt = {parse_count(word) for word in words[:-1] + [w for w in words[-1:] if w != "one"]}
        counts = [count for count in spelt if count is not None]
        return _Amount(counts[0], "", False) if len(counts) == 1 else None
    values = {
        float(
            n["sign"] + (n["plain"] or "").replace(",", ".") + (n["grouped"] or "").replace(",", "")
        )
        for n in found
    }
    if len(values) > 1:
        return None
    before, after = text[: found[0].start()].strip(), text[found[0].end() :].strip()
    is_bare = all(sign in _CURRENCIES for sign in before + after)
    return _Amount(values.pop(), found[0]["unit"] or (before + after) * is_bare, is_bare)


def amount_of(text: str, unit: str = "") -> float | None:
    """The one number that `text` states. Given the `unit` "g", "about 0.2 kg" is 200."""
    if (amount := _amount_in(text)) is None:
        return None
    given, wanted = _UNITS.get(amount.unit.lower()), _UNITS.get(unit.lower())
    if not (given and wanted):
        return float(amount.value)
    return amount.value * given[1] / wanted[1] if given[0] == wanted[0] else None


def is_amount(label: str) -> bool:
    """Whether it is a number, with at most a unit beside it."""
    amount = _amount_in(label)
    return bool(amount and amount.is_bare)


def amount_text(amount: float) -> str:
    """Without an exponent or needless zeros: 150, 0.25."""
    return format(Decimal(f"{amount + 0.0:.12g}"), "f")


@lru_cache(maxsize=2**18)
def question_key(question: str) -> str:
    """Equal for a question in any letter case and spacing, with or without its question mark."""
    return " ".join(plain_text(question).casefold().split()).rstrip("?\u061f. ")


def split_kind(question: str, source: str) -> tuple[str, Kind | None]:
    """Part `Which food is it? [apple | pear]` or `How heavy is it? [number: g]`.

    Other brackets, such as those of an interval, are part of the question.
    """
    narrow = question if question.isascii() else question.translate(_WIDE_SIGNS)
    if not (brackets := "]" in narrow[-8:] and _BRACKETS.search(narrow)):
        return question, None
    wording, written = question[: brackets.start()].rstrip(), brackets[1].strip()
    if "?" in narrow[brackets.end(1) :]:
        wording = wording.rstrip("?") + "?"
    if not wording:
        return question, None
    if written.lower() in ("text", "free text"):
        return wording, TEXT
    if "|" not in written and (amount := _WRITTEN_AMOUNT.fullmatch(written)):
        return wording, Kind("amount", unit=amount[1] or amount[2] or "")
    if {answer_key(part) for part in re.split(r"[|/,]|\bor\b", written)} == {"yes", "no"}:
        return wording, YES_NO
    if "|" not in written:
        return question, None
    answers = tuple(filter(None, map(str.strip, written.split("|"))))
    if len(answers) < 2 or len(set(answers)) < len(answers):
        raise IsvqaError(
            f"{source}: the list [{written[:60]}] needs two or more answers, each once. Mend it."
        )
    return wording, Kind("list", answers)


def has_kind(question: str) -> bool:
    try:
        return split_kind(question, "")[1] is not None
    except IsvqaError:
        return True  # Reading the question says what is wrong with it.


class _Labelled(Protocol):
    """What is read of a `records.Example`, which itself holds a `Kind`."""

    @property
    def question(self) -> str: ...
    @property
    def images(self) -> tuple[str | None, ...]: ...
    @property
    def options(self) -> tuple[str, ...]: ...
    @property
    def kind(self) -> Kind | None: ...
    @property
    def accuracy_rule(self) -> str | None: ...
    @property
    def agreed_answer(self) -> str | None: ...


def set_counts(examples: Sequence[_Labelled]) -> tuple[dict[str, int], float]:
    """How many sets each question is asked about, and how many make it one of a checklist."""
    asked: dict[str, set[Hashable]] = defaultdict(set)
    for position, example in enumerate(examples):
        asked[question_key(example.question)].add(example.images or position)
    total = len(set().union(*asked.values()))
    return {key: len(sets) for key, sets in asked.items()}, max(2, _USUAL_SHARE * total)


def kinds_of(examples: Sequence[_Labelled]) -> dict[str, Kind]:
    """By `question_key`: the kind that is written, or else one that fits all of the labels."""
    by_question: dict[str, list[_Labelled]] = defaultdict(list)
    for example in examples:
        by_question[question_key(example.question)].append(example)
    counts, usual = set_counts(examples)
    return {
        key: next((e.kind for e in own if e.kind), None) or _inferred(own, counts[key] >= usual)
        for key, own in by_question.items()
    }


def _inferred(examples: Sequence[_Labelled], is_usual: bool) -> Kind:
    # Options, and the rules of official files, already say how a reply is read.
    if any(example.options or example.accuracy_rule for example in examples):
        return TEXT
    question = examples[0].question
    labels = Counter(filter(None, (example.agreed_answer for example in examples)))
    if not labels:
        return TEXT
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for label, count in labels.most_common():
        counts[spellings.setdefault(answer_key(label, question), label)] += count
    if spellings.keys() <= {"yes", "no"} and (len(spellings) == 2 or asks_yes_or_no(question)):
        return YES_NO
    has_many = labels.total() >= _FEWEST_LABELS
    if amount := _as_amount(question, list(labels), has_many, max(len(e.images) for e in examples)):
        return amount
    unseen = sum(count == 1 for count in counts.values()) / labels.total()
    if is_usual and has_many and len(counts) > 1 and unseen <= _MOST_UNSEEN:
        return Kind("list", tuple(sorted(counts, key=lambda a: (amount_of(a) or 0, a.casefold()))))
    return TEXT


def _as_amount(question: str, labels: Sequence[str], has_many: bool, photos: int) -> Kind | None:
    """None also where the numbers are names: of a photo, a grade or a part."""
    amounts = [amount for amount in map(_amount_in, labels) if amount and amount.is_bare]
    units = [amount.unit for amount in amounts if amount.unit]
    measures = {_UNITS.get(unit.lower(), (unit.lower().removesuffix("s"),))[0] for unit in units}
    is_code = any(re.match(rf"0\d|\d{{{_MOST_DIGITS + 1}}}", label) for label in labels)
    if len(amounts) < len(labels) or len(measures) > 1 or is_code:
        return None
    kind = Kind("amount", unit=_unit_in(question) or next(iter(units), ""))
    if (
        kind.unit.lower() in _UNITS
        or asks_for_count(question)
        or _ASKS_FOR_MEASURE.search(question)
    ):
        return kind if all(amount_of(label, kind.unit) is not None for label in labels) else None
    values = {amount.value for amount in amounts}
    are_names = all(value % 1 == 0 for value in values) and (
        len(values) <= _MOST_GRADES or values <= set(range(photos + 1))
    )
    return kind if has_many and not are_names and not _ASKS_FOR_NAME.match(question) else None


def _unit_in(question: str) -> str:
    """As in "How many grams ...?", "What is its weight in grams?" or "Weight (g)?"."""
    question = " ".join(question.split())
    for bracketed, named in _STATED_UNIT.findall(question):
        if (bracketed or named).lower() in _UNITS:
            return str(bracketed or named)
    counted = _COUNTED.search(question.lower())
    if not counted:
        return ""
    return next((word for word in counted[1].split()[:1] if word in _UNITS), counted[1])
