"""From a pass of the model to answers, their scores and what they rest on."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.protocol import Answer, Explanation
from isvqa_hf.kinds import TEXT, Kind, amount_text
from isvqa_hf.limits import MAX_CHECKLIST_QUESTIONS
from isvqa_hf.metrics.calibration import TEMPERATURES
from isvqa_hf.modeling.backbones.base import BackboneOutput, Verdicts
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.model import ForwardResult
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import AttendedRegion, Example
from isvqa_hf.text import answer_key, is_real_answer, parse_count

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


def explanations(
    answers: list[list[Answer]], output: BackboneOutput, visuals: Visuals, set_index: Tensor
) -> list[Explanation]:
    """Each question's ranked answers, with the photos and objects that the best one rests on."""
    found = list(map(explanation_of, answers))
    views, mask = visuals.views[set_index], visuals.mask[set_index]
    is_set = ((views != views[:, :1]) & mask).any(1).tolist()
    if not any(is_set):
        return found
    cameras, shares = visuals.view_counts[set_index].tolist(), output.shares
    if shares is None and output.attention:
        weights = output.attention().float()
        shares = weights.new_zeros(len(answers), max(cameras)).scatter_add(1, views, weights)
    counted = output.counted() if output.counted else None
    for row in (row for row, several in enumerate(is_set) if several and answers[row]):
        own = [] if shares is None else shares[row, : cameras[row]].tolist()
        number, photo, objects = parse_count(answers[row][0]["answer"]), None, []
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
        rounded = [round(share, 4) for share in own]
        found[row] = Explanation(answers[row], photo_shares=rounded, photo=photo, objects=objects)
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


_ATTENDED_REGIONS, _FAINTEST_PATCH = 4, 0.02
_DECLINED = "It was trained on a checklist, and can answer only that list's questions and answers."


Options = Sequence[Sequence[str]]  # For each question, all that it allows, or none.


class KindKeeper:
    """Keeps each question's answers to its options or its kind."""

    def __init__(self, processor: IsvqaProcessor) -> None:
        self.processor = processor
        self._barred = lru_cache(MAX_CHECKLIST_QUESTIONS)(self._barred_answers)

    def __call__(
        self, result: ForwardResult, asked: Sequence[Example]
    ) -> tuple[ForwardResult, Options]:
        """Logits without the misfits, and the options of those lists that need text rated."""
        options, logits = [example.options for example in asked], result.logits.clone()
        for row, kind in enumerate(example.kind for example in asked):
            if options[row] or kind is None or kind == TEXT:
                continue
            is_new = None in map(self.processor.answer_id, kind.answers)
            if verdicts := result.output.verdicts:  # Its logits are for its own questions alone.
                is_new = bool(kind.answers and verdicts.is_foreign[row])
            if result.output.rate and is_new:
                options[row] = kind.answers
            elif verdicts and verdicts.is_foreign[row]:
                continue
            elif not (barred := self._barred(kind)).all():  # Or it will decline the question.
                logits[row].masked_fill_(barred.to(logits.device), -torch.inf)
        return result._replace(logits=logits), options

    def _barred_answers(self, kind: Kind) -> Tensor:
        answers, listed = self.processor.answers, set(map(self.processor.answer_id, kind.answers))
        if kind.answers:
            return torch.tensor([number not in listed for number in range(len(answers))])
        return torch.tensor([kind.fit(answer) is None for answer in answers])


def best_answers(
    result: ForwardResult, processor: IsvqaProcessor, top_k: int, options: Options
) -> list[list[Answer]]:
    """For each question, up to `top_k` answers, which are among its options if it has some."""
    found = _settled(result, processor, top_k)
    free = [row for row, own in enumerate(options) if not (own or row in found)]
    found |= _free_answers(result, processor, top_k, free)
    for row, logits in _option_logits(result, processor, options).items():
        chances, order = (
            (logits / processor.temperature).softmax(0).sort(descending=True, stable=True)
        )
        found[row] = [
            Answer(answer=options[row][place], score=chance)
            for place, chance in zip(order[:top_k].tolist(), chances.tolist(), strict=False)
        ]
    return [found[row] for row in range(len(options))]


def best_confidences(
    result: ForwardResult, processor: IsvqaProcessor, options: Options
) -> tuple[list[str], Tensor]:
    """Each question's best answer, and [questions, TEMPERATURES] of its probability."""
    probabilities = partial(processor.answer_probabilities, result.logits)
    table = torch.stack([probabilities(t).amax(1) for t in TEMPERATURES], 1)
    answers, highest = [""] * len(options), probabilities().amax(1)
    settled = _settled(result, processor, 1)
    if result.output.verdicts:
        table[list(settled)] = checklist_confidences(result.logits, result.output.verdicts)[
            list(settled)
        ]
    for row, own in settled.items():
        answers[row] = own[0]["answer"] if own else ""
    free = [row for row, own in enumerate(options) if not (own or row in settled)]
    for row, [best, *_] in _free_answers(result, processor, 1, free).items():
        # Below 1 for a written answer, whose later tokens have their own chances.
        table[row] *= best["score"] / highest[row]
        answers[row] = best["answer"]
    for row, logits in _option_logits(result, processor, options).items():
        table[row] = (logits.unsqueeze(1) / table.new_tensor(TEMPERATURES)).softmax(0).amax(0)
        answers[row] = options[row][int(logits.argmax())]
    return answers, table.cpu()


