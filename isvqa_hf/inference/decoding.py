"""From a pass of the model to answers, their scores and what they rest on."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.protocol import Answer
from isvqa_hf.metrics.calibration import TEMPERATURES
from isvqa_hf.modeling.backbones.base import BackboneOutput
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.model import Reading
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import AttendedRegion
from isvqa_hf.text import answer_key, parse_count

# Answers that the wording makes less likely than this are hardly moved. Dividing by their tiny
# chances would promote those that make no sense for the question.
_LEAST_CREDIT = 0.2


class PriorCorrection:
    """The question alone is the guessing baseline that training fitted, which costs nothing."""

    def __init__(self, processor: IsvqaProcessor, strength: float) -> None:
        if not 0 <= strength < math.inf:
            raise IsvqaError(f"--prior_correction is {strength}. Give a number from 0, such as 1.")
        guesser = processor.priors and processor.priors.guesser
        if not guesser or len(processor.answers) < 2:
            raise IsvqaError(
                "--prior_correction needs a tuned model with a guessing baseline, and this one has "
                "none. Train it, or leave the flag out."
            )
        self.guesser, self.strength = guesser, strength
        known = {answer_key(answer): column for column, answer in enumerate(guesser.answers)}
        self.columns = [known.get(answer_key(a), len(guesser.answers)) for a in processor.answers]

    def __call__(self, logits: Tensor, questions: Sequence[str]) -> Tensor:
        credits = functional.pad(torch.from_numpy(self.guesser.expected_credits(questions)), (0, 1))
        leaning = (credits[:, self.columns] / _LEAST_CREDIT).log1p()
        return logits - self.strength * leaning.to(logits.device)


_LIKELY = 0.5


class Grounds(NamedTuple):
    shares: list[float]  # By camera. Empty for a single photo, or if the model shows none.
    photo: int | None  # The camera, from 0, where the answer is a photo's number.
    objects: list[list[PlacedBox]]  # For a count across views: the boxes of each object.


def grounds_of(
    answers: list[str], output: BackboneOutput, visuals: Visuals, set_index: Tensor
) -> list[Grounds]:
    found = [Grounds([], None, []) for _ in answers]
    views, mask = visuals.views[set_index], visuals.mask[set_index]
    is_set = ((views != views[:, :1]) & mask).any(1).tolist()
    if not any(is_set):
        return found
    cameras, shares = visuals.view_counts[set_index].tolist(), output.shares
    if shares is None and output.attention:
        weights = output.attention().float()
        shares = weights.new_zeros(len(answers), max(cameras)).scatter_add(1, views, weights)
    counted = output.counted() if output.counted else None
    for row in (row for row, several in enumerate(is_set) if several):
        own = [] if shares is None else shares[row, : cameras[row]].tolist()
        number, photo, objects = parse_count(answers[row]), None, []
        if number and output.pointing is not None and output.pointing[row]:
            photo = number - 1 if (views[row][mask[row]] == number - 1).any() else None
        if number and counted:
            places, scores, same = (part[row] for part in counted)
            chosen = places[kept := scores > _LIKELY]
            boxes, sides = (
                visuals.boxes[set_index[row], chosen].tolist(),
                views[row, chosen].tolist(),
            )
            objects = [
                [PlacedBox(view=sides[n], box=[round(x, 4) for x in boxes[n]]) for n in group]
                for group in one_object_each(same[kept][:, kept], sides)
            ]
        found[row] = Grounds([round(share, 4) for share in own], photo, objects)
    return found


def one_object_each(same: Tensor, views: list[int]) -> list[list[int]]:
    """Groups of boxes, joined from the surest match down. Two objects of one view stay apart."""
    is_match = (same > _LIKELY).tolist()
    group_of = [[number] for number in range(len(views))]
    pairs = torch.triu(same > _LIKELY, diagonal=1).nonzero()
    for a, b in pairs[same[*pairs.T].argsort(descending=True, stable=True)].tolist():
        first, second = group_of[a], group_of[b]
        clash = any(views[m] == views[n] and not is_match[m][n] for m in first for n in second)
        if first is not second and not clash:
            first += second
            for member in second:
                group_of[member] = first
    return [sorted(group) for number, group in enumerate(group_of) if number == min(group)]


_ATTENDED_REGIONS = 4


def best_answers(
    reading: Reading, processor: IsvqaProcessor, top_k: int, options: Sequence[Sequence[str]]
) -> list[list[Answer]]:
    """For each question, up to `top_k` answers, which are among its options if it has some."""
    free = _free_answers(reading, processor, top_k)
    return [
        _ranked_options(reading, row, processor, own)[:top_k] if own else answers
        for row, (answers, own) in enumerate(zip(free, options, strict=True))
    ]


def best_confidences(
    reading: Reading, processor: IsvqaProcessor, options: Sequence[Sequence[str]]
) -> tuple[list[str], Tensor]:
    """Each question's best answer, and [questions, TEMPERATURES] of its probability."""
    ranked = best_answers(reading, processor, 1, [()] * len(options))
    probabilities = partial(processor.answer_probabilities, reading.logits)
    table = torch.stack([probabilities(t).amax(1) for t in TEMPERATURES], 1)
    # Below 1 for a written answer, whose later tokens have their own chances.
    rest = table.new_tensor([best["score"] for best, *_ in ranked]) / probabilities().amax(1)
    table *= rest.unsqueeze(1)
    for row in (row for row, own in enumerate(options) if own):
        ranked[row] = _ranked_options(reading, row, processor, options[row])
        logits = table.new_tensor([a["score"] for a in ranked[row]]).log() * processor.temperature
        table[row] = (logits.unsqueeze(1) / table.new_tensor(TEMPERATURES)).softmax(0)[0]
    return [best["answer"] for best, *_ in ranked], table.cpu()


