"""What a chat model's reply says once its reasoning is set aside, and when it says nothing."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Unusable: TypeAlias = Literal["cut off", "refused", "filtered"]

# What opens and what closes the reasoning, in each family's spelling.
REASONING_MARKS = {
    "<think>": "</think>",  # Qwen, DeepSeek, GLM, InternVL
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",  # Mistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|channel>": "<channel|>",  # Gemma 4
    "<|channel|>analysis": "<|channel|>final<|message|>",  # gpt-oss
}
ANSWER_MARKS = {
    "<answer>": "</answer>",
    "<conclusion>": "</conclusion>",  # LLaVA-CoT
    "<|begin_of_box|>": "<|end_of_box|>",  # GLM
}


def _any_of(marks: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, marks)), re.I)


_OPENS, _CLOSES = _any_of(REASONING_MARKS), _any_of(REASONING_MARKS.values())
_OPENS_ANSWER, _CLOSES_ANSWER = _any_of(ANSWER_MARKS), _any_of(ANSWER_MARKS.values())
_ANY_MARK = re.compile("[<[\u25c1]")
# "I cannot tell" is an answer of sorts, and some data has it as the true one.
_REFUSAL = re.compile(
    r"\W{0,9}(?:(?:i'm sorry|i am sorry|sorry|i apologi[sz]e|unfortunately)[,.]? (?:but )?)?"
    r"i(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|comply|fulfil|provide|do that|process|analy[sz]e|view|answer (?:that|this))",
    re.I,
)


def final_answer(reply: str) -> str:
    """What follows the reasoning, or stands in answer tags. A reply with neither is unchanged.

    The opening mark may be missing, since a template often writes it into the prompt. Reasoning
    that never ends leaves nothing.
    """
    if not _ANY_MARK.search(reply):
        return reply
    text = _CLOSES.split(reply)[-1]
    *closed, rest = _CLOSES_ANSWER.split(text)
    text = closed[-1] if closed else _OPENS.split(rest)[0]
    text = _OPENS_ANSWER.split(text)[-1]
    return reply if text == reply else text.strip()


def unusable(reply: str) -> Unusable | None:
    """What the text alone shows: that it is all reasoning, or that it refuses."""
    answer = final_answer(reply)
    if not answer and (_OPENS.search(reply) or _CLOSES.search(reply)):
        return "cut off"
    return "refused" if _REFUSAL.match(answer.replace("\u2019", "'")) else None
