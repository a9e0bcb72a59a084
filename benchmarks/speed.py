"""Full-size models: ours beside transformers', taking turns in one process.

python benchmarks/speed.py [--models blip lxmert visualbert vlm free_text]

The last needs TRL, which the `benchmarks` extra installs.
"""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from blip_speed import blip
from contest import Contest, Contestant
from free_text_speed import free_text
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

from isvqa_hf import IsvqaForQuestionAnswering
from isvqa_hf.modeling.backbones.blip import BlipBackbone
from isvqa_hf.modeling.backbones.smolvlm import VlmBackbone
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.utils import hardware

REGIONS_PER_VIEW, FEATURES, TOKENS, ANSWERS = 36, 2048, 14, 650
QUESTIONS_PER_SET = 3.5
_ROUNDING = 1e-2
_ASKING = ("input_ids", "set_index")


def make_batch(
    sets: int, per_set: float, device: torch.device, shape: tuple[int, int, int]
) -> dict[str, Tensor]:
    """`shape` is a set's images, an image's regions, and their width."""
    views, per_view, width = shape
    questions, regions = round(sets * per_set), views * per_view
    batch = {
        "input_ids": torch.randint(1000, 30000, (questions, TOKENS)),
        "set_index": torch.arange(questions) % sets,
        "region_features": torch.randn(sets, regions, width),
        "region_boxes": torch.rand(sets, regions, 4),
        "region_mask": torch.ones(sets, regions, dtype=torch.bool),
        "region_views": torch.arange(views).repeat_interleave(per_view).repeat(sets, 1),
        "view_counts": torch.full((sets,), views),
    }
    return {name: tensor.to(device) for name, tensor in batch.items()}


