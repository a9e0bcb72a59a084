"""A chat model's own processor and template, with how we ask it and what it was trained on."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from os.path import commonprefix
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple, Self

from jinja2 import TemplateError
from transformers import PROCESSOR_MAPPING, AutoProcessor
from transformers.utils import is_torchvision_available

from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.inference.prompts import Prompting, user_message
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.wording import FEWEST_SETS
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.pretrained import loading

_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_PLACEHOLDER = "\0"


class Reply(NamedTuple):
    """What follows a prompt, and how many of its last tokens are scored."""

    text: str = ""
    scored: int = 0


class ChatProcessor:
    def __init__(self, stock: Any, prompting: Prompting, config: Any) -> None:
        if not getattr(stock, "chat_template", None):
            raise IsvqaError(f"{config.name_or_path} has no chat template. Use an Instruct model.")
        self.stock, self.tokenizer, self.prompting = stock, stock.tokenizer, prompting
        self.config = config
        self.priors: AnswerPriors | None = None
        self.calibration: Calibration | None = None
        switches = (name for name in _TILING_SWITCHES if hasattr(stock.image_processor, name))
        self.image_options = {} if prompting.image_tiles else dict.fromkeys(switches, False)
        vars(stock.image_processor).update(self.image_options)  # So that they are saved.
        self.reply = lru_cache(2**16)(self._reply)

    @classmethod
    def load(cls, name: str, config: Any, prompting: Prompting, **hub_options: Any) -> Self:
        with loading(name):
            kind = processor_class(config)
            stock = kind.from_pretrained(name, trust_remote_code=False, **hub_options)
        return cls(stock, prompting, config)

    def save_pretrained(self, folder: Path) -> None:
        self.stock.save_pretrained(folder)
        if self.priors:  # An answer that few rows have may name someone.
            self.priors.save(folder, (a for a, n in self.priors.totals.items() if n >= FEWEST_SETS))
        Calibration.save(self.calibration, folder)
        settings = {"format_version": layout.FORMAT_VERSION, "prompting": asdict(self.prompting)}
        write_json(folder / layout.CHAT_FILE, settings)

    def prompt(self, wording: str, photos: Sequence[object]) -> str:
        message = user_message(self._as_text(wording), photos, lambda _: {"type": "image"})
        return self._rendered([message], add_generation_prompt=True)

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
        return str(self.tokenizer.decode(token_ids, skip_special_tokens=True)).strip()

    def _reply(self, answer: str) -> Reply:
        """An answer as the template writes it, up to the end of the turn."""
        prompt, lead, closing = self._frame
        text = lead + self._as_text(answer) + closing
        before, whole = self.token_ids(prompt), self.token_ids(prompt + text)
        return Reply(text, len(whole) - len(commonprefix([before, whole])))  # noqa: RUF071

    @property
    def first_letter(self) -> Reply:
        """A reply whose one scored token stands where any option's letter would."""
        return Reply(self._frame[1] + LETTERS[0], 1)

    @cached_property
    def letter_ids(self) -> list[int]:
        prompt, lead, _ = self._frame
        return [self.token_ids(prompt + lead + letter)[-1] for letter in LETTERS]

    @cached_property
    def end_ids(self) -> list[int]:
        """The template's end of a turn, and the tokenizer's end of text."""
        closing = self.tokenizer.encode(self._frame[2], add_special_tokens=False)
        ends = [token for token in closing if self.tokenizer.decode(token) in self._marks]
        return [*ends, *{self.tokenizer.eos_token_id} - {None, *ends}]

    @cached_property
    def _frame(self) -> tuple[str, str, str]:
        """Some prompt, and what the template writes after it: before an answer, and after one."""
        asking = user_message("?", [], dict)
        answering = {"role": "assistant", "content": [{"type": "text", "text": _PLACEHOLDER}]}
        prompt = self._rendered([asking], add_generation_prompt=True)
        before, _, closing = self._rendered([asking, answering]).partition(_PLACEHOLDER)
        if not any(
            mark in closing for mark in self._marks
        ):  # LLaVA's would never teach it to stop.
            closing = self.tokenizer.eos_token
        return prompt, before[len(prompt) :] if before.startswith(prompt) else "", closing

    def _rendered(self, messages: list[Any], add_generation_prompt: bool = False) -> str:
        try:
            return self.stock.apply_chat_template(
                messages, add_generation_prompt=add_generation_prompt, tokenize=False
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


def saved_prompting(folder: Path | None) -> Prompting:
    if not (folder and (folder / layout.CHAT_FILE).exists()):
        return Prompting()
    return Prompting(**read_json(folder / layout.CHAT_FILE)["prompting"])


def processor_class(config: Any) -> Any:
    """A processor that also takes videos needs torchvision for that part, which we never use."""
    stock: Any = PROCESSOR_MAPPING.get(type(config), None)
    if not stock or is_torchvision_available() or "video_processor" not in stock.get_attributes():
        return AutoProcessor
    parts = [name for name in stock.get_attributes() if name != "video_processor"]
    return type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: parts)})
