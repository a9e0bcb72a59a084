"""Several frozen encoders, each with its own store and its own part of a batch."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUESTIONS
from PIL import Image
from tiny import assert_close, tiny_config
from transformers import AutoTokenizer

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering, IsvqaProcessor
from isvqa_hf.data import photos
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.blip import BlipBackbone
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.vision.extractors import GridExtractor, network
from isvqa_hf.vision.manifest import write_manifest
from isvqa_hf.vision.store import RegionStore

RELEASED = Path(__file__).parent.parent / "released"


@pytest.fixture
def processor(tiny_blip, tiny_dino):
    extractors = {
        "region": GridExtractor.create(str(tiny_dino), 4),
        "blip": BlipPatchExtractor.create(str(tiny_blip)),
    }
    return IsvqaProcessor(AutoTokenizer.from_pretrained(tiny_blip), extractors, list("abcde"))


@pytest.fixture
def data(rooms):
    return read_examples(rooms / "train.csv")[:4]


def counted(monkeypatch, owner, name):
    calls, plain = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or plain(*a, **k))
    return calls


def test_a_photo_is_decoded_once_and_a_new_encoder_extracts_only_its_own(
    processor, data, tmp_path, monkeypatch
):
    decoded = counted(monkeypatch, photos, "open_photo")
    rows = list(processor.prepare(data, tmp_path / "both"))
    assert len(decoded) == 4
    batch = processor.collator(tmp_path / "both")(rows)
    direct = processor([e.images for e in data[::2]], list(QUESTIONS), padding=True)
    for name in ("region_features", "blip_features", "blip_boxes", "blip_views", "view_counts"):
        torch.testing.assert_close(batch[name], direct[name], atol=2e-3, rtol=2e-3)

    blip = processor.extractors.pop("blip")
    processor.prepare(data, tmp_path / "one")
    processor.extractors["blip"] = blip
    ran = counted(monkeypatch, GridExtractor, "run")
    processor.prepare(data, tmp_path / "one")
    assert not ran
    del processor.extractors["region"]  # The others' stores are still found.
    ran = counted(monkeypatch, BlipPatchExtractor, "run")
    rows = list(processor.prepare(data, tmp_path / "one"))
    assert not ran
    assert torch.equal(processor.collator(tmp_path / "one")(rows)["blip_mask"], batch["blip_mask"])


def test_saved_encoders_are_written_once_and_loaded_only_for_new_photos(
    processor, data, tmp_path, monkeypatch
):
    first, second = tmp_path / "first", tmp_path / "second"
    tiny_config("blip").save_pretrained(first)
    (first / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    shutil.copytree(first, second)
    processor.prepare(data, tmp_path / "store")
    written = counted(monkeypatch, network, "save_weights")
    processor.save_pretrained(first)
    loaded = counted(monkeypatch, BlipPatchExtractor, "load")
    again = IsvqaProcessor.from_pretrained(first)
    again.prepare(data, tmp_path / "store")
    again.save_pretrained(second)
    assert (len(written), loaded) == (2, [])

    shutil.rmtree(first)
    expected, found = (own(data[0].images, "what?") for own in (processor, again))
    assert torch.equal(found["blip_features"], expected["blip_features"])
    del again.extractors["blip"]
    again.save_pretrained(second)
    assert len(list(second.glob("extractor/**/*.safetensors"))) == 1
    late = IsvqaProcessor.from_pretrained(second)
    shutil.rmtree(second)
    with pytest.raises(IsvqaError, match="Open the model again"):
        late(data[0].images, "what?")


def test_prepared_rows_stay_readable_in_a_full_cache(processor, data, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setenv("ISVQA_CACHE_GB", "1e-9")
    training, validation = (list(processor.prepare(part)) for part in (data[:2], data[2:]))
    assert len(processor.collator()(training + validation)["blip_features"]) == 2


def test_a_backbone_can_hold_blip_and_add_its_logits(processor, data, tmp_path, monkeypatch):
    class Holder(BACKBONES["question_lstm"]):
        Settings, part_names = BlipBackbone.Settings, ("blip",)

        def __init__(self, config):
            super().__init__(config)
            self.blip = BlipBackbone(config).requires_grad_(False)
            self.blip_head = self.blip.new_head(config)

        def frozen_reader(self):
            return self.blip.frozen_reader("blip")

        def forward(self, encoded, set_index, questions):
            own = self.blip(
                self.blip.encode_sets(encoded.visuals.parts["blip"]), set_index, questions
            )
            output = super().forward(encoded, set_index, questions)
            return output._replace(added_logits=self.blip_head(own.joint))

    monkeypatch.setitem(BACKBONES, "blip", Holder)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "vocab_size": len(processor.tokenizer)}
    model = IsvqaForQuestionAnswering(tiny_config("blip", head_only=True, **sizes)).eval()
    rows = list(processor.prepare(data, tmp_path))
    light, whole = (processor.collator(tmp_path, own)(rows) for own in (model, None))
    assert (light["blip_features"].numel(), "readings" in whole) == (0, False)
    assert_close(model(**light).logits, logits := model(**whole).logits)
    assert not torch.equal(
        model(**whole | {"blip_features": -whole["blip_features"]}).logits, logits
    )
    del whole["blip_features"]
    with pytest.raises(IsvqaError, match="needs blip_features"):
        model(**whole)


def test_a_store_of_patches_and_objects_together_is_used(tmp_path, monkeypatch):
    """It is written here as format version 3 wrote it."""
    processor = IsvqaProcessor.from_pretrained(RELEASED / "blip_detector")
    [example] = data = read_examples(RELEASED / "rooms" / "asked.csv")[:1]
    tower, detector = processor.extractors.values()
    identity = tower.identity | {"labelled_by": detector.identity | {"name": "detector"}}
    write_manifest(tmp_path, json.loads(json.dumps(identity)))
    joint = RegionStore(tmp_path, identity)
    for path, key in photos.photo_keys(dict.fromkeys(example.images, "row")).items():
        patches, objects = (own(Image.open(path).convert("RGB")) for own in (tower, detector))
        features = np.pad(patches.features, ((0, len(objects.boxes)), (0, 2)))
        features[len(patches.boxes) :, -2:] = objects.features
        found = [None] * len(patches.boxes) + list(objects.detections)
        boxes = np.concatenate([patches.boxes, objects.boxes])
        joint.add({key: patches.of_photo(features, boxes, found)})
    expected = processor(example.images, example.question)

    monkeypatch.setattr(network.NetworkExtractor, "extract_all", None)
    rows = list(processor.prepare(data, tmp_path))
    for name, tensor in processor.collator(tmp_path)(rows).items():
        if name != "labels":
            torch.testing.assert_close(tensor, expected[name], atol=2e-3, rtol=2e-3)
