"""Multiple choice: which of a question's options a reply picks.

Each mention of an option becomes one character, which says how the option was named. The rules
for a choice that is stated, concluded or rejected are then short patterns over that text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from isvqa_hf.replies import final_answer
from isvqa_hf.text import answer_key, plain_text, words_of

# Private characters, with the option's number added: its text, a letter that is dressed as in
# "(B)" or "option B", and a bare letter, which may as well be that of "vitamin B".
_TEXT, _DRESSED, _BARE = 0xE000, 0xE100, 0xE200
_ANY, _PLAINLY, _AS_LETTER = "[\ue000-\ue2ff]", "[\ue000-\ue1ff]", "[\ue100-\ue1ff]"
_NO_OPTION = "\ue2ff"  # A letter past the last option, or "A or B".
_NAMES, _SUGGESTS, _OPENS, _STATES = 1, 2, 3, 4  # How firm a claim is.
_DRESS = " .\n*\"'`()"

_BOXED = re.compile(r"\\boxed\b")
_MARKUP = re.compile(rf"\\(?:text|math)(?:bf|rm|it)?\b|\\[()\[\]]|[*`#\"]|__|{_ANY}")
_LETTER = (
    r"(?<![\w'])[(\[{$]{1,3} ?(?P<bracketed>[A-Za-z])\.? ?[)\]}$]{1,3}"
    r"|(?i:\b(?:option|choice|letter)) [(\[]?(?P<named>[A-Z])(?![\w'-])[)\]]?"
    r"|^[ -]{0,4}(?P<leading>[A-Za-z])(?:\)|[.:,](?!\S)| - |(?= ?$))"
    # "A dog" and "I think" are words, and so is a small letter that does not end its sentence.
    r"|(?<![A-Za-z\d'./-])(?P<bare>(?![AI] (?!(?:is|or|and|as|because|since)\b)[a-z])[A-Z]"
    r"|[a-z](?=\.?$))(?![A-Za-z\d'+/-]|\.\w)"
)
# "(B) dog" and "dog (B)" name one option, as the first part says.
_TWICE = re.compile(
    "(?<=[\ue100-\ue2fe])[ .:)-]{0,4}[\ue000-\ue0ff]|\ue2ff (?=[\ue000-\ue0ff])"
    "|(?<=[\ue000-\ue0ff]) ?[\ue100-\ue1ff\ue2ff]"
)
_REJECTED = re.compile(
    r"(?:\bnot|n't|\bthan|instead of|\bunlike|\bneither|\bnor|\bexcept|compared (?:to|with)"
    r"|eliminat\w{1,3}|rul\w{1,3} out|(?:incorrect|wrong) \w{1,9} (?:is|are))"
    rf"(?: be| choose| pick)?:? {_ANY}(?:,? (?:or |and )?{_ANY}(?! is\b)){{0,25}}"
    rf"|{_ANY}(?:,? (?:or |and )?{_ANY}){{0,25}}[:,]? (?:- )?(?:(?:is|are|was|seems|would be) )?"
    r"(?:also |clearly |both )?(?:incorrect|wrong|false|unlikely|less likely|ruled out)\b"
    rf"|{_ANY}(?:,? (?:or |and )?{_ANY}){{0,25}} (?:(?:is|are|does|do|would)(?: not|n't)|can't"
    r"|cannot)(?: be)? (?:correct|right|true|it|the \w{1,9}|an? \w{1,9}|fit|match|apply)\b",
    re.I,
)
_UNDECIDED = re.compile(rf"{_ANY}(?:(?:, ?|,? or |,? and |/){_ANY}){{1,25}}")
_STATED = re.compile(
    r"(?:(?:\b(?:answer|choice|option|selection)|\u7b54\u6848)"
    r"(?:[\w ']{0,40}? (?:is|be)\b|\s?[:=\u662f\u4e3a])"
    r"|\bI(?: would| will|'d|'ll)? (?:pick|choose|select|go with|say))"
    rf"(?: (?:clearly|therefore|thus|probably|(?:most )?likely))?[\s:,({{-]{{0,9}}({_ANY})"
    rf"|({_ANY}) (?:is|would be|seems) (?:the )?"
    r"(?:correct|right(?= answer| choice|\W*$)|best answer|answer)\b",
    re.I | re.M,
)
_PREFERRED = re.compile(
    rf"({_ANY}) (?:is|seems|appears|looks|would be)(?: to be)?(?: the)? (?:most|best|closest)\b"
)
_CONCLUDES = re.compile(
    r"\W{0,9}(?:therefore|thus|so|hence|overall|in (?:conclusion|summary)|given|based on"
    r"|considering)\b",
    re.I,
)
_DOUBTS = re.compile(
    r"(?:can't|cannot|unable to|possible to|hard to|difficult to) (?:tell|say|de|identify)"
    r"|\b(?:none|neither) of\b",
    re.I,
)
_SENTENCE = re.compile(r"[^.!?]+")
# "So it is:" and the line below are one sentence, unless a list begins there.
_LEADS_ON = re.compile(rf":\n[ -]{{0,2}}(?={_ANY}[ .]{{0,2}}$(?!\n[ -]{{0,2}}{_ANY}))", re.M)
_OPENS_LINE = re.compile(rf"[ \d.)-]{{0,6}}({_ANY})")
_ENDS_IN = re.compile(rf"(?:^|\b(?:is|be)|'s|:|,) ?({_ANY})\W{{0,9}}$")


def _marked(reply: str, options: Sequence[str]) -> str:
    """The reply with a character for each mention of an option, less those that it rejects."""
    texts = [_MARKUP.sub("", plain_text(option)).strip().rstrip(".") for option in options]
    differ_in_case = len({text.lower() for text in texts}) < len(set(texts))
    spellings = [
        f"(?P<option{number}>(?<![\\w.-])(?i:(?:an?|the) )?(?{'-' * differ_in_case}i:"
        + re.escape(re.sub(r"(?i)^(?:an?|the) (?=\w\w)", "", " ".join(text.split())))
        + r")(?![\w+-]|[.,]\d))"
        for number, text in sorted(enumerate(texts), key=lambda pair: -len(pair[1]))
        if text and text.upper() not in tuple(LETTERS)
    ]

    def mark(found: re.Match[str]) -> str:
        way = str(found.lastgroup)
        if way.startswith("option"):
            return chr(_TEXT + int(way.removeprefix("option")))
        if (number := LETTERS.index(found[way].upper())) >= len(options):
            return _NO_OPTION if way == "bracketed" and found[way].isupper() else found[0]
        return chr((_BARE if way == "bare" else _DRESSED) + number)

    text = _MARKUP.sub("", _BOXED.sub(" answer: ", plain_text(reply)))
    text = "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    text = re.sub("|".join([*spellings, _LETTER]), mark, text, flags=re.M)
    return _REJECTED.sub("~", _TWICE.sub("", text))


def _number(mark: str) -> int:
    return ord(mark) % 0x100


def _only(marks: Sequence[str]) -> str | None:
    return max(marks) if len(set(map(_number, marks))) == 1 else None


def _claims(sentence: str) -> Iterator[tuple[int, str]]:
    """How firmly a sentence chooses, from 1 to `_STATES`, and the mark of its choice."""
    if stated := _STATED.findall(sentence):
        yield _STATES, "".join(stated[-1])
    ending, letter = _ENDS_IN.search(sentence), _only(re.findall(_AS_LETTER, sentence))
    if _CONCLUDES.match(sentence):
        if mark := (ending and ending[1]) or letter or _only(re.findall(_PLAINLY, sentence)):
            yield _STATES if ord(mark) >= _DRESSED else _SUGGESTS, mark
    elif found := _PREFERRED.search(sentence) or ending:
        yield _SUGGESTS, found[1]
    elif letter:
        yield _NAMES, letter


@lru_cache(maxsize=2**10)
def _choice(reply: str, options: tuple[str, ...]) -> str | None:
    """The mark of the last of the firmest claims, or else of the only option that is named."""
    marked = _marked(final_answer(reply), options)
    text = _UNDECIDED.sub(lambda both: _only(re.findall(_ANY, both[0])) or _NO_OPTION, marked)
    lines = _LEADS_ON.sub(": ", text).split("\n")
    openings = [_OPENS_LINE.match(line) for line in lines]
    # A reply that goes through the options in turn does not choose each of them.
    ways = [ord(mark) >> 8 for mark in {opening[1] for opening in openings if opening}]
    is_review = len(ways) > len(set(ways))
    claims = {_NAMES: mark} if (mark := _only(re.findall(_PLAINLY, marked))) else {}
    if openings[0] and not is_review and re.match(_AS_LETTER, openings[0][1]):
        claims[_OPENS] = openings[0][1]
    for line, opening in zip(lines, openings, strict=True):
        least = _STATES if opening and is_review else _NAMES
        for sentence in _SENTENCE.findall(line):
            claims.update(claim for claim in _claims(sentence) if claim[0] >= least)
            if _DOUBTS.search(sentence):
                claims = {firmness: own for firmness, own in claims.items() if firmness >= _OPENS}
    mark = claims[max(claims)] if claims else None
    return None if mark == _NO_OPTION else mark


def letter_in(reply: str, options: Sequence[str]) -> int | None:
    """The option that is chosen by its letter, as in "B", "(b)", "B. a dog" or "So it is B"."""
    if len(reply) == 1 and reply in LETTERS[: len(options)]:
        return LETTERS.index(reply)
    mark = _choice(reply, tuple(options))
    return _number(mark) if mark and ord(mark) >= _DRESSED else None


def spelled_in(reply: str, options: Sequence[str]) -> int | None:
    """The option that the whole reply spells. Case counts only where nothing else parts two."""
    if reply in options:
        return options.index(reply)
    key = answer_key(reply := final_answer(reply))
    alike = [option for option in dict.fromkeys(options) if key and answer_key(option) == key]
    if len(alike) > 1:
        alike = [option for option in alike if option.strip(_DRESS) == reply.strip(_DRESS)]
    return options.index(alike[0]) if alike else None


def mentioned_in(reply: str, options: Sequence[str]) -> int | None:
    """The option that sentences choose by its text. "Dark red" does not also count as "red"."""
    if mark := _choice(reply, tuple(options)):
        return _number(mark) if ord(mark) < _DRESSED else None
    if re.search(f"{_PLAINLY}|~", _marked(reply := final_answer(reply), options)):
        return None
    # In another spelling, such as "two" for 2, or in a script without spaces.
    sentence, *phrases = (f" {' '.join(words_of(answer_key(t)))} " for t in (reply, *options))
    found = {phrase for phrase in phrases if phrase.strip() and phrase in sentence}
    longest = max(found, key=len, default="")
    is_clear = phrases.count(longest) == 1 and all(phrase in longest for phrase in found)
    return phrases.index(longest) if is_clear else None


def chosen_option(reply: str, options: Sequence[str], letters_first: bool = False) -> str:
    """The text of the option that the reply picks, or else the reply.

    Args:
        letters_first: Whether a letter was asked for. It decides where an option is a letter.
    """
    ways = (letter_in, spelled_in) if letters_first else (spelled_in, letter_in)
    for way in (*ways, mentioned_in) if options and reply else ():
        if (number := way(reply, options)) is not None:
            return options[number]
    return reply


def are_letters(replies: Sequence[str], options: Sequence[Sequence[str]]) -> bool:
    """Whether a file gives choices by letter: some reply is one, and is no option's text."""
    return any(
        own and spelled_in(reply, own) is None and letter_in(reply, own) is not None
        for reply, own in zip(replies, options, strict=True)
    )


def lettered(options: Sequence[str]) -> list[str]:
    return [f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)]
