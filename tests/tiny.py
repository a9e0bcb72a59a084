"""A tiny model of any kind, and a batch for it."""

import torch

from isvqa_hf import IsvqaConfig, IsvqaForQuestionAnswering
from isvqa_hf.modeling.backbones import BACKBONES

SET_INPUTS = ("region_features", "region_boxes", "region_mask", "region_views")
SEEING = [name for name, backbone in BACKBONES.items() if backbone.reads_images]
WITH_REGIONS = [name for name in SEEING if BACKBONES[name].takes_any_regions]


def tiny_config(backbone, **settings):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    sizes |= {"vocab_size": 20, "region_feature_size": 6, "count_hidden_size": 8}
    if backbone == "vlm":
        sizes |= {"hidden_size": 6, "num_attention_heads": 3, "num_key_value_heads": 1}
        sizes |= {"opening_ids": [1, 2], "before_image_ids": [3], "after_image_ids": [4]}
    if backbone == "blip":
        sizes |= {"language_layers": 2, "decoder_layers": 2}
        sizes |= {"hidden_size": 6, "num_attention_heads": 3}
        sizes |= {"attention_probs_dropout_prob": 0.0, "absence_token_ids": [5]}
    if backbone == "blend":
        sizes |= {"answer_ids": [[0, 1, 2], [1, 3], []], "amount_scales": [[0, 2, 1, 1]] * 3}
        sizes |= {"first_question_token": 1, "patches_per_photo": 2}
        sizes |= {"summary_counts": {"patch_ridge": 1}}
    config = IsvqaConfig(backbone=backbone, **BACKBONES[backbone].preset | sizes | settings)
    config.set_answers("abcde")
    return config


def tiny_model(backbone, model_class=IsvqaForQuestionAnswering, **settings):
    torch.manual_seed(0)
    model = model_class(tiny_config(backbone, **settings)).eval()
    for name, parameter in model.named_parameters():  # Also those that start at zero.
        parameter.data += (0.02 if "same_object" in name else 0.2) * torch.randn_like(parameter)
    return model


def batch(seed=0):
    torch.manual_seed(seed)
    corners = torch.rand(2, 5, 2) / 2
    input_ids = torch.randint(20, (4, 6))
    input_ids[:, 0] = torch.tensor([1, 2, 3, 1])  # By which a blend knows a question.
    return {
        "input_ids": input_ids,
        "attention_mask": torch.arange(6) < torch.tensor([[6], [3], [4], [5]]),
        "region_features": torch.randn(2, 5, 6),
        "region_boxes": torch.cat([corners, corners + 0.2 + 0.3 * torch.rand(2, 5, 2)], dim=-1),
        "region_mask": torch.arange(5) < torch.tensor([[5], [3]]),
        "region_views": torch.tensor([[0, 0, 1, 2, 2], [0, 1, 1, 0, 0]]),
        "set_index": torch.tensor([1, 0, 1, 1]),
    }


def training_batch(model, seed=0):
    inputs = batch(seed) | {"labels": torch.rand(4, 5)}
    fields = {
        "scrub_mask": torch.eye(4, 5, dtype=torch.bool),
        "counts": torch.tensor([2, torch.nan, 0, 7]),
        "amounts": torch.tensor([2, torch.nan, 0, 7]),
        "answer_priors": torch.rand(4, 5).softmax(-1),
        "region_objects": torch.randint(-1, 2, (2, 5)),
        "region_colors": torch.randint(-1, 2, (2, 5)),
    }
    return inputs | {name: fields[name] for name in model.batch_fields}


def padded(inputs, tokens, regions):
    """With the worst values in the padding."""
    pad = torch.nn.functional.pad
    more = {
        "input_ids": pad(inputs["input_ids"], (0, tokens), value=7),
        "attention_mask": pad(inputs["attention_mask"], (0, tokens)),
        "region_features": pad(inputs["region_features"], (0, 0, 0, regions), value=torch.nan),
        "region_boxes": pad(inputs["region_boxes"], (0, 0, 0, regions), value=torch.inf),
        "region_mask": pad(inputs["region_mask"], (0, regions)),
        "region_views": pad(inputs["region_views"], (0, regions), value=99),
    }
    if "scrub_mask" in inputs:
        more["scrub_mask"] = pad(inputs["scrub_mask"], (0, regions), value=True)
    return inputs | more


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=2e-5, rtol=2e-5)
