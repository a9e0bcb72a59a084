"""A chat model's own processor and template, with how we ask it and what it was trained on."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from os.path import commonprefix
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple, Self

import transformers
from jinja2 import TemplateError
from transformers import PROCESSOR_MAPPING, AutoProcessor
from transformers.models.auto.video_processing_auto import get_video_processor_config

from isvqa_hf.chat.model import PHOTO_PROCESSORS
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.inference.prompts import Prompting, user_message
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.wording import FEWEST_SETS, FamiliarWording
from isvqa_hf.replies import ANSWER_MARKS, REASONING_MARKS
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.pretrained import loading

_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_PLACEHOLDER = "\0"


class Reply(NamedTuple):
    """What follows a prompt, and how many of its last tokens are scored."""

    text: str = ""
    scored: int = 0


class _Frame(NamedTuple):
    """What the template writes around an answer."""

    prompt: str  # Of some question, as `ChatProcessor.prompt` gives it.
    lead: str
    closing: str
    skip: str  # What we add to every prompt, so that the model does not reason.
    held_back: str  # White space that we move from every prompt's end into the lead.


class ChatProcessor:
    """
    Args:
        is_taught: Whether we teach or have taught the model, which then answers without reasoning.
    """

    reasoning_tokens = 0
    """The length at which a reply that reasons is cut off, if that is more than for others."""

    def __init__(self, stock: Any, prompting: Prompting, config: Any, is_taught: bool) -> None:
        if not getattr(stock, "chat_template", None):
            raise IsvqaError(f"{config.name_or_path} has no chat template. Use an Instruct model.")
        self.stock, self.tokenizer, self.prompting = stock, stock.tokenizer, prompting
        self.config, self.is_taught = config, is_taught
        self.video_settings: dict[str, Any] = {}
        self.familiar: FamiliarWording | None = None
        self.priors: AnswerPriors | None = None
        self.calibration: Calibration | None = None
        switches = (name for name in _TILING_SWITCHES if hasattr(stock.image_processor, name))
        self.image_options = {} if prompting.image_tiles else dict.fromkeys(switches, False)
        vars(stock.image_processor).update(self.image_options)  # So that they are saved.
        self.reply = lru_cache(2**16)(self._reply)

    @classmethod
    def load(
        cls, name: str, config: Any, prompting: Prompting, is_taught: bool, **hub_options: Any
    ) -> Self:
        with loading(name):
            kind = processor_class(config)
            stock = kind.from_pretrained(name, trust_remote_code=False, **hub_options)
            processor = cls(stock, prompting, config, is_taught)
            if "video_processor" in inspect.signature(type(stock).__init__).parameters:
                processor.video_settings = get_video_processor_config(name, **hub_options)
        return processor

    def save_pretrained(self, folder: Path) -> None:
        self.stock.save_pretrained(folder)
        if self.video_settings:  # AutoProcessor refuses a folder without them.
            path = folder / layout.PROCESSOR_FILE
            write_json(path, read_json(path) | {"video_processor": self.video_settings})
        if self.priors:  # An answer that few rows have may name someone.
            self.priors.save(folder, (a for a, n in self.priors.totals.items() if n >= FEWEST_SETS))
        Calibration.save(self.calibration, folder)
        settings = {"format_version": layout.FORMAT_VERSION, "prompting": asdict(self.prompting)}
        familiar = self.familiar and asdict(self.familiar)
        write_json(folder / layout.CHAT_FILE, settings | {"familiar": familiar})

    def prompt(self, wording: str, photos: Sequence[object]) -> str:
        message = user_message(self._as_text(wording), photos, lambda _: {"type": "image"})
        prompt = self._rendered([message], add_generation_prompt=True) + self._frame.skip
        return prompt.removesuffix(self._frame.held_back)

    @property
    def most_tokens(self) -> int:
        """The length at which a reply is cut off, unless it reasons."""
        return self.prompting.max_new_tokens + len(self._frame.held_back)

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether every reply begins inside reasoning, which the prompt has opened."""
        return bool(_closer_of(self._frame.prompt))

    def may_open_reasoning(self, token_id: int) -> bool:
        start = "" if self.is_taught else self.decode([token_id])
        return bool(start) and any(mark.startswith(start) for mark in REASONING_MARKS)

    def token_ids(self, text: str) -> list[int]:
        return self.tokenizer(
            text, add_special_tokens=self.lacks_start(text), verbose=False
        ).input_ids

    def lacks_start(self, text: str) -> bool:
        """Some templates write the opening token, and others leave it to the tokenizer."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def require_room(self, length: int, place: str) -> None:
        most = getattr(self.config.get_text_config(), "max_position_embeddings", length)
        if length > most:
            raise IsvqaError(
                f"{place}: the photos and the text take {length:,} tokens, and the model reads at "
                f"most {most:,}. Use fewer photos, or a smaller --image_size."
            )

    def decode(self, token_ids: Sequence[int]) -> str:
        """Without special tokens, but for those that mark reasoning or an answer."""
        kept = [token for token in token_ids if token not in self._unspoken_ids]
        return str(self.tokenizer.decode(kept)).strip()

    @cached_property
    def _unspoken_ids(self) -> set[int]:
        spoken = "".join(map("".join, (REASONING_MARKS | ANSWER_MARKS).items()))
        added = self.tokenizer.added_tokens_decoder.items()
        return {number for number, token in added if token.special and token.content not in spoken}

    def _reply(self, answer: str) -> Reply:
        """An answer as the template writes it, up to the end of the turn."""
        prompt, lead, closing, *_ = self._frame
        text = lead + self._as_text(answer) + closing
        before, whole = self.token_ids(prompt), self.token_ids(prompt + text)
        return Reply(text, len(whole) - len(commonprefix([before, whole])))  # noqa: RUF071

    @property
    def first_letter(self) -> Reply:
        """A reply whose one scored token stands where any option's letter would."""
        return Reply(self._frame.lead + LETTERS[0], 1)

    @cached_property
    def letter_ids(self) -> list[int]:
        prompt, lead, *_ = self._frame
        return [self.token_ids(prompt + lead + letter)[-1] for letter in LETTERS]

    @cached_property
    def end_ids(self) -> list[int]:
        """The template's end of a turn, and the tokenizer's end of text."""
        closing = self.tokenizer.encode(self._frame.closing, add_special_tokens=False)
        ends = [token for token in closing if self.tokenizer.decode(token) in self._marks]
        return [*ends, *{self.tokenizer.eos_token_id} - {None, *ends}]

    @cached_property
    def _frame(self) -> _Frame:
        asking = user_message("?", [], dict)
        answering = {"role": "assistant", "content": [{"type": "text", "text": _PLACEHOLDER}]}
        prompt = self._rendered([asking], add_generation_prompt=True)
        before, _, closing = self._rendered([asking, answering]).partition(_PLACEHOLDER)
        # LLaVA's template would never teach it to stop.
        if not any(mark in closing for mark in self._marks):
            closing = self.tokenizer.eos_token
        lead, skip = before[len(prompt) :] if before.startswith(prompt) else "", ""
        # Some templates cannot switch reasoning off. To a model that we teach, it is given empty.
        if any(closer in lead for closer in REASONING_MARKS.values()):
            lead, skip = "", lead
        elif closer := _closer_of(prompt):
            lead, skip = "", f"\n{closer}\n\n"
        skip = skip if self.is_taught else ""
        prompt, held_back = prompt + skip, ""
        # Two line breaks can be one token at a prompt's end, and two before a word.
        alone = self.token_ids(prompt)
        if self.is_taught and self.token_ids(prompt + lead + LETTERS[0])[: len(alone)] != alone:
            held_back = prompt[len(prompt.rstrip()) :]
        return _Frame(prompt.removesuffix(held_back), held_back + lead, closing, skip, held_back)

    def _rendered(self, messages: list[Any], add_generation_prompt: bool = False) -> str:
        switch = (
            {"enable_thinking": False} if "enable_thinking" in str(self.stock.chat_template) else {}
        )
        try:
            return self.stock.apply_chat_template(
                messages, add_generation_prompt=add_generation_prompt, tokenize=False, **switch
            )
        except TemplateError as error:
            raise IsvqaError(
                f"The chat template of {self.config.name_or_path} refuses a question "
                f"({cause_of(error)}). Use another model."
            ) from error

    @cached_property
    def _marks(self) -> set[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        marks = {token.content for token in added if token.special}
        return marks | set(self.stock.all_special_multimodal_tokens)

    @cached_property
    def _any_mark(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self._marks))))

    def _as_text(self, words: str) -> str:
        """A question that quotes "<image>" or the end of a turn must not become one."""
        return self._any_mark.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", words)


def _closer_of(prompt: str) -> str | None:
    """The mark that closes the reasoning which a prompt leaves open."""
    return next(
        (end for mark, end in REASONING_MARKS.items() if prompt.rstrip().endswith(mark)), None
    )


def processor_class(config: Any) -> Any:
    """One without the part for videos, which we never use, and which needs torchvision."""
    if name := PHOTO_PROCESSORS.get(config.model_type):
        return getattr(transformers, name)
    stock: Any = PROCESSOR_MAPPING.get(type(config), None)
    if not stock or "video_processor" not in stock.get_attributes():
        return AutoProcessor
    parts = [name for name in stock.get_attributes() if name != "video_processor"]
    return type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: parts)})