def _settled(
    result: ForwardResult, processor: IsvqaProcessor, top_k: int
) -> dict[int, list[Answer]]:
    """The rows of a backbone's own checklist, and those outside it that nothing can answer."""
    if (verdicts := result.output.verdicts) is None:
        return {}
    found = checklist_answers(
        result.logits, verdicts, processor.answers, top_k, processor.temperature
    )
    is_open = (verdicts.is_foreign & bool(result.output.write)).tolist()
    return {row: answers for row, answers in enumerate(found) if not is_open[row]}


def checklist_answers(
    logits: Tensor, verdicts: Verdicts, answers: Sequence[str], top_k: int, temperature: float = 1
) -> list[list[Answer]]:
    """The logits choose, and each answer's score is its chance. A rare one may win with less."""
    hidden = logits.new_tensor([not is_real_answer(a) or a == WRITTEN_ANSWER for a in answers])
    allowed = verdicts.log_chances.masked_fill(logits.isinf() | hidden.bool(), -torch.inf)
    order = logits.where(allowed.isfinite(), -torch.inf).sort(descending=True, stable=True).indices
    chances = (allowed / temperature).softmax(1).gather(1, order[:, :top_k])
    rows = zip(order.tolist(), chances.tolist(), verdicts.amounts.tolist(), strict=True)
    return [
        [Answer(answer=answers[n], score=p) for n, p in zip(ids, own, strict=False) if p > 0]
        if math.isnan(amount[0])
        else [_amount_answer(*amount)]
        for ids, own, amount in rows
    ]


def _amount_answer(amount: float, low: float, high: float, score: float) -> Answer:
    amount, low, high = (float(f"{own:.7g}") for own in (amount, low, high))  # As fp32 holds them.
    return Answer(answer=amount_text(amount), score=score, interval=[low, high])


def checklist_confidences(logits: Tensor, verdicts: Verdicts) -> Tensor:
    """[questions, TEMPERATURES], of the first of `checklist_answers`."""
    allowed = verdicts.log_chances.masked_fill(logits.isinf(), -torch.inf)
    best = logits.argmax(1, keepdim=True)
    table = torch.cat([(allowed / t).softmax(1).gather(1, best) for t in TEMPERATURES], dim=1)
    scores = verdicts.amounts[:, 3:]
    return table.where(scores.isnan(), scores).nan_to_num() * ~verdicts.is_foreign.unsqueeze(1)


def explanation_of(answers: list[Answer]) -> Explanation:
    return Explanation(answers, declined=None if answers else _DECLINED)


def _option_logits(
    result: ForwardResult, processor: IsvqaProcessor, options: Options
) -> dict[int, Tensor]:
    """By row. A training answer has its own logit. Another option is rated as one to write."""
    answer_id = (lambda _: None) if result.output.verdicts else processor.answer_id
    known = {row: list(map(answer_id, own)) for row, own in enumerate(options) if own}
    found = {
        row: result.logits[row, [-1 if index is None else index for index in own]].float()
        for row, own in known.items()
    }
    new = [(row, n) for row, own in known.items() for n, index in enumerate(own) if index is None]
    if new:
        assert result.output.rate is not None
        tokens = processor.answer_tokens([options[row][place] for row, place in new])
        ratings = result.output.rate([row for row, _ in new], tokens).tolist()
        for (row, place), rating in zip(new, ratings, strict=True):
            found[row][place] += rating
    return found


def _free_answers(
    result: ForwardResult, processor: IsvqaProcessor, top_k: int, rows: list[int]
) -> dict[int, list[Answer]]:
    """For these rows. The model writes only those answers that rank so high."""
    # A stable sort breaks ties as argmax does.
    ranked = processor.answer_probabilities(result.logits[rows]).sort(descending=True, stable=True)
    scores, ids = (tensor[:, :top_k].tolist() for tensor in ranked)
    found = {
        row: [
            Answer(answer=processor.answers[index], score=score)
            for index, score in zip(row_ids, row_scores, strict=True)
            if score > 0
        ]
        for row, row_ids, row_scores in zip(rows, ids, scores, strict=True)
    }
    places = {
        row: place
        for row, answers in found.items()
        for place, answer in enumerate(answers)
        if answer["answer"] == WRITTEN_ANSWER
    }
    if not (places and result.output.write):
        return found
    count = top_k if len(processor.answers) == 1 else 1
    written = result.output.write(list(places), count)
    for (row, place), texts in zip(places.items(), written, strict=True):
        share = found[row][place]["score"]
        found[row][place : place + 1] = [
            Answer(answer=processor.decode(token_ids), score=share * chance)
            for token_ids, chance in texts
        ]
        found[row][1:] = sorted(found[row][1:], key=lambda answer: -answer["score"])
    return found


def attended_regions(
    result: ForwardResult, visuals: Visuals, set_index: Tensor
) -> list[list[AttendedRegion]] | None:
    """For each question its few most attended regions; None if the backbone attends to none."""
    if result.output.attention is None:
        return None
    # A reader's patches make a map. Of other regions, a few are outlined.
    most, faintest = (None, _FAINTEST_PATCH) if result.output.verdicts else (_ATTENDED_REGIONS, 0.2)
    found = []
    for weights, own in zip(result.output.attention(), set_index.tolist(), strict=True):
        places = weights.argsort(descending=True)[:most]
        places = places[weights[places] > faintest * weights.max()]
        columns = visuals.views[own, places], visuals.boxes[own, places], weights[places]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        found.append([AttendedRegion(view, tuple(box), weight) for view, box, weight in rows])
    return found
