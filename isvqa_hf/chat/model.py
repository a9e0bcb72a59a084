"""Running a chat model: as transformers does, or reading each set's stored image tokens once."""

import logging
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from transformers import DynamicCache, LogitsProcessorList
from transformers.utils import ModelOutput

logger = logging.getLogger(__name__)

UNSCORED = -100  # transformers' label for a token without a loss.


class Writing(NamedTuple):
    token_ids: list[int]
    chances: list[float]  # Of each token, and then of the reply's end if it has one.

    @property
    def is_cut_off(self) -> bool:
        return len(self.chances) == len(self.token_ids)


class ChatModel(nn.Module):
    """
    Args:
        network: transformers' model, or peft's around it.
        end_ids: The tokens that end a reply.
    """

    reads_stored_tokens: ClassVar[bool] = False
    accepts_loss_kwargs = False  # Or the Trainer would take the loss for one it need not divide.

    def __init__(self, network: Any, end_ids: list[int]) -> None:
        super().__init__()
        self.network: Any = network
        self.end_ids = end_ids

    @property
    def stock(self) -> Any:
        """transformers' model, with any adapters inside its layers."""
        return getattr(self.network, "get_base_model", lambda: self.network)()

    def forward(self, labels: Tensor, **inputs: Any) -> ModelOutput:
        """The mean loss of the answers' tokens."""
        logits = self.answer_logits(labels, **inputs).float()
        loss = nn.functional.cross_entropy(logits, labels[labels != UNSCORED])
        return ModelOutput(loss=loss, loss_terms={"answer": loss})

    def answer_logits(self, labels: Tensor, **inputs: Any) -> Tensor:
        """[scored tokens, vocabulary]: the prediction of each. Inputs are padded on the right."""

        def only_scored(head: nn.Module, given: tuple[Tensor]) -> Tensor:
            """Logits for every image token would take gigabytes."""
            return given[0][:, -labels.shape[1] : -1][labels[:, 1:] != UNSCORED].unsqueeze(0)

        with self.stock.get_output_embeddings().register_forward_pre_hook(only_scored):
            return self.stock(**self._in_own_dtype(inputs), use_cache=False).logits[0]

    def write(self, most_tokens: int, **inputs: Any) -> list[Writing]:
        """Each question's likeliest reply, token by token. Inputs are padded on the left."""
        chances = []

        def note_chance(token_ids: Tensor, logits: Tensor) -> Tensor:
            chances.append(logits.float().softmax(-1).amax(-1))
            return logits

        sequences = self.stock.generate(
            **self._in_own_dtype(inputs),
            max_new_tokens=most_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=self.end_ids,
            pad_token_id=self.end_ids[0],
            logits_processor=LogitsProcessorList([note_chance]),
            return_dict_in_generate=False,
        )
        return self._written(sequences[:, inputs["input_ids"].shape[1] :], torch.stack(chances, 1))

    def _written(self, tokens: Tensor, chances: Tensor) -> list[Writing]:
        """From [questions, steps]."""
        found = []
        for ids, own in zip(tokens.tolist(), chances.tolist(), strict=True):
            end = next((n for n, token in enumerate(ids) if token in self.end_ids), len(ids))
            found.append(Writing(ids[:end], own[: min(end + 1, len(ids))]))
        return found

    def _in_own_dtype(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.to(self.stock.dtype) if value.is_floating_point() else value
            for name, value in inputs.items()
        }

    def activation_checkpointing_enable(self, **options: Any) -> None:
        self.stock.activation_checkpointing_enable(**options)


# A photo reaches these language models only as input embeddings, which depend on nothing but the
# photo, and no token reads a later question. Each is tested against the plain computation.
EXACT_FAMILIES = ("gemma3", "idefics3", "internvl", "llava", "qwen2_5_vl", "smolvlm")
# SmolVLM2's own processor cannot be made without torchvision and num2words, which only its videos
# need. For photos it is its predecessor's.
PHOTO_PROCESSORS = {"smolvlm": "Idefics3Processor"}


class _Past(NamedTuple):
    cache: Any
    mask: Tensor  # [rows, tokens so far]
    position: Tensor  # [rows, 1], that of the next token

    def of_rows(self, rows: Tensor) -> "_Past":
        self.cache.batch_select_indices(rows)
        return _Past(self.cache, self.mask[rows], self.position[rows])

    def padded_on_the_left(self) -> "_Past":
        """A sliding window counts padding as tokens, so none may lie before the next one."""
        mask, order = self.mask.sort(dim=1, stable=True)
        for layer in self.cache.layers:
            layer.keys, layer.values = (
                part.take_along_dim(order[:, None, :, None], 2)
                for part in (layer.keys, layer.values)
            )
        return self._replace(mask=mask)


