import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import assert_close, batch, tiny_model
from torch.nn import functional

from isvqa_hf import CountingModule, IsvqaError
from isvqa_hf.modeling.counting import module
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.vision.regions import pairwise_iou

TWICE_AND_ONCE = torch.tensor([[[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]]])


def close(values, expected):
    return values.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_piecewise_linear_worked_example():
    f = module.PiecewiseLinear(2)
    f.weight.data = torch.tensor([1.0, -3])
    assert close(f(torch.tensor([0, 0.25, 0.75, 1])), [0, 0.125, 0.625, 1])


def test_duplicates_count_once():
    counts = CountingModule()(TWICE_AND_ONCE, torch.ones(1, 3))
    assert close(counts.votes, [0.5, 0.5, 1])
    assert close(counts.count, [2])
    assert close(counts.code, [0, 0, 1, 0])
    assert close(counts.shares, [0.5, 0.5, 1])


def test_a_duplicate_in_another_image_counts_again_unless_it_is_the_same_object():
    inputs = {
        "boxes": TWICE_AND_ONCE,
        "scores": torch.ones(1, 3),
        "views": torch.tensor([[0, 1, 0]]),
    }
    assert close(CountingModule()(**inputs).count, [3])
    same = torch.tensor([[[0, 1, 0], [1, 0, 0], [0, 0, 0]]])
    assert close(CountingModule()(**inputs, same_object=same).count, [2])


def test_partial_overlap_worked_example():
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0.25, 0, 0.75, 0.5]]])
    counts = CountingModule()(boxes, torch.tensor([[1, 0.5]]))
    assert close(counts.votes, [9 / 11, 9 / 11])
    assert close(counts.count, [1.2120])
    assert close(counts.code, [0, 0.4597, 0.1237])


def test_it_counts_far_past_ten_in_pixels_too():
    left = 20.0 * torch.arange(60).repeat(2)
    boxes = torch.stack([left, 0 * left, left + 10, 0 * left + 10], dim=-1)
    counts = CountingModule()(boxes[None], torch.ones(1, 120))
    assert counts.count.item() == pytest.approx(60, abs=0.01)
    assert counts.code.argmax() == 60


def test_no_boxes_count_zero_and_wrong_shapes_are_named():
    assert close(CountingModule()(torch.zeros(2, 0, 4), torch.zeros(2, 0)).count, [0, 0])
    with pytest.raises(IsvqaError, match=r"\[batch, n, 4\]"):
        CountingModule()(torch.zeros(3, 4), torch.zeros(3))
    with pytest.raises(IsvqaError, match="sigmoid"):
        CountingModule()(TWICE_AND_ONCE, torch.tensor([[4.0, -2, 1]]))


def random_case(seed, boxes):
    torch.manual_seed(seed)
    counting = CountingModule()
    for parameter in counting.parameters():
        parameter.data.normal_()
    corners = torch.rand(1, boxes, 2) / 2
    return counting, torch.cat([corners, corners + 0.4], dim=-1), torch.rand(1, boxes)


def by_the_equations(counting, boxes, a):
    """The paper's equations, one number at a time."""

    def f(number, x):
        rises = counting.maps[number - 1].weight.detach().abs().numpy()
        return np.interp(x, np.linspace(0, 1, 17), np.r_[0, rises.cumsum() / rises.sum()])

    def iou(p, q):
        shared = np.prod([max(min(p[k + 2], q[k + 2]) - max(p[k], q[k]), 0) for k in (0, 1)])
        return shared / (2 * 0.4**2 - shared)

    pairs, distances = np.outer(a, a), np.array([[1 - iou(p, q) for q in boxes] for p in boxes])
    x, everyone = f(4, pairs) * f(5, distances), range(len(a))
    alike = [
        [f(3, 1 - abs(a[i] - a[j])) * f(3, 1 - abs(x[i] - x[j])).prod() for j in everyone]
        for i in everyone
    ]
    s = 1 / np.sum(alike, axis=1)
    c = np.sqrt((f(1, pairs) * f(2, distances) * np.outer(s, s) + np.diag(s * f(1, a * a))).sum())
    confidence = f(8, abs(f(6, a) - 0.5).mean() + abs(f(7, distances) - 0.5).mean())
    return [confidence * max(0, 1 - abs(c - m)) for m in range(len(a) + 1)]


