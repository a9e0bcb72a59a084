"""BLIP's question encoder and answer decoder, over the stored tokens of its vision tower."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import (
    Backbone,
    BackboneOutput,
    FrozenReader,
    register_backbone,
)
from isvqa_hf.modeling.backbones.blip import layers
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.modeling.backbones.blip.layers import Groups
from isvqa_hf.modeling.backbones.blip.objects import Found, NamedObjects
from isvqa_hf.modeling.backbones.blip.readings import Pairs, PairStates, Photos
from isvqa_hf.modeling.backbones.blip.sets import Cues, SetHead, TokenHead
from isvqa_hf.modeling.backbones.blip.weights import (
    DEFAULT_WEIGHTS,
    BlipSettings,
    first_tokens,
    read_blip,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import Written, write_greedily
from isvqa_hf.modeling.inputs import EncodedSets, QuestionFormat, Questions, Visuals
from isvqa_hf.modeling.layers import Packing, WordEmbeddings, evaluating, masked_mean, unit_scale
from isvqa_hf.modeling.loading.weights import PretrainedWeights
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.records import Example
from isvqa_hf.vision.extractors import ObjectExtractor, RegionExtractor
from isvqa_hf.vision.extractors.named import DETECTOR, MAIN
from isvqa_hf.vision.naming import LabelMatcher

_LORA_RANK, _LORA_FROM_QUESTIONS, _LORA_BELOW_PHOTOS = 16, 1500, 2
_MOST_WRITTEN, _RATED_AT_ONCE = 20, 256
_FEWEST_EPOCHS, _MOST_EPOCHS, _LORA_QUESTION_PASSES = 2, 10, 10_000
_FIRST_SCALE = 0.6  # On new data BLIP is too sure, and adapters have better things to learn.
_MOST_KEPT_NUMBERS = 2**29  # Of photos' keys and values in a training step: 2 GB.


@register_backbone
class BlipBackbone(Backbone):
    """Asks the question of each photo alone, as BLIP was trained, and combines the readings."""

    name = "blip"
    Settings = BlipSettings
    preset: ClassVar[dict[str, Any]] = {"answer_dropout_prob": 0.3}
    model_types = ("blip",)
    default_weights = DEFAULT_WEIGHTS
    extractor = BlipPatchExtractor
    # Adapting a photo's keys or values would add a backward pass over all of its tokens.
    lora_targets = ("query", ".attention.value", "output")
    always_trained = ("pooling", "objects")
    seen_coco = "BLIP was trained on VQA v2 and Visual Genome, whose photos are COCO's."
    answers_untuned = writes_when_tuned = scores_text = adds_counts = True

    first_tokens: Tensor

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.embeddings = WordEmbeddings(config)
        self.layers: Any = nn.ModuleList(
            layers.CrossAttentionLayer(config) for _ in range(config.language_layers)
        )
        self.decoder: Any = layers.AnswerDecoder(config, self.settings.decoder_layers)
        has_objects = bool(self.settings.object_label_count)
        if has_objects and getattr(config, "count_aware_placement", None) == "before":
            raise IsvqaError("With a detector, BLIP needs --count_aware_placement after.")
        self.objects = NamedObjects(config, self.settings) if has_objects else None
        self.pooling = SetHead(config, has_objects)
        self.width, self.is_frozen = sum(self.pooling.widths), self.settings.head_only
        known = len(config.answers) - config.writes_answers
        self.register_buffer("first_tokens", torch.zeros(known, dtype=torch.long))
        self.part_names = (DETECTOR,) * has_objects

    @classmethod
    def read_weights(cls, name: str, config: Any) -> PretrainedWeights:
        weights = read_blip(name)
        weights.settings |= cls.preset
        return weights

    @classmethod
    def head_tensors(cls, name: str, answers: list[str]) -> dict[str, Tensor]:
        return first_tokens(name, answers)

    @classmethod
    def settings_for(
        cls, chosen: dict[str, Any], examples: Sequence[Example], extractor: Any
    ) -> dict[str, Any]:
        """Adapters take minutes where the head takes seconds, and as long again for each photo."""
        if chosen.get("head_only") and chosen.get("lora_rank"):
            raise IsvqaError("--head_only trains no adapters. Leave it or --lora_rank out.")
        readings = sum(example.image_count for example in examples)
        wants_adapters = _LORA_FROM_QUESTIONS <= len(examples) > readings / _LORA_BELOW_PHOTOS
        head_only = chosen.get("head_only", "lora_rank" not in chosen and not wants_adapters)
        return {
            "head_only": head_only,
            "lora_rank": 0 if head_only else _LORA_RANK,
            "tokens_per_image": len(extractor.boxes),
        } | chosen

    @classmethod
    def create_extractors(
        cls, weights: str | None, detector: str | None = None, **sizes: int | None
    ) -> dict[str, RegionExtractor]:
        tower = super().create_extractors(weights, None, **sizes)
        return tower | ({DETECTOR: ObjectExtractor.create(detector)} if detector else {})

    @classmethod
    def part_settings(cls, extractors: Mapping[str, RegionExtractor]) -> dict[str, Any]:
        labels = extractors[DETECTOR].object_names if DETECTOR in extractors else []
        names = LabelMatcher(labels).names
        return {"object_label_count": len(labels), "object_name_count": len(names)}

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 5e-5 if config.head_only else 1e-4 if config.lora_rank else 2e-5

    @staticmethod
    def default_epochs(config: IsvqaConfig, questions: int) -> float | None:
        if config.head_only:
            return _MOST_EPOCHS
        return min(max(math.ceil(_LORA_QUESTION_PASSES / questions), _FEWEST_EPOCHS), _MOST_EPOCHS)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return 8

    def question_format(self, tokenizer: PreTrainedTokenizerBase) -> QuestionFormat:
        return QuestionFormat([self.settings.question_token_id], [tokenizer.sep_token_id])

    def new_head(self, config: IsvqaConfig) -> nn.Module:
        return TokenHead(config, self)

    def start(self, model: Any, data: TrainingData) -> None:
        self.start_head(model.head, data)

    @torch.no_grad()
    def start_head(self, head: Any, data: TrainingData) -> None:
        """Answers that begin with one token share its probability by their training counts."""
        found = Counter(answer for row in data.answer_ids for answer in row)
        tokens = self.first_tokens
        counts = (
            torch.tensor([found[n] or 0.5 for n in range(len(tokens))]).float().to(tokens.device)
        )
        totals = counts.new_zeros(data.config.vocab_size).index_add(0, tokens, counts)
        head.classifier.bias[: len(tokens)] = (counts / totals[tokens]).log()
        if self.objects:
            self.objects.spell(data.object_names, data.tokenizer)
        if not self.is_frozen:
            head.set_scale(_FIRST_SCALE)

    def order_weights(self, head: Any) -> list[Tensor]:
        followed = head.classifier.weight[:, -self.pooling.views.num_embeddings :]
        return [self.pooling.cameras.weight, self.pooling.views.weight, followed]

    def frozen_reader(self, part: str = MAIN) -> FrozenReader | None:
        readers = (self.embeddings, self.layers, self.decoder)
        if not self.is_frozen or any(w.requires_grad for own in readers for w in own.parameters()):
            return None

        def read(visuals: Visuals, set_index: Tensor, questions: Questions) -> list[Tensor]:
            photos = Photos.of(visuals, self.settings.tokens_per_image)
            pairs = Pairs.of(photos, set_index)
            asked, encoded = questions.take(pairs.questions), Backbone.encode_sets(self, visuals)
            with evaluating(*readers):
                rows = self._read(encoded, photos, pairs, asked).as_readings(asked.mask)
            return [rows[place] for place in pairs.questions.argsort().tolist()]

        return FrozenReader(part, readers, read)

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        """One set's keys and values are kept. A batch's are made layer by layer, to save memory."""
        memory: list[Tensor] = []
        is_asked_again = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        if is_asked_again and len(visuals.mask) == 1 and visuals.features.shape[-1]:
            places = Photos.of(visuals, self.settings.tokens_per_image).places
            tokens = visuals.features[0, places[0]]
            for layer in self.layers:
                memory += layers.keys_and_values(layer.cross_attention, tokens)
        return EncodedSets(visuals.features, visuals.mask, visuals, tuple(memory))

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        if set_index is None:
            set_index = torch.arange(questions.mask.shape[0], device=questions.mask.device)
        photos = Photos.of(encoded.visuals, self.settings.tokens_per_image)
        pairs, present = Pairs.of(photos, set_index), photos.mask[set_index, :, 0]
        asked = questions.take(pairs.questions)
        found = None
        if self.objects:
            named = self.objects.named_in(questions.input_ids, questions.mask)[pairs.questions]
            found = self._detected(named, encoded.visuals.parts[DETECTOR], photos, pairs)
        if questions.readings is None:
            read = self._read(encoded, photos, pairs, asked)
        else:
            rows = questions.readings[pairs.questions, pairs.slots]
            read = PairStates.of_readings(rows, asked.mask.shape[1], self.words.embedding_dim)
        states = torch.cat([masked_mean(read.words, asked.mask), read.opening], dim=1).float()

        def by_question(values: Tensor) -> Tensor:
            table = values.new_zeros(*present.shape, *values.shape[1:])
            return table.index_put((pairs.questions, pairs.slots), values)

        question = unit_scale(masked_mean(self.words(questions.input_ids), questions.mask))
        # Searching the whole vocabulary is wasted where nothing is combined.
        is_combined = torch.compiler.is_compiling() or present.shape[1] > 1 or found
        evidence = read.evidence() if is_combined else states.new_zeros(len(states))
        with torch.autocast(states.device.type, enabled=False):
            states = states.to(self.words.weight.dtype)
            tokens = self.first_tokens.new_tensor(self.settings.cue_token_ids)
            logits = self.decoder.logits_of(tokens, states.chunk(2, dim=1)[1])
            cues = Cues(*(by_question(own.to(states)) for own in Cues.of(evidence, logits, found)))
            views = photos.views[set_index]
            joint, best, shares, pointing = self.pooling(
                question, by_question(states), cues, views, present
            )

        def attention() -> Tensor:
            assert read.attention is not None
            weights = shares.unsqueeze(2) * by_question(read.attention())
            regions = weights.new_zeros(len(weights), encoded.mask.shape[1])
            return regions.scatter_add(1, photos.places[set_index].flatten(1), weights.flatten(1))

        def best_pairs(rows: list[int]) -> Tensor:
            """It writes from the photo with the best evidence."""
            numbers = by_question(torch.arange(len(states), device=states.device))
            return numbers.gather(1, best.argmax(1, keepdim=True))[rows, 0]

        return BackboneOutput(
            torch.cat(joint, dim=1),
            question,
            attention=attention if read.attention else None,
            write=lambda rows, count: self._write(read, asked.mask, best_pairs(rows), count),
            rate=lambda rows, answers: self._rate(read, asked.mask, best_pairs(rows), answers),
            shares=self.pooling.by_camera(shares, views),
            total=joint.total.squeeze(1),
            pointing=pointing,
        )

    def _detected(self, named: Tensor, objects: Visuals, photos: Photos, pairs: Pairs) -> Found:
        """What the detector found in each pair's photo."""
        assert self.objects is not None
        slots = photos.places.shape[1]
        sets, views = pairs.photos // slots, photos.views.flatten()[pairs.photos]
        is_own = objects.mask[sets] & (objects.views[sets] == views.unsqueeze(1))
        return self.objects(
            named, objects.features[sets] * is_own.unsqueeze(-1), objects.boxes[sets]
        )

    def other_token_logits(self, states: Tensor) -> Tensor:
        """The decoder's logits for a first token, without those that begin a known answer."""
        with torch.no_grad():
            return self.decoder.token_logits(states).index_fill(1, self.first_tokens, -torch.inf)

    def _read(
        self, encoded: EncodedSets, photos: Photos, pairs: Pairs, asked: Questions
    ) -> PairStates:
        words = Packing(asked.mask, always=True)
        own = Groups(words, asked.mask[:, None, None])
        numbers, by_photo = pairs.by_photo(asked.mask)
        tokens, readable = photos.tokens(encoded.states, numbers)
        readers = Groups(by_photo, readable[:, None, None])
        states = words.pack(self.embeddings(asked.input_ids))
        # For a batch of many photos, the backward pass computes their keys and values again.
        is_large = (
            not torch.compiler.is_compiling()
            and 2 * len(self.layers) * tokens.numel() > _MOST_KEPT_NUMBERS
        )

        def step(number: int, states: Tensor) -> tuple[Tensor, Tensor]:
            return self.layers[number](states, own, context(number), readers)

        def context(number: int) -> Any:
            kept = encoded.memory[2 * number : 2 * number + 2]
            return kept or layers.keys_and_values(self.layers[number].cross_attention, tokens)

        shown = (len(self.layers) - 1) // 3  # The layer whose attention is reported.
        for number in range(len(self.layers)):
            if is_large and torch.is_grad_enabled():
                states, asking = checkpoint(step, number, states, use_reentrant=False)
            else:
                states, asking = step(number, states)
            if number == shown:
                shown_states = asking

        def attention() -> Tensor:
            layer, (keys, _) = self.layers[shown].cross_attention, context(shown)
            weights = layers.attention_weights(layer, shown_states, keys, readers)
            return layers.singled_out(words.unpack(weights), asked.mask)

        question = self._question(states, words)
        opening = torch.full_like(asked.input_ids[:, :1], self.settings.answer_token_id)
        opening = self.decoder(opening, question, asked.mask)[:, 0]
        evidence = partial(self._evidence, opening.detach())
        return PairStates(words.unpack(states), opening, evidence, attention)

    def _question(self, states: Tensor, words: Packing | None = None) -> list[layers.KeysAndValues]:
        """What each of the decoder's layers reads of the question."""
        readers = (layer.cross_attention for layer in self.decoder.layers)
        return [layers.keys_and_values(reader, states, words) for reader in readers]

    def _evidence(self, states: Tensor) -> Tensor:
        """The log probability of a photo's best answer, leaving out such as "no" and "0"."""
        with torch.no_grad():
            logits = self.decoder.token_logits(states).float().log_softmax(1)
            absence = self.first_tokens.new_tensor(self.settings.absence_token_ids)
            return logits.index_fill(1, absence, -torch.inf).amax(1)

    def _write(
        self, read: PairStates, mask: Tensor, pairs: Tensor, count: int
    ) -> list[list[Written]]:
        """Each of the best first tokens, continued greedily."""
        logits = self.other_token_logits(read.opening[pairs].float()).float()
        chances, first = logits.softmax(1).topk(count := min(count, logits.shape[1], _MOST_WRITTEN))
        if len(self.first_tokens):  # The head has given the best of them its probability.
            chances = chances / chances[:, :1]
        rows = torch.arange(len(pairs), device=pairs.device).repeat_interleave(count)
        question = [
            (keys[rows], values[rows]) for keys, values in self._question(read.words[pairs])
        ]
        step = partial(self._next_logits, question, mask[pairs][rows])
        written = write_greedily(
            first.flatten(), chances.flatten(), step, self.settings.end_token_id
        )
        return [written[start : start + count] for start in range(0, len(written), count)]

    def _rate(
        self, read: PairStates, mask: Tensor, pairs: Tensor, answers: list[list[int]]
    ) -> Tensor:
        """On the scale of `_write`, where the best first token of no known answer has 1."""
        ended = [pairs.new_tensor([*ids, self.settings.end_token_id]) for ids in answers]
        tokens = nn.utils.rnn.pad_sequence(ended, batch_first=True, padding_value=-1)
        distinct, rows = pairs.unique(return_inverse=True)
        opening, question = read.opening[distinct].float(), self._question(read.words[distinct])
        first = self.decoder.token_logits(opening).float()
        totals = first[rows, tokens[:, 0]] - self.other_token_logits(opening).float().amax(1)[rows]
        # Answers of one length go together, so that no padding is decoded.
        lengths = (tokens >= 0).sum(1) - 1
        for length in lengths[lengths > 0].unique().tolist():
            for chosen in (lengths == length).nonzero()[:, 0].split(_RATED_AT_ONCE):
                own, said = rows[chosen], tokens[chosen, : length + 1]
                opened = nn.functional.pad(
                    said[:, :-1], (1, 0), value=self.settings.answer_token_id
                )
                context = ((keys[own], values[own]) for keys, values in question)
                states = self.decoder(opened, context, mask[pairs[chosen]])[:, 1:]
                logits = self.decoder.token_logits(states).float().log_softmax(2)
                totals[chosen] += logits.gather(2, said[:, 1:, None]).sum((1, 2))
        return totals

    def _next_logits(self, question: Any, mask: Tensor, tokens: Tensor) -> Tensor:
        opened = nn.functional.pad(tokens, (1, 0), value=self.settings.answer_token_id)
        return self.decoder.token_logits(self.decoder(opened, question, mask)[:, -1])
