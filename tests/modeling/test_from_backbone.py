"""Checkpoints saved by transformers, against transformers' own forward pass."""

import pytest
import torch
import transformers as hf

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering
from isvqa_hf.modeling.backbones.base import Questions

from_backbone = IsvqaForQuestionAnswering.from_backbone
SIZES = {"vocab_size": 30, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
LXMERT = hf.LxmertConfig(
    **SIZES, l_layers=2, r_layers=2, x_layers=3, visual_feat_dim=6, num_qa_labels=4
)
VISUALBERT = hf.VisualBertConfig(**SIZES, num_hidden_layers=3, visual_embedding_dim=6, num_labels=4)


def saved(model_class, config, folder):
    torch.manual_seed(0)
    model = model_class(config).eval()
    for parameter in model.parameters():  # Fresh norms and biases are all alike, and hide a mix-up.
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def batch():
    torch.manual_seed(1)
    return {
        "input_ids": torch.randint(3, 30, (3, 7)),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [3], [5]])).long(),
        "region_features": torch.randn(2, 4, 6),
        "region_boxes": torch.rand(2, 4, 4),
        "region_mask": torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]]),
        "set_index": torch.tensor([1, 0, 1]),
    }


def stock_logits(stock, inputs):
    index = inputs["set_index"]
    shared = {
        "input_ids": inputs["input_ids"],
        "attention_mask": inputs["attention_mask"],
        "visual_attention_mask": inputs["region_mask"][index],
    }
    features, boxes = inputs["region_features"][index], inputs["region_boxes"][index]
    if stock.config.model_type == "lxmert":
        return stock(**shared, visual_feats=features, visual_pos=boxes).question_answering_score
    return stock(**shared, visual_embeds=features).logits


@pytest.fixture(params=["lxmert", "visualbert"])
def stock(request, tmp_path):
    if request.param == "lxmert":
        return saved(hf.LxmertForQuestionAnswering, LXMERT, tmp_path)
    return saved(hf.VisualBertForQuestionAnswering, VISUALBERT, tmp_path)


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)


def test_logits_equal_transformers(stock, tmp_path):
    assert_close(from_backbone(tmp_path)(**batch()).logits, stock_logits(stock, batch()))


def test_views_only_move_boxes_onto_the_strip(stock, tmp_path):
    views = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 0]])
    strip = batch()["region_boxes"]
    strip[..., ::2] = (strip[..., ::2] + views[..., None]) / 2
    ours = from_backbone(tmp_path)(**batch(), region_views=views).logits
    assert_close(ours, stock_logits(stock, batch() | {"region_boxes": strip}))


def test_gradients_equal_transformers(stock, tmp_path):
    ours = from_backbone(tmp_path)
    ours(**batch()).logits.square().sum().backward()
    stock_logits(stock, batch()).square().sum().backward()
    gradients = (model.get_input_embeddings().weight.grad for model in (ours, stock))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_report_names_what_is_new_and_what_is_unused(stock, tmp_path):
    report = from_backbone(tmp_path).loading_report
    if stock.config.model_type == "lxmert":
        assert report.new == ["backbone.region_embeddings.views.weight"]
        assert {".".join(name.split(".")[1:4]) for name in report.unused} == {
            "cross_layers.2.regions"
        }
    else:
        assert [name.split(".")[2] for name in report.new] == ["boxes", "views"]
    assert "4 of 4 answers" in str(report)


def test_answer_rows_carry_over_by_string(stock, tmp_path):
    old, new = ["", "2", "gray", "dog"], ["The dog", "zebra", "two", "grey"]
    model = from_backbone(tmp_path, answers=new, answer_list=old)
    logits = model(**batch()).logits
    assert_close(logits[:, [0, 2, 3]], stock_logits(stock, batch())[:, [3, 1, 2]])
    assert not logits[:, 1].any()
    assert (model.loading_report.carried_answers, model.config.answers) == (3, new)


def test_rows_never_carry_over_by_position(stock, tmp_path):
    report = from_backbone(tmp_path, answers=list("wxyz")).loading_report
    assert report.carried_answers == 0
    assert "head.classifier.weight" in report.new


def test_answer_list_of_the_wrong_length(stock, tmp_path):
    with pytest.raises(IsvqaError, match=r"has 3 answers and the head of .* has 4"):
        from_backbone(tmp_path, answer_list=list("xyz"))


def test_other_features_get_a_new_projection(stock, tmp_path):
    report = from_backbone(tmp_path, region_feature_size=9).loading_report
    assert "backbone.region_embeddings.features.weight" in report.new


def test_our_own_folder_carries_its_answers(stock, tmp_path):
    first = from_backbone(tmp_path, answer_list=list("wxyz"))
    first.save_pretrained(tmp_path / "ours")
    second = from_backbone(tmp_path / "ours", answers=list("zw"))
    assert_close(second(**batch()).logits, first(**batch()).logits[:, [3, 0]])


@pytest.mark.parametrize(
    ("model_class", "config"),
    [
        (hf.LxmertModel, LXMERT),
        (hf.VisualBertForPreTraining, VISUALBERT),
    ],
)
def test_checkpoints_without_an_answer_head(model_class, config, tmp_path):
    stock = saved(model_class, config, tmp_path)
    model = from_backbone(tmp_path, answers=list("xyz"))
    assert torch.equal(model.get_input_embeddings().weight, stock.get_input_embeddings().weight)
    assert {name.split(".")[1] for name in model.loading_report.new} <= {
        "region_embeddings",
        "transform",
        "classifier",
    }


