"""BLIP's rows of speed.py, from pixels: a set of four photos with four questions."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers as hf
from contest import Contest, Contestant
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor

from isvqa_hf import IsvqaForQuestionAnswering, RegionSet
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.processing.batching import pad_sets
from isvqa_hf.utils import hardware

PHOTOS, QUESTIONS, TOKENS, EPOCHS, RANK = 4, 4, 12, 3, 16
ANSWERS = "yes no 1 2 3 red white chair table lamp".split()
_SAME_LAYERS = r"text_(en|de)coder\..*(query|\.attention\.self\.value|output\.dense)"
_TOLERANCE = 1e-4


def blip(contest: Contest, args: argparse.Namespace) -> None:
    device = contest.device
    pixels = torch.randn(PHOTOS, 3, args.image_size, args.image_size, device=device)
    input_ids = torch.randint(1000, 30000, (QUESTIONS, TOKENS), device=device)
    stock: Any = hf.BlipForQuestionAnswering.from_pretrained(args.blip)
    stock.to(device)
    tower = BlipPatchExtractor.create(args.blip, args.image_size).to(device)

    def build(rank: int) -> Any:
        model: Any = IsvqaForQuestionAnswering.from_backbone(
            args.blip, answers=ANSWERS, lora_rank=rank
        )
        return model.to(device)

    ours = build(0)
    ours.tower = tower.network  # So that its weights count towards the memory.
    tokens = ours.backbone.first_tokens

    def each_of_each() -> Tensor:
        """What the class's `forward` computes, for all sixteen pairs as one batch."""
        seen = stock.vision_model(pixels.repeat(QUESTIONS, 1, 1, 1), interpolate_pos_encoding=True)[
            0
        ]
        words = input_ids.repeat_interleave(PHOTOS, 0)
        asked = stock.text_encoder(input_ids=words, encoder_hidden_states=seen)[0]
        opening = torch.full_like(words[:, :1], stock.decoder_start_token_id)
        return stock.text_decoder(opening, encoder_hidden_states=asked).logits[:, 0, tokens]

    @torch.no_grad()
    def extract(count: int = PHOTOS) -> dict[str, Tensor]:
        photos = [
            RegionSet.of_photo(own.float().cpu().numpy(), tower.boxes)
            for own in tower.run(pixels[:count])[0]
        ]
        batch = pad_sets([RegionSet.stitch(photos)])
        asking = {"input_ids": input_ids, "set_index": input_ids.new_zeros(QUESTIONS)}
        return {name: tensor.to(device) for name, tensor in batch.items()} | asking

    field = {
        "transformers": Contestant(stock, each_of_each),
        "exact": Contestant(ours, lambda: ours(**extract()).logits),
    }
    first_photo = contest.inference(Contestant(ours, lambda: ours(**extract(1)).logits))()
    difference = (contest.inference(field["transformers"])()[::PHOTOS] - first_photo).abs().max()
    if contest.precision == "fp32" and difference > _TOLERANCE:
        raise SystemExit(f"BLIP: the outputs differ by {difference}, so no speed compares.")
    print(
        f"| **BLIP at {args.image_size} pixels**; largest difference {difference:.0e} | | | | | | |"
    )
    contest.run("inference", field, QUESTIONS)

    inject_adapter_in_model(
        LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=_SAME_LAYERS), stock
    )
    ours = build(RANK)
    ours.tower = tower.network
    for name, weights in ours.named_parameters():
        weights.requires_grad_("lora_" in name)
    if len({sum(p.numel() for p in m.parameters() if p.requires_grad) for m in (stock, ours)}) > 1:
        raise SystemExit("BLIP: the two would not train the same weights.")

    def from_the_store() -> Callable[[], Tensor]:
        batch = extract()
        return lambda: ours(**batch).logits

    jobs = {
        "transformers": (stock, partial(_epochs, contest, stock, lambda: each_of_each)),
        "exact": (ours, partial(_epochs, contest, ours, from_the_store)),
    }
    contest.time("three epochs of LoRA", jobs, EPOCHS * QUESTIONS)


def _epochs(contest: Contest, model: Any, begin: Callable[[], Callable[[], Tensor]]) -> None:
    """`begin` does what is done only once, and gives the forward pass."""
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], lr=0, fused=True
    )
    model.train()
    with hardware.autocast(contest.precision, contest.device):
        forward = begin()
    for _ in range(EPOCHS):
        with hardware.autocast(contest.precision, contest.device):
            logits = forward()
        answer_loss(logits, torch.ones_like(logits)).backward()
        optimizer.step()
        optimizer.zero_grad()