def _ranked_options(
    reading: Reading, row: int, processor: IsvqaProcessor, options: Sequence[str]
) -> list[Answer]:
    """A training answer has its own logit. Another option is rated as an answer to write."""
    logits = reading.logits[row].float()
    known = [processor.answer_id(option) for option in options]
    scores = logits[[-1 if index is None else index for index in known]]
    if new := [place for place, index in enumerate(known) if index is None]:
        assert reading.output.rate is not None
        tokens = processor.answer_tokens([options[place] for place in new])
        scores[new] += reading.output.rate([row] * len(new), tokens)
    chances, order = (scores / processor.temperature).softmax(0).sort(descending=True, stable=True)
    return [
        Answer(answer=options[place], score=chance)
        for place, chance in zip(order.tolist(), chances.tolist(), strict=True)
    ]


def _free_answers(reading: Reading, processor: IsvqaProcessor, top_k: int) -> list[list[Answer]]:
    """The model writes only those that rank so high."""
    # A stable sort breaks ties as the trainer's argmax does.
    ranked = processor.answer_probabilities(reading.logits).sort(descending=True, stable=True)
    scores, ids = (tensor[:, :top_k].tolist() for tensor in ranked)
    found = [
        [
            Answer(answer=processor.answers[index], score=score)
            for index, score in zip(row_ids, row_scores, strict=True)
            if score > 0
        ]
        for row_ids, row_scores in zip(ids, scores, strict=True)
    ]
    places = {
        row: place
        for row, answers in enumerate(found)
        for place, answer in enumerate(answers)
        if answer["answer"] == WRITTEN_ANSWER
    }
    if not (places and reading.output.write):
        return found
    count = top_k if len(processor.answers) == 1 else 1
    written = reading.output.write(list(places), count)
    for (row, place), texts in zip(places.items(), written, strict=True):
        share = found[row][place]["score"]
        found[row][place : place + 1] = [
            Answer(answer=processor.decode(token_ids), score=share * chance)
            for token_ids, chance in texts
        ]
        found[row][1:] = sorted(found[row][1:], key=lambda answer: -answer["score"])
    return found


def attended_regions(
    reading: Reading, visuals: Visuals, set_index: Tensor
) -> list[list[AttendedRegion]] | None:
    """For each question its few most attended regions; None if the backbone attends to none."""
    if reading.output.attention is None:
        return None
    return [
        [
            AttendedRegion(int(views[place]), tuple(boxes[place].tolist()), float(weights[place]))
            for place in weights.argsort(descending=True)[:_ATTENDED_REGIONS]
            if weights[place] > weights.max() / 5
        ]
        for weights, views, boxes in zip(
            reading.output.attention(),
            visuals.views[set_index],
            visuals.boxes[set_index],
            strict=True,
        )
    ]
