"""What every loss must satisfy on every backbone, and each loss's worked example."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import assert_close, batch, padded, tiny_config, tiny_model, training_batch
from torch.utils.flop_counter import FlopCounterMode

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.losses import LOSSES
from isvqa_hf.modeling.losses.base import other_sets
from isvqa_hf.modeling.losses.count_regression import count_error
from isvqa_hf.modeling.losses.score_regularization import fuse, margin_loss
from isvqa_hf.modeling.losses.scrubbing import scrubbed_losses

METHODS = {name: {"losses": [name]} for name in LOSSES} | {
    "add": {"losses": ["score_regularization"], "score_fusion": "add"},
    "concat": {"losses": ["score_regularization"], "score_fusion": "concat"},
    "blind": {"losses": ["score_regularization"], "score_reference": "blind"},
    "bce": {"losses": ["scrubbing"], "scrubbing_form": "bce"},
    "everything": {"losses": list(LOSSES), "count_aware": True, "count_across_views": True},
}
PAIRS = [
    (backbone, method)
    for backbone in BACKBONES
    for method, settings in METHODS.items()
    if all(
        BACKBONES[backbone].reads_images >= loss.needs_images
        and BACKBONES[backbone].takes_any_regions >= loss.needs_labelled_regions
        for loss in map(LOSSES.get, settings["losses"])
    )
]
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "answer_dropout_prob": 0.0}
Z = torch.tensor([[2.0, 1, 0]])
FIRST, LAST = torch.eye(3)[:1], torch.eye(3)[2:]


@pytest.fixture(params=PAIRS, ids="-".join)
def model(request):
    backbone, method = request.param
    return tiny_model(backbone, **METHODS[method], **NO_DROPOUT, score_margin=50.0).train()


def finite_gradients(model, inputs):
    """Raises if a parameter is out of the graph, as distributed training would."""
    output = model(**inputs)
    assert output.loss.isfinite()
    gradients = torch.autograd.grad(output.loss, list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)
    return output, dict(zip(dict(model.named_parameters()), gradients, strict=True))


def test_every_parameter_gets_a_gradient_and_the_terms_add_up(model):
    output, gradients = finite_gradients(model, training_batch(model))
    assert_close(sum(output.loss_terms.values()), output.loss)
    assert all(gradient.any() for name, gradient in gradients.items() if name.startswith("losses"))


def test_padding_changes_no_loss_term(model):
    plain = copy.deepcopy(model)(**training_batch(model)).loss_terms
    assert_close(model(**padded(training_batch(model), 2, 3)).loss_terms, plain)


def test_extreme_inputs_stay_finite(model):
    for scale in (0, 6e4):  # The second is the largest that a store holds.
        inputs = training_batch(model)
        inputs["region_features"] = inputs["region_features"].sign() * scale
        inputs["region_boxes"] = torch.zeros(2, 5, 4)
        if "answer_priors" in inputs:
            inputs["answer_priors"] = torch.eye(4, 5)
        head = model.backbone.reader if model.backbone.learns_checklist else model.head
        head.classifier.weight.data *= 30
        finite_gradients(model, inputs)


def test_a_batch_in_which_no_row_qualifies_gives_zero(model):
    inputs = training_batch(model) | {"labels": torch.zeros(4, 5)}
    for name in inputs.keys() & {"counts", "amounts"}:
        inputs[name] = torch.full((4,), torch.nan)
    output, _ = finite_gradients(model, inputs)
    assert output.loss == 0


def test_a_counting_module_is_drawn_to_numeric_answers_alone():
    config = tiny_config("counter", max_count_regions=8)
    config.set_answers(["two", "red", "5", "9"])
    counted = IsvqaForQuestionAnswering(config).losses["counting"]
    context = SimpleNamespace(
        output=SimpleNamespace(counts=(torch.tensor([2.5, 7, 2, 0]),)),
        labels=torch.eye(4),
        inputs={},
        answerable=torch.ones(4, dtype=torch.bool),
    )
    assert counted(context)["counting"].item() == pytest.approx((0.5**2 / 2 + 2.5) / 2)


def test_training_heads_change_no_prediction_and_are_reloaded(model, tmp_path):
    model.eval().save_pretrained(tmp_path)
    reloaded = IsvqaForQuestionAnswering.from_pretrained(tmp_path)
    assert reloaded.config.methods == model.config.methods
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    for parameter in reloaded.losses.parameters():
        parameter.data.normal_()
    assert torch.equal(reloaded(**batch()).logits, model(**batch()).logits)


def test_losses_cost_nothing_at_prediction():
    work = []
    for losses in ([], list(LOSSES)):
        model = tiny_model("lxmert", losses=losses)
        with FlopCounterMode(display=False) as counter:
            model(**batch(), labels=torch.rand(4, 5))
        work.append(counter.get_total_flops())
    assert work[0] == work[1]


def test_spoilt_inputs_never_reach_batch_norms_statistics():
    statistics = []
    for losses in ([], ["scrubbing", "score_regularization"]):
        model = tiny_model("counter", losses=losses, **NO_DROPOUT).train()
        model.backbone.load_state_dict(tiny_model("counter").backbone.state_dict())
        model(**training_batch(model))
        statistics.append(model.backbone.norm.running_mean)
        assert model.backbone.norm.training
    assert statistics[0].any()
    assert torch.equal(*statistics)


def test_one_set_has_no_mismatched_reference():
    model = tiny_model("lxmert", losses=["score_regularization"]).train()
    inputs = training_batch(model) | {"set_index": torch.zeros(4, dtype=torch.long)}
    inputs |= {name: values[:1] for name, values in inputs.items() if name.startswith("region")}
    assert finite_gradients(model, inputs)[0].loss_terms["score_regularization"] == 0


@given(sets=st.integers(2, 6), seed=st.integers(0, 99))
def test_a_reference_set_is_never_the_questions_own(sets, seed):
    torch.manual_seed(seed)
    own = torch.randint(sets, (40,))
    others = other_sets(own, sets)
    assert (others != own).all()
    assert 0 <= others.min() <= others.max() < sets


@pytest.mark.parametrize("fill", ["zeros", "other"])
def test_scrubbing_replaces_the_marked_features_keeps_boxes_and_averages_marked_rows(fill):
    settings = {"scrubbing_form": "bce", "scrubbing_fill": fill} | NO_DROPOUT
    model = tiny_model("lxmert", losses=["scrubbing"], **settings)
    inputs = training_batch(model)
    inputs["scrub_mask"] = torch.zeros(4, 5, dtype=torch.bool)
    inputs["scrub_mask"][1, 4] = True  # Question 1 asks about set 0. Set 1 has three regions.
    term = model.train()(**inputs).loss_terms["scrubbing"]
    inputs["region_features"][0, 4] = 0 if fill == "zeros" else inputs["region_features"][1, 1]
    logits = model.eval()(**inputs).logits[1]
    assert term.item() == pytest.approx(0.1 * (1 + logits.exp()).log().sum().item(), abs=1e-5)


def test_rubis_question_branch_sends_no_gradient_into_the_backbone():
    model = tiny_model("updown", losses=["rubi"]).train()
    model(**training_batch(model)).loss_terms["rubi_question"].backward()
    assert all(parameter.grad is None for parameter in model.backbone.parameters())


def test_training_without_a_losses_field_names_it():
    with pytest.raises(IsvqaError, match="needs counts"):
        tiny_model("lxmert", losses=["count_regression"]).train()(
            **batch(), labels=torch.rand(4, 5)
        )


@pytest.mark.parametrize(
    ("backbone", "settings", "message"),
    [
        ("question_lstm", {"losses": ["scrubbing"]}, "sees none"),
        ("question_bert", {"count_aware": True}, "sees none"),
        ("lxmert", {"count_across_views": True}, "needs count_aware"),
        ("lxmert", {"losses": ["ruby"]}, "Did you mean rubi"),
        ("lxmert", {"losses": "rubi"}, "Give a list"),
        (
            "lxmert",
            {"losses": ["score_regularization"], "score_fusion": "times"},
            "mul, add, concat",
        ),
    ],
)
def test_what_cannot_work_is_refused(backbone, settings, message):
    with pytest.raises(IsvqaError, match=message):
        IsvqaForQuestionAnswering(tiny_config(backbone, **settings))


def test_score_regularization_worked_example():
    scores = torch.tensor([0.9, 0.2])
    assert margin_loss(scores, scores.flip(0), 0.5).tolist() == pytest.approx([0, 1.2])
    projected, answer = torch.tensor([1, 2]), torch.tensor([3, 4])
    fused = [fuse(projected, answer, fusion).tolist() for fusion in ("mul", "add", "concat")]
    assert fused == [[3, 8], [4, 6], [1, 2, 3, 4]]


def test_without_a_scorer_the_margin_is_on_the_true_answers_probability():
    settings = {"score_fusion": "none", "score_margin": 0.9} | NO_DROPOUT
    model = tiny_model("lxmert", losses=["score_regularization"], **settings)
    inputs = batch() | {"labels": torch.eye(5)[[2] * 4]}
    term = model.train()(**inputs).loss_terms["score_regularization"]
    right, wrong = (
        model.eval()(**batch() | {"set_index": index}).logits.softmax(1)[:, 2]
        for index in (inputs["set_index"], 1 - inputs["set_index"])
    )
    assert_close(term, (0.9 - right + wrong).mean())
    assert not list(model.losses.parameters())


def test_score_regularization_rewards_the_true_images():
    model = tiny_model("lxmert", losses=["score_regularization"])
    loss = model.losses["score_regularization"]
    loss._score = lambda joint, answer: joint
    context = SimpleNamespace(
        answerable=torch.tensor([True, True]),
        labels=torch.eye(2, 5),
        set_index=torch.arange(2),
        visuals=SimpleNamespace(mask=torch.ones(2, 1)),
        questions=None,
        output=SimpleNamespace(joint=torch.tensor([0.9, 0.9])),
        rerun=lambda *inputs: torch.tensor([0.2, 0.8]),
    )
    assert loss(context)["score_regularization"].item() == pytest.approx((0 + 0.1) / 2)


@pytest.mark.parametrize(
    ("labels", "form", "loss"), [(FIRST, "ce", 0.6910), (LAST, "ce", 0), (FIRST, "bce", 4.1333)]
)
def test_scrubbing_worked_example(labels, form, loss):
    assert scrubbed_losses(Z, labels, form).item() == pytest.approx(loss, abs=1e-4)


def test_regression_worked_example():
    assert count_error(torch.tensor([2.5, 7, 1]), torch.tensor([3, torch.nan, 2])) == 0.625


def worked_context(**inputs):
    return SimpleNamespace(
        logits=Z,
        output=SimpleNamespace(joint=torch.zeros(1, 16), question=torch.zeros(1, 16)),
        inputs=inputs,
        answerable=torch.tensor([True]),
        answer_loss=lambda logits: answer_loss(logits, FIRST),
    )


def test_rubi_worked_example():
    rubi = tiny_model("lxmert", losses=["rubi"]).losses["rubi"]
    rubi.guesser.forward = lambda question: torch.tensor([[2.0, 0, -2]])
    rubi.classifier = torch.nn.Identity()
    terms = rubi(worked_context())
    assert terms["rubi"].item() == pytest.approx(0.3750, abs=1e-4)
    assert terms["rubi_question"].item() == pytest.approx(0.1429, abs=1e-4)


def test_learned_mixin_worked_example():
    mixin = tiny_model("lxmert", losses=["learned_mixin"], mixin_entropy_weight=0.36)
    mixin = mixin.losses["learned_mixin"]
    mixin.gate.bias.data.fill_(math.log(math.e - 1))  # Its softplus is 1.
    terms = mixin(worked_context(answer_priors=torch.tensor([[0.7, 0.2, 0.1]])))
    assert terms["learned_mixin"].item() == pytest.approx(0.1173, abs=1e-4)
    assert sum(terms.values()).item() == pytest.approx(0.4059, abs=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_only_rubi_and_learned_mixin_replace_the_answer_loss(name):
    model = tiny_model("lxmert", losses=[name]).train()
    terms = model(**training_batch(model)).loss_terms
    assert ("answer" not in terms) == (name in ("rubi", "learned_mixin"))
