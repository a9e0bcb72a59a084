"""The language model of a pretrained vision-language model, over its stored image tokens."""

import random
from collections import Counter
from functools import partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from transformers import DynamicCache, LlamaConfig, LlamaModel, PreTrainedTokenizerBase

from isvqa_hf.modeling.backbones.base import Backbone, BackboneOutput, register_backbone
from isvqa_hf.modeling.backbones.smolvlm.extractor import ImageTokenExtractor
from isvqa_hf.modeling.backbones.smolvlm.weights import (
    ANSWER_CUE,
    DEFAULT_WEIGHTS,
    FORMER_NAMES,
    INSTRUCTION,
    MODEL_TYPES,
    ChatFrame,
    VlmSettings,
    read_vlm,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import Written, write_greedily
from isvqa_hf.modeling.inputs import EncodedSets, QuestionFormat, Questions, Visuals
from isvqa_hf.modeling.layers import last_state, masked_mean, per_question, unit_scale
from isvqa_hf.modeling.loading.weights import PretrainedWeights
from isvqa_hf.modeling.training_data import TrainingData

_LORA_RANK = 16
_SHARED_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "max_position_embeddings",
    "initializer_range",
)
_START_SETS, _START_QUESTIONS_PER_SET = 32, 4


@register_backbone
class VlmBackbone(Backbone):
    """The images open the prompt, so they pass through the layers once for all their questions."""

    name = "vlm"
    preset: ClassVar[dict[str, Any]] = {
        "language_layers": 2,
        "answer_head": "linear",
        "answer_dropout_prob": 0.1,
    }
    Settings = VlmSettings
    model_types = MODEL_TYPES
    default_weights = DEFAULT_WEIGHTS
    extractor = ImageTokenExtractor
    lora_targets = ("q_proj", "v_proj", "o_proj", "down_proj")
    former_names = FORMER_NAMES
    answers_untuned = True
    takes_any_regions = False
    seen_coco = "SmolVLM was trained on VQA v2 and other questions about COCO's photos."

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.config = config
        self.embeddings = nn.ModuleDict({"words": nn.Embedding(config.vocab_size, self.width)})
        self.decoder: Any = LlamaModel(
            LlamaConfig.from_dict(
                {name: getattr(config, name) for name in _SHARED_SETTINGS}
                | {
                    "num_hidden_layers": config.language_layers,
                    "num_key_value_heads": self.settings.num_key_value_heads,
                    "rms_norm_eps": config.layer_norm_eps,
                    "rope_theta": self.settings.rope_theta,
                }
            )
        )
        del self.decoder.embed_tokens  # Every backbone has its word table in `embeddings`.
        self.next_token = None
        if config.writes_answers:  # Only an untuned model does.
            self.next_token = nn.Linear(self.width, config.vocab_size, bias=False)

    @classmethod
    def read_weights(cls, name: str, config: Any) -> PretrainedWeights:
        weights = read_vlm(name, config)
        weights.settings = {"lora_rank": _LORA_RANK} | cls.preset | weights.settings
        return weights

    def question_format(self, tokenizer: PreTrainedTokenizerBase) -> QuestionFormat:
        if self.next_token is None:
            return QuestionFormat.cued(tokenizer, ANSWER_CUE)
        instruction = tokenizer.encode(INSTRUCTION, add_special_tokens=False)
        return QuestionFormat([], instruction + ChatFrame.of(tokenizer).closing, capitalized=True)

    @torch.no_grad()
    def start(self, model: Any, data: TrainingData) -> None:
        """Put the answers' frequencies in training in place of the language model's own likings."""
        sets = list(data.rows_by_set.values())
        logits = [
            model(**data.batch(rows[:_START_QUESTIONS_PER_SET])).logits
            for rows in random.Random(0).sample(sets, min(len(sets), _START_SETS))
        ]
        counts = Counter(answer for row in data.answer_ids for answer in row)
        bias = model.head.classifier.bias
        frequencies = bias.new_tensor([counts[answer] + 1 for answer in range(len(bias))])
        bias.add_(frequencies.log() - torch.cat(logits).mean(0))

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 1e-4 if config.lora_rank else 2e-5

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return 8

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        prompt, mask = self._prompt(visuals)
        if self.training and self.decoder.gradient_checkpointing:  # Its layers then keep no cache.
            return EncodedSets(prompt, mask, visuals)
        self._read(prompt, mask, cache := DynamicCache())
        memory = (part for layer in cast(Any, cache.layers) for part in (layer.keys, layer.values))
        return EncodedSets(prompt, mask, visuals, tuple(memory))

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        unread = words = self.words(questions.input_ids)
        mask = torch.cat([per_question(encoded.mask, set_index), questions.mask], dim=1)
        memory = [per_question(part, set_index) for part in encoded.memory]
        cache = DynamicCache(zip(memory[::2], memory[1::2], strict=True)) if memory else None
        if cache is None:
            unread = torch.cat([per_question(encoded.states, set_index), words], dim=1)
        joint = last_state(self._read(unread, mask, cache)[:, -words.shape[1] :], questions.mask)
        write = None if self.next_token is None else partial(self._write, joint, mask, cache)
        return BackboneOutput(joint, unit_scale(masked_mean(words, questions.mask)), write=write)

    def _read(self, tokens: Tensor, mask: Tensor, cache: DynamicCache | None) -> Tensor:
        """The states of `tokens`, which follow those in `cache`. `mask` covers both."""
        steps = torch.arange(mask.shape[1], device=mask.device)
        # Given a plain mask, transformers would read it back from the device.
        readable = mask[:, None, None] & (steps <= steps[-tokens.shape[1] :, None])
        return self.decoder(
            inputs_embeds=tokens,
            attention_mask=readable,
            position_ids=mask.cumsum(1)[:, -tokens.shape[1] :] - 1,
            cache=cache,
            use_cache=cache is not None,
        ).last_hidden_state

    def _write(
        self, joint: Tensor, mask: Tensor, cache: Any, rows: list[int], count: int
    ) -> list[list[Written]]:
        """One answer each: further ones would mostly be the same in other words."""
        next_token = cast(nn.Linear, self.next_token)
        own = DynamicCache((layer.keys[rows], layer.values[rows]) for layer in cache.layers)

        def step(tokens: Tensor) -> Tensor:
            grown = nn.functional.pad(mask[rows], (0, tokens.shape[1]), value=True)
            return next_token(self._read(self.words(tokens[:, -1:]), grown, own)[:, 0])

        chances, first = next_token(joint[rows]).float().softmax(-1).max(-1)
        return [
            [found] for found in write_greedily(first, chances, step, self.settings.end_token_id)
        ]

    def _prompt(self, visuals: Visuals) -> tuple[Tensor, Tensor]:
        """The prompt's opening, then each image's tokens between its two marks."""
        config = self.settings
        images = visuals.features.unflatten(1, (-1, config.tokens_per_image))
        sets, count = images.shape[:2]
        opening, before, after = (
            self.words(torch.tensor(ids, dtype=torch.long).to(images.device))
            for ids in (config.opening_ids, config.before_image_ids, config.after_image_ids)
        )
        marked = torch.cat(
            [before.expand(sets, count, -1, -1), images, after.expand(sets, count, -1, -1)], dim=2
        )
        prompt = torch.cat([opening.expand(sets, -1, -1), marked.flatten(1, 2)], dim=1)
        present = visuals.mask.sum(1, keepdim=True) // config.tokens_per_image
        steps = torch.arange(prompt.shape[1], device=images.device)
        return prompt, steps < len(opening) + present * marked.shape[2]