@given(seed=st.integers(0, 999), size=st.integers(1, 7))
def test_learnt_maps_agree_with_the_equations_and_shares_add_up(seed, size):
    counting, boxes, scores = random_case(seed, size)
    counts = counting(boxes, scores)
    assert close(counts.code, by_the_equations(counting, boxes[0].numpy(), scores[0].numpy()))
    assert_close(counts.shares.sum(1), counts.count)


@given(seed=st.integers(0, 999), padding=st.integers(0, 3))
def test_order_and_padding_change_nothing(seed, padding):
    counting, boxes, scores = random_case(seed, 5)
    order = torch.randperm(5 + padding)
    shuffled = counting(
        functional.pad(boxes, (0, 0, 0, padding), value=torch.nan)[:, order],
        functional.pad(scores, (0, padding), value=1)[:, order],
        mask=(order < 5)[None],
    )
    assert_close(shuffled.code[:, :6], counting(boxes, scores).code)


def test_working_in_parts_gives_the_same_count_and_gradient(monkeypatch):
    counting, boxes, scores = random_case(0, 9)
    results = []
    for numbers in (10**6, 40):
        monkeypatch.setattr(module, "_NUMBERS_AT_ONCE", numbers)
        count = counting(boxes, scores.requires_grad_()).count
        results.append((count, torch.autograd.grad(count, [scores, counting.maps[2].weight])))
    assert_close(*results)


def test_same_object_score_is_symmetric_and_prefers_what_looks_alike():
    same_object = tiny_model("counter", count_across_views=True).backbone.counter.same_object
    features, boxes, mask, views = list(batch().values())[2:6]
    features[0, 2], boxes[0, 3] = features[0, 0], boxes[0, 2]
    views[0, 3] = views[0, 2]
    scores = same_object(Visuals(features, boxes, mask, views, None))
    assert_close(scores, scores.transpose(1, 2))
    assert scores[0, 0, 2] > scores[0, 0, 3]


def toy_batch(size):
    """Ten squares of side 0.5, of which 0 to 10 are true. Each scores its best IoU with those."""
    corners = 0.5 * torch.rand(size, 10, 2)
    boxes, truth = torch.cat([corners, corners + 0.5], dim=-1), torch.randint(11, (size,))
    is_true = torch.arange(10) < truth[:, None]
    return boxes, (pairwise_iou(boxes, boxes) * is_true[:, None]).amax(2), truth


def toy_accuracy(code, parameters):
    torch.manual_seed(0)
    classifier = torch.nn.Linear(11, 11)
    classifier.weight.data, classifier.bias.data = torch.eye(11), torch.zeros(11)
    optimizer = torch.optim.Adam([*classifier.parameters(), *parameters], lr=0.01)
    for _ in range(300):
        boxes, scores, truth = toy_batch(128)
        optimizer.zero_grad()
        functional.cross_entropy(classifier(code(boxes, scores)), truth).backward()
        optimizer.step()
    boxes, scores, truth = toy_batch(2000)
    return (classifier(code(boxes, scores)).argmax(1) == truth).float().mean().item()


def test_toy_task_is_solved_by_counting_and_not_by_adding_scores():
    def added(boxes, scores):
        return (1 - (scores.sum(1, keepdim=True) - torch.arange(11)).abs()).relu()

    counting = CountingModule()
    assert toy_accuracy(lambda *inputs: counting(*inputs).code, counting.parameters()) > 0.9
    assert toy_accuracy(added, []) < 0.75