@pytest.mark.parametrize(
    ("model_class", "config"),
    [
        (hf.BertModel, hf.BertConfig(**SIZES, num_hidden_layers=2)),
        (hf.BertForMaskedLM, hf.BertConfig(**SIZES, num_hidden_layers=2)),
        (hf.RobertaModel, hf.RobertaConfig(**SIZES, num_hidden_layers=2, layer_norm_eps=1e-2)),
        (hf.XLMRobertaModel, hf.XLMRobertaConfig(**SIZES, num_hidden_layers=2)),
        (hf.ElectraModel, hf.ElectraConfig(**SIZES, num_hidden_layers=2, embedding_size=16)),
        (
            hf.DistilBertModel,
            hf.DistilBertConfig(vocab_size=30, dim=16, n_heads=2, hidden_dim=24, n_layers=2),
        ),
    ],
)
def test_language_layers_reproduce_a_text_encoder(model_class, config, tmp_path):
    encoder = saved(model_class, config, tmp_path).base_model
    model = from_backbone(tmp_path, language_layers=2, region_feature_size=6)
    inputs = batch()
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    states = encoder(input_ids=ids, attention_mask=mask).last_hidden_state
    encoded = model.encode_sets(inputs["region_features"], inputs["region_boxes"])
    ours = model.backbone(encoded, inputs["set_index"], Questions(ids, mask.bool())).question
    assert_close(ours, (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(IsvqaError, match="cannot be loaded"):
        from_backbone(tmp_path)
    hf.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(IsvqaError, match="is a gpt2 model"):
        from_backbone(tmp_path)
    saved(hf.LxmertForQuestionAnswering, LXMERT, tmp_path)
    with pytest.raises(IsvqaError, match="holds lxmert weights, not visualbert"):
        from_backbone(tmp_path, backbone="visualbert")
    with pytest.raises(IsvqaError, match="has hidden_size 16, not 32"):
        from_backbone(tmp_path, hidden_size=32)
    with pytest.raises(IsvqaError, match="Did you mean cross_layers"):
        from_backbone(tmp_path, cros_layers=1)


def test_region_attention_is_transformers_last_cross_attention(tmp_path):
    stock, inputs = saved(hf.LxmertForQuestionAnswering, LXMERT, tmp_path), batch()
    features, boxes, mask = (inputs[f"region_{name}"] for name in ("features", "boxes", "mask"))
    index, words = inputs["set_index"], inputs["attention_mask"]
    theirs = stock(
        inputs["input_ids"],
        features[index],
        boxes[index],
        words,
        mask[index],
        output_attentions=True,
    ).cross_encoder_attentions[-1]
    expected = (theirs.mean(1) * words[..., None]).sum(1) / words.sum(1, keepdim=True)
    model = IsvqaForQuestionAnswering.from_backbone(tmp_path)
    encoded = model.encode_sets(features, boxes, mask)
    assert_close(
        model.read(encoded, inputs["input_ids"], words, index).output.attention(), expected
    )


PTH_LAYOUTS = {
    "pre-trained": {"lxmert.": "module.bert.", "answer_head.": "module.answer_head."},
    "fine-tuned": {"lxmert.": "lxrt_encoder.model.module.bert.", "answer_head.": ""},
}


@pytest.mark.parametrize("layout", PTH_LAYOUTS)
def test_original_pth_files_give_the_stock_logits(layout, tmp_path):
    stock = saved(hf.LxmertForQuestionAnswering, LXMERT, tmp_path)
    state = {"module.cls.predictions.bias": torch.zeros(30)}
    for name, tensor in stock.state_dict().items():
        start = name[: name.index(".") + 1]
        state[PTH_LAYOUTS[layout][start] + name.removeprefix(start)] = tensor
    torch.save(state, tmp_path / "BEST.pth")
    heads = LXMERT.num_attention_heads
    model = IsvqaForQuestionAnswering.from_backbone(
        tmp_path / "BEST.pth", num_attention_heads=heads
    )
    assert_close(model(**batch()).logits, stock_logits(stock, batch()))
    assert "cls.predictions.bias" in model.loading_report.unused


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"fc.weight": torch.zeros(2)}, "not an LXMERT"),
        ({"epoch": 3}, "more than a model's tensors"),
        ({"hook": print}, "not tensors alone"),
        (None, "not a PyTorch file"),
    ],
)
def test_other_files_get_a_plain_message(content, message, tmp_path):
    torch.save(content, tmp_path / "a.pth") if content else (tmp_path / "a.pth").write_text("hello")
    with pytest.raises(IsvqaError, match=message):
        IsvqaForQuestionAnswering.from_backbone(tmp_path / "a.pth")


def test_training_starts_from_a_pth_file_once_it_has_a_tokenizer(isvqa, rooms, tiny_bert, tmp_path):
    stock = saved(hf.LxmertForQuestionAnswering, LXMERT, tmp_path / "stock")
    state = {name.replace("lxmert.", "bert."): t for name, t in stock.state_dict().items()}
    torch.save(state, tmp_path / "model_LXRT.pth")
    flags = ["train", "--train_file", rooms / "train.csv", "--output_dir", tmp_path / "model"]
    flags += ["--model_name_or_path", tmp_path / "model_LXRT.pth", "--extractor", "blobs"]
    assert "--tokenizer_name" in isvqa(*flags).error
    assert isvqa(*flags, "--tokenizer_name", tiny_bert, "--max_steps", 1).code == 0
