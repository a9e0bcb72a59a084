"""HME (Fan et al., 2019), a video model that takes a set's images as frames."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.base import BackboneOutput, RecurrentBackbone, register_backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import Dense, per_question
from isvqa_hf.modeling.recurrent import AdditiveAttention, all_states

_FRAME_SLOTS, _WORD_SLOTS = 30, 20
_REASONING_STEPS = 3


def write_memory(memory: Tensor, gates: Tensor, addresses: Tensor, contents: Tensor) -> Tensor:
    """Mix [batch, slots, width] with each stream's content, spread over the slots it addresses.

    Args:
        gates: [batch, 1 + streams], the old memory's weight first.
        addresses, contents: [batch, streams, slots] and [batch, streams, width].
    """
    written = (gates[:, 1:, None] * addresses).transpose(1, 2) @ contents
    return gates[:, :1, None] * memory + written


class SlotMemory(nn.Module):
    """Reads and writes once per step. Steps look only back, so padding at the end is harmless."""

    def __init__(self, streams: int, input_width: int, width: int, slots: int) -> None:
        super().__init__()
        self.width, self.slots = width, slots

        def per_stream(inputs: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(Dense(inputs, outputs) for _ in range(streams))

        self.contents = per_stream(input_width + width, width)
        self.addresses = per_stream(2 * width, slots)
        self.updates = per_stream(input_width + 2 * width, width)
        self.gates = Dense((streams + 1) * width, streams + 1)
        self.read = Dense((streams + 1) * width, slots)
        self.shared_update = Dense((streams + 2) * width, width)

    def forward(self, streams: Sequence[Tensor]) -> Tensor:
        """Each stream is [batch, steps, input width]. Returns the shared state at every step."""
        shared = streams[0].new_zeros(len(streams[0]), self.width)
        states = [shared] * len(streams)
        memory = shared.unsqueeze(1).expand(-1, self.slots, -1)
        history = []
        for inputs in zip(*(stream.unbind(1) for stream in streams), strict=True):
            contents = [c.relu() for c in _each(self.contents, inputs, states)]
            addresses = torch.stack(_each(self.addresses, contents, states), dim=1).softmax(-1)
            gates = self.gates(torch.cat([shared, *contents], dim=1)).softmax(-1)
            memory = write_memory(memory, gates, addresses, torch.stack(contents, dim=1))
            weights = self.read(torch.cat([shared, *states], dim=1)).softmax(-1)
            read = (weights.unsqueeze(1) @ memory).squeeze(1)
            states = [s.relu() for s in _each(self.updates, inputs, [read] * len(states), states)]
            shared = self.shared_update(torch.cat([*states, read, shared], dim=1)).relu()
            history.append(shared)
        return torch.stack(history, dim=1)


def _each(layers: nn.ModuleList, *inputs: Sequence[Tensor]) -> list[Tensor]:
    return [layer(torch.cat(parts, dim=1)) for layer, *parts in zip(layers, *inputs, strict=True)]


class Controller(nn.Module):
    """Each step attends over the frames' and the words' memory, and mixes what it finds."""

    def __init__(self, memory_width: int, width: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(
            AdditiveAttention(memory_width, width, memory_width) for _ in range(2)
        )
        self.projections = nn.ModuleList(Dense(memory_width, width) for _ in range(2))
        self.mix = AdditiveAttention(width, width, memory_width)
        self.cell = nn.LSTMCell(width, width)

    def forward(self, *memories: tuple[Tensor, Tensor]) -> Tensor:
        """Each memory is its states and their mask."""
        states, mask = memories[0]
        hidden = cell = states.new_zeros(len(states), self.cell.hidden_size)
        for _ in range(_REASONING_STEPS):
            found = [
                project((attention(states, mask, hidden) * states).sum(1)).relu()
                for attention, project, (states, mask) in zip(
                    self.attentions, self.projections, memories, strict=True
                )
            ]
            mixed = self.mix.pool(torch.stack(found, dim=1), mask.new_ones(len(mask), 2), hidden)
            hidden, cell = self.cell(mixed, (hidden, cell))
        return hidden


@register_backbone
class HmeBackbone(RecurrentBackbone):
    """Appearance is an image's mean region, and motion its difference from the image before."""

    name = "hme"
    preset = RecurrentBackbone.preset | {"hidden_size": 128, "answer_head": "norm"}

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        width, memory_width = config.hidden_size, config.hidden_size // 2
        self.width, self.region_width = 3 * width, None
        self.appearance, self.motion, self.reader = (
            nn.LSTM(size, width, num_layers=2, batch_first=True)
            for size in (config.region_feature_size, config.region_feature_size, config.word_size)
        )
        self.frame_memory = SlotMemory(2, width, memory_width, _FRAME_SLOTS)
        self.word_memory = SlotMemory(1, width, memory_width, _WORD_SLOTS)
        self.controller = Controller(memory_width, width)
        self.appearance_attention = AdditiveAttention(width, width, memory_width)
        self.motion_attention = AdditiveAttention(width, width, memory_width)

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        frames, mask = _frames(super().encode_sets(visuals).states, visuals)
        appearance = all_states(self.appearance, frames)
        motion = all_states(self.motion, frames.diff(dim=1, prepend=frames[:, :1]))
        memory = self.frame_memory([appearance, motion])
        return EncodedSets(torch.cat([appearance, motion, memory], dim=-1), mask, visuals)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        words, question = self.read_question(questions)
        states, mask = (per_question(part, set_index) for part in encoded[:2])
        appearance, motion, memory = states.split(self.reader.hidden_size, dim=-1)
        parts = [
            self.controller((memory, mask), (self.word_memory([words]), questions.mask)),
            self.appearance_attention.pool(appearance, mask, question),
            self.motion_attention.pool(motion, mask, question),
        ]
        return BackboneOutput(torch.cat(parts, dim=1), question)


def _frames(regions: Tensor, visuals: Visuals) -> tuple[Tensor, Tensor]:
    """Each image's mean region, with missing cameras moved to the end, and their mask."""
    members = functional.one_hot(visuals.views).transpose(1, 2) * visuals.mask.unsqueeze(1)
    order = members.any(2).sort(dim=1, descending=True, stable=True).indices
    members = members.take_along_dim(order.unsqueeze(-1), dim=1).to(regions.dtype)
    sizes = members.sum(2, keepdim=True)
    return members @ regions / sizes.clamp(min=1), sizes.squeeze(-1) > 0