def ours_from(stock: Any, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        stock.save_pretrained(folder)
        model: Any = IsvqaForQuestionAnswering.from_backbone(folder, **settings)
        return model.to(stock.device)


def whole(model: Any, batch: dict[str, Tensor]) -> Contestant:
    return Contestant(model, lambda: model(**batch).logits)


def on_cached_sets(model: Any, batch: dict[str, Tensor], contest: Contest) -> Contestant:
    regions = {name: tensor for name, tensor in batch.items() if name not in _ASKING}
    encoded = contest.inference(Contestant(model, lambda: model.encode_sets(**regions)))()
    return Contestant(
        model, lambda: model.answer(encoded, batch["input_ids"], None, batch["set_index"])
    )


def stock_call(stock: Any, batch: dict[str, Tensor]) -> Contestant:
    """With one copy of its set per question, made before the clock starts."""
    input_ids, set_index, *per_set = batch.values()
    visuals = Visuals._make([*per_set, {}]).per_question(set_index)
    if isinstance(stock, hf.LxmertForQuestionAnswering):
        inputs = input_ids, visuals.features, visuals.strip_boxes()
        return Contestant(stock, lambda: stock(*inputs).question_answering_score)
    masks = {"attention_mask": torch.ones_like(input_ids)}
    return Contestant(
        stock, lambda: stock(input_ids, **masks, visual_embeds=visuals.features).logits
    )


def heading(contest: Contest, title: str, stock: Contestant, ours: Contestant) -> None:
    difference = (contest.inference(stock)() - contest.inference(ours)()).abs().max()
    if contest.precision == "fp32" and difference > _ROUNDING:
        raise SystemExit(f"{title}: the outputs differ by {difference}, so no speed compares.")
    print(f"| **{title}**; largest difference {difference:.0e} | | | | | | |")


def region_models(contest: Contest, args: argparse.Namespace, stock: Any, name: str) -> None:
    exact = ours_from(stock.to(contest.device))
    one_way = ours_from(stock, one_way=True) if name == "LXMERT" else None
    if args.compile:
        exact.compile(fullgraph=True)
    for per_set in (QUESTIONS_PER_SET, 1):
        batch = make_batch(
            args.sets, per_set, contest.device, (args.views, REGIONS_PER_VIEW, FEATURES)
        )
        field = {"transformers": stock_call(stock, batch), "exact": whole(exact, batch)}
        heading(contest, f"{name}, {per_set} a set", *field.values())
        cached = {}
        if one_way and per_set > 1:
            field["one-way"] = whole(one_way, batch)
            cached["one-way, set cached"] = on_cached_sets(one_way, batch, contest)
        contest.run("inference", field | cached, len(batch["input_ids"]))
        contest.run("training", field, len(batch["input_ids"]))


def lxmert(contest: Contest, args: argparse.Namespace) -> None:
    stock = hf.LxmertForQuestionAnswering(hf.LxmertConfig(num_qa_labels=ANSWERS))
    region_models(contest, args, stock, "LXMERT")


def visualbert(contest: Contest, args: argparse.Namespace) -> None:
    config = hf.VisualBertConfig(visual_embedding_dim=FEATURES)
    config.num_labels = ANSWERS
    region_models(contest, args, hf.VisualBertForQuestionAnswering(config), "VisualBERT")


def vlm(contest: Contest, args: argparse.Namespace) -> None:
    """The language model alone, with transformers' own cache of each set's prefix."""
    stock: Any = hf.AutoModel.from_pretrained(args.vlm, dtype=torch.float32)
    stock.to(contest.device)
    del stock.vision_model, stock.connector
    ours: Any = IsvqaForQuestionAnswering.from_backbone(args.vlm, lora_rank=0)
    ours.to(contest.device).head = torch.nn.Identity()  # Both end in the last token's state.
    config, shape = ours.config, (ours.config.tokens_per_image, ours.config.hidden_size)
    batch = make_batch(
        max(args.sets // 2, 2), QUESTIONS_PER_SET, contest.device, (args.views, *shape)
    )

    image = [*config.before_image_ids, *[stock.image_token_id] * shape[0], *config.after_image_ids]
    prefix = batch["input_ids"].new_tensor(config.opening_ids + args.views * image)
    prefixes = prefix.expand(len(batch["region_features"]), -1)
    tokens: Any = batch["region_features"].view(-1, *shape)

    def plain() -> Tensor:
        images = {"image": BaseModelOutputWithPooling(pooler_output=tokens)}
        cache = stock(prefixes, mm_encoder_outputs=images, use_cache=True).cache
        cache.batch_select_indices(batch["set_index"])
        return stock(batch["input_ids"], cache=cache, use_cache=True).last_hidden_state[:, -1]

    field = {"transformers": Contestant(stock, plain), "exact": whole(ours, batch)}
    heading(contest, f"SmolVLM on stored image tokens, {QUESTIONS_PER_SET} a set", *field.values())
    cached = {"exact, set cached": on_cached_sets(ours, batch, contest)}
    contest.run("inference", field | cached, len(batch["input_ids"]))


MODELS: dict[str, Callable[[Contest, argparse.Namespace], None]] = {
    benchmark.__name__: benchmark for benchmark in (blip, lxmert, visualbert, vlm, free_text)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sets", type=int, default=4, help="image sets per batch")
    parser.add_argument("--views", type=int, default=6, help="images per set")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto", choices=hardware.PRECISIONS)
    parser.add_argument("--compile", action="store_true", help="the exact path, by torch.compile")
    parser.add_argument("--vlm", default=VlmBackbone.default_weights)
    parser.add_argument("--blip", default=BlipBackbone.default_weights)
    parser.add_argument("--image_size", type=int, default=224, help="for BLIP")
    args = parser.parse_args()
    device = hardware.best_device()
    contest = Contest(device, hardware.choose_precision(args.precision, device), args.rounds)

    is_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name() if is_gpu else torch.cpu.get_capabilities()["cpu_name"]
    print(f"{name}, {torch.get_num_threads()} threads, {contest.precision}")
    print(f"Matmul rate: {contest.matmul_rate / 1e9:.0f} GFLOP/s\n")
    print(
        "| | | questions/s | times stock (range) | GFLOP a question | of matmul rate | peak GB |\n"
        "|---|---|---:|---:|---:|---:|---:|"
    )
    for model in args.models:
        torch.manual_seed(0)
        MODELS[model](contest, args)


if __name__ == "__main__":
    main()
