"""Which answers count as the same, and what type a question has."""

import re
import unicodedata
from functools import lru_cache

UNKNOWN_ANSWER = "<unk>"

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_THOUSANDS_COMMA = re.compile(r"[0-9],[0-9]")
_FULL_STOP = re.compile(r"\.(?![0-9])")
# The official scorer passes the flag re.UNICODE, which is 32, where a count belongs.
_MAX_FULL_STOPS = 32

_DECIMAL_COMMA = re.compile(r"^(\d+),(\d{1,2})$")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

_ARTICLES = {"a", "an", "the"}
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())} | {"none": "0"}
_TEENS = "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT_NUMBERS = (
    {word: value for value, word in enumerate(f"{_NUMBER_WORDS} {_TEENS}".split())}
    | {
        f"{ten} {unit}".strip(): 10 * tens + units
        for tens, ten in enumerate(_TENS.split(), start=2)
        for units, unit in enumerate(["", *_NUMBER_WORDS.split()[1:10]])
    }
    | {"none": 0, "hundred": 100, "a hundred": 100, "one hundred": 100}
)

# "The number of the bus" is read off it, not counted.
_ASKS_FOR_COUNT = re.compile(
    r"\bhow\s+many\b|\b(number|count) of (?!th(e|is|at) )|^\s*count\b", re.I
)
_ASKS_FOR_COLOR = re.compile(
    r"\b(what|which)('s|\s+is|\s+are)?(\s+the)?(\s+\w+)?\s+colou?rs?\b", re.I
)

# The official scorer restores these when exactly one apostrophe is missing. Its entries for
# "I'm", "I've", "I'd've", "she's" and "let's" can never change a word, so they are not here.
_CONTRACTED = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't
    needn't oughtn't shan't shouldn't wasn't weren't won't wouldn't
    could've might've must've not've should've they've we've what've where've who've would've you've
    he'd how'd it'd someone'd something'd there'd they'd where'd who'd you'd
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
    he's how's somebody's someone's that's there's what's when's where's who's why's
    there're they're what're why're you're
    couldn't've hadn't've mightn't've shouldn't've wouldn't've
    he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've they'd've we'd've
    who'd've you'd've
    ma'am o'clock 'ow's'at 'twas y'all y'all'll y'all'd've
"""
_CONTRACTIONS = {
    word[:position] + word[position + 1 :]: word
    for word in _CONTRACTED.split()
    for position, character in enumerate(word)
    if character == "'"
} | {"somebody'd": "somebodyd"}  # Backwards in the official table too.


def trim_answer(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=2**18)
def normalize_answer(answer: str) -> str:
    """The official VQA normalisation, quirks included: "The Two dogs." gives "2 dogs"."""
    original = text = trim_answer(answer)
    has_thousands_comma = _THOUSANDS_COMMA.search(original)
    for mark in _PUNCTUATION:
        touches_space = f"{mark} " in original or f" {mark}" in original
        text = text.replace(mark, "" if touches_space or has_thousands_comma else " ")
    text = _FULL_STOP.sub("", text, count=_MAX_FULL_STOPS)
    words = (_DIGITS.get(word, word) for word in text.lower().split() if word not in _ARTICLES)
    return " ".join(_CONTRACTIONS.get(word, word) for word in words)


def plain_text(text: str) -> str:
    """One form for what looks alike: macOS's split accents, curly apostrophes, wide letters."""
    return (
        text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_STRAIGHT_QUOTES)
    )


@lru_cache(maxsize=2**18)
def answer_key(answer: str) -> str:
    """Equal for answers that match. "A" and "+" normalise to nothing, yet are different answers."""
    text = _DECIMAL_COMMA.sub(r"\1.\2", trim_answer(plain_text(answer)))  # Or 2,5 would be 25.
    return whole_number(normalize_answer(text)) or text.lower()


def whole_number(text: str) -> str:
    """Spreadsheets and pandas write 3 as 3.0 or 3,0. Other text is left alone."""
    return text[:-2] if text.endswith((".0", ",0")) and text[:-2].isdecimal() else text


def is_real_answer(answer: str) -> bool:
    """False for blanks and for the placeholder that ISVQA puts in place of rare answers."""
    return answer.strip().lower() not in ("", UNKNOWN_ANSWER)


def question_type(question: str) -> str:
    """The first two words, for data that names no types."""
    return " ".join(re.findall(r"[\w']+", plain_text(question).lower())[:2])


def asks_for_count(question: str) -> bool:
    return bool(_ASKS_FOR_COUNT.search(question))


def asks_for_color(question: str) -> bool:
    return bool(_ASKS_FOR_COLOR.search(question))


def parse_count(answer: str) -> int | None:
    """The whole number that an answer is, in digits or in words up to a hundred."""
    text = whole_number(trim_answer(answer)).removesuffix(".")
    if re.fullmatch(r"\d{1,9}|\d{1,3}(,\d{3}){1,2}", text):
        return int(text.replace(",", ""))
    return _SPELT_NUMBERS.get(" ".join(re.split(r"[\s_-]+", text.lower())))


def question_text(question: str) -> str:
    """With one question mark always, so that typing it or not never changes an answer."""
    return plain_text(question).strip().rstrip("? ") + "?"
