import json
import random
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file

from isvqa_hf import IsvqaError
from isvqa_hf.data.scenes import COLORS, VIEW_SIZE, Ring
from isvqa_hf.vision.extractors import (
    DetectorExtractor,
    ProposalExtractor,
    create_extractor,
    detector,
)
from isvqa_hf.vision.naming import COLOR_NAMES, color_name, middle_of

RESNET = "model.backbone.conv_encoder.model."


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("conv1.weight", "embedder.embedder.convolution.weight"),
        ("bn1.running_var", "embedder.embedder.normalization.running_var"),
        ("layer3.5.conv2.weight", "encoder.stages.2.layers.5.layer.1.convolution.weight"),
        ("layer1.0.bn3.bias", "encoder.stages.0.layers.0.layer.2.normalization.bias"),
        ("layer4.0.downsample.0.weight", "encoder.stages.3.layers.0.shortcut.convolution.weight"),
        ("layer2.0.downsample.1.bias", "encoder.stages.1.layers.0.shortcut.normalization.bias"),
    ],
)
def test_timms_names_become_transformers(theirs, ours):
    assert detector._our_name(RESNET + theirs) == RESNET + ours


def test_a_backbone_left_unloaded_is_an_error(tiny_detr, tmp_path):
    shutil.copytree(tiny_detr, tmp_path, dirs_exist_ok=True)
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if "stages.2" not in k}, tmp_path / "model.safetensors"
    )
    with pytest.raises(IsvqaError, match=r"lacks weights, such as model\.backbone"):
        DetectorExtractor.create(str(tmp_path))

    config = json.loads((tmp_path / "config.json").read_text())
    del config["backbone_config"]  # As in the public checkpoints: timm's ResNet-50.
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(
        {k: v for k, v in weights.items() if "backbone" not in k and "input_projection" not in k},
        tmp_path / "model.safetensors",
    )
    with pytest.raises(IsvqaError, match=r"lacks weights, such as model\.backbone"):
        DetectorExtractor.create(str(tmp_path))


def test_other_models_and_misplaced_flags_are_refused(tiny_dino, tiny_detr):
    with pytest.raises(IsvqaError, match="must be a DETR"):
        create_extractor("detector", detector=str(tiny_dino))
    with pytest.raises(IsvqaError, match="--detector is only for"):
        create_extractor("blobs", detector=str(tiny_detr))


def test_boxes_become_clamped_corners_and_no_object_is_never_a_label(tiny_detr):
    extractor = DetectorExtractor.create(str(tiny_detr))
    box, classes = (
        extractor.network.bbox_predictor.layers[-1],
        extractor.network.class_labels_classifier,
    )
    box.weight.data.zero_(), classes.weight.data.zero_()
    box.bias.data = torch.tensor([0.9, 0.25, 0.4, 0.3]).logit()  # Centre and size.
    classes.bias.data = torch.tensor([0.1, 0.3, 0.6]).log()
    photo = Image.new("RGB", (100, 60), "white")
    ImageDraw.Draw(photo).rectangle((70, 6, 99, 24), "blue")
    regions = extractor(photo)
    np.testing.assert_allclose(regions.boxes[0], [0.7, 0.1, 1, 0.4], atol=1e-6)
    assert regions.detections[0][:3] == ("person", "blue", pytest.approx(0.3))


def test_grid_and_detector_keep_their_own_columns(tiny_dino, tiny_detr):
    extractor = create_extractor("grid+detector", str(tiny_dino), str(tiny_detr))
    photo = Image.new("RGB", (80, 60), "red")
    both, (cells, objects) = extractor(photo), (part(photo) for part in extractor.parts)
    assert np.array_equal(both.features[:49, :11], cells.features)
    assert np.array_equal(both.features[49:, 11:], objects.features)
    assert not both.features[:49, 11:].any()
    assert both.detections == (None,) * 49 + objects.detections


@pytest.mark.parametrize("name", COLOR_NAMES)
def test_web_colours_get_their_own_name(name):
    swatch = {"brown": "saddlebrown", "purple": "rebeccapurple"}.get(name, name)
    assert color_name(Image.new("RGB", (2, 2), swatch)) == name


def test_a_mixture_has_no_colour_and_a_box_without_area_has_one():
    flag = Image.fromarray(np.array([[[255, 0, 0], [255, 255, 255], [0, 0, 255]]], dtype=np.uint8))
    assert color_name(flag) is None
    assert color_name(middle_of(flag, [1, 1, 1, 1])) == "blue"


@pytest.mark.parametrize("ring", [Ring(), Ring(overlap=0.4, sway=10, stacking=True)])
def test_proposals_repeat_each_drawn_shape_with_its_label_and_colour(ring):
    extractor, copies, seen = ProposalExtractor(label_error=0), set(), set()
    for seed in range(20):
        rng = random.Random(seed)
        aimed = ring.aimed(rng)
        things = aimed.scatter(8, rng)
        regions = extractor(aimed.photograph(things, 1))
        centres = (regions.boxes[1:, :2] + regions.boxes[1:, 2:]) / 2 * VIEW_SIZE
        matched = 0
        for thing in (thing for thing in things if 1 in thing.views):
            near = np.hypot(*(centres - (aimed.offset(thing.x, 1), thing.y)).T) < thing.radius
            found = {regions.detections[1 + place][:2] for place in np.flatnonzero(near)}
            assert found == {(thing.shape, thing.color)}
            copies.add(near.sum())
            seen.add(thing.color)
            matched += near.sum()
        assert matched == len(centres)
    assert (copies, seen) == ({1, 2, 3}, set(COLORS))