class SharedPrefixModel(ChatModel):
    """The prefix runs up to a set's last image token. Gradients flow back through its cache."""

    reads_stored_tokens: ClassVar[bool] = True

    def answer_logits(self, labels: Tensor, **inputs: Any) -> Tensor:
        states, _ = self._read_questions(**inputs)
        return self.stock.get_output_embeddings()(states[:, :-1][labels[:, 1:] != UNSCORED])

    def write(self, most_tokens: int, **inputs: Any) -> list[Writing]:
        states, past = self._read_questions(**inputs)
        rows = torch.arange(len(states), device=states.device)
        state, past = states[rows, inputs["attention_mask"].sum(1) - 1], past.padded_on_the_left()
        tokens = rows.new_full((len(rows), most_tokens), self.end_ids[0])
        chances = torch.ones_like(tokens, dtype=torch.float32)
        for step in range(most_tokens):
            chance, token = self.stock.get_output_embeddings()(state).float().softmax(-1).max(-1)
            tokens[rows, step], chances[rows, step] = token, chance
            going = (~torch.isin(token, token.new_tensor(self.end_ids))).nonzero()[:, 0]
            if step + 1 == most_tokens or not len(going):
                break
            if len(going) < len(rows):
                rows, token, past = rows[going], token[going], past.of_rows(going)
            states, past = self._continue(past, token[:, None], past.mask.new_ones(len(rows), 1))
            state = states[:, 0]
        return self._written(tokens, chances)

    def _read_questions(
        self, input_ids: Tensor, attention_mask: Tensor, set_index: Tensor, **prefix: Tensor
    ) -> tuple[Tensor, _Past]:
        past = self._read_prefix(**prefix).of_rows(set_index)
        return self._continue(past, input_ids, attention_mask)

    def _read_prefix(
        self, prefix_ids: Tensor, prefix_mask: Tensor, image_tokens: Tensor, **grids: Tensor
    ) -> _Past:
        """`prefix_ids` are [sets, tokens], padded on the left."""
        base, is_image = self.stock.base_model, prefix_ids == self.stock.config.image_token_id
        words = base.get_input_embeddings()(prefix_ids.masked_fill(is_image, 0))
        positions = (prefix_mask.cumsum(1) - 1).clamp(min=0)
        following = prefix_mask.sum(1, keepdim=True)
        if hasattr(base, "get_rope_index"):  # Qwen numbers image tokens by row and column.
            positions, _ = base.get_rope_index(
                prefix_ids, is_image.int(), attention_mask=prefix_mask, **grids
            )
            following = positions.amax((0, 2)).unsqueeze(1) + 1
        # Gemma lets the tokens of one image read each other both ways.
        types = {"token_type_ids": is_image.long()} if base.config.model_type == "gemma3" else {}
        cache = (
            DynamicCache()
        )  # Without the config it keeps every token, and the masks do the rest.
        base(
            inputs_embeds=words.masked_scatter(is_image.unsqueeze(-1), image_tokens.to(words)),
            attention_mask=prefix_mask,
            position_ids=positions,
            cache=cache,
            use_cache=True,
            **types,
        )
        return _Past(cache, prefix_mask, following)

    def _continue(self, past: _Past, input_ids: Tensor, own_mask: Tensor) -> tuple[Tensor, _Past]:
        """`input_ids` are padded on the right."""
        base, mask = self.stock.base_model, torch.cat([past.mask, own_mask], dim=1)
        states = base(
            inputs_embeds=base.get_input_embeddings()(input_ids),
            attention_mask=mask,
            position_ids=past.position + torch.arange(input_ids.shape[1], device=mask.device),
            cache=past.cache,
            use_cache=True,
        ).last_hidden_state
        return states, _Past(past.cache, mask, past.position + own_mask.sum(1, keepdim=True))


def quickest_model(network: Any, end_ids: list[int], recomputes: bool = False) -> ChatModel:
    """`recomputes` is for activation checkpointing, under which a layer keeps no cache."""
    family = network.config.model_type
    if family in EXACT_FAMILIES and not recomputes:
        return SharedPrefixModel(network, end_ids)
    logger.info(
        "Taking the plain path, on which every question reads its photos anew: sharing them %s.",
        "cannot be combined with --activation_checkpointing"
        if family in EXACT_FAMILIES
        else f"is not known to be exact for {family} models",
    )
    return ChatModel(network, end_ids)
