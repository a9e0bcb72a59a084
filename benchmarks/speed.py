"""Full-size LXMERT at ISVQA's shape: ours beside transformers', interleaved in one run.

python benchmarks/speed.py
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from tqdm.auto import trange
from transformers import LxmertConfig, LxmertForQuestionAnswering

from isvqa_hf import IsvqaForQuestionAnswering, hardware
from isvqa_hf.modeling.backbones.base import Visuals
from isvqa_hf.modeling.heads import answer_loss

VIEWS, REGIONS_PER_VIEW, TOKENS, QUESTIONS_PER_SET, ANSWERS = 6, 36, 14, 3.5, 650


def make_batch(sets: int, config: LxmertConfig, device: torch.device) -> dict[str, Tensor]:
    questions, regions = round(sets * QUESTIONS_PER_SET), VIEWS * REGIONS_PER_VIEW
    batch = {
        "input_ids": torch.randint(config.vocab_size, (questions, TOKENS)),
        "region_features": torch.randn(sets, regions, config.visual_feat_dim),
        "region_boxes": torch.rand(sets, regions, 4),
        "region_mask": torch.ones(sets, regions, dtype=torch.bool),
        "region_views": torch.arange(VIEWS).repeat_interleave(REGIONS_PER_VIEW).repeat(sets, 1),
        "view_counts": torch.full((sets,), VIEWS),
        "set_index": torch.arange(questions) % sets,
    }
    return {name: tensor.to(device) for name, tensor in batch.items()}


def stock_inputs(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """One copy of its set per question, made before the clock starts."""
    input_ids, *per_set, set_index = batch.values()
    visuals = Visuals(*per_set)
    return {
        "input_ids": input_ids,
        "visual_feats": visuals.features[set_index],
        "visual_pos": visuals.strip_boxes()[set_index],
    }


class Contestant:
    def __init__(self, model: nn.Module, forward: Callable[[], Tensor], precision: str) -> None:
        self.model, self.forward, self.precision = model, forward, precision
        self.device = next(model.parameters()).device
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def inference(self) -> Tensor:
        self.model.eval()
        with torch.inference_mode(), hardware.autocast(self.precision, self.device):
            return self.forward()

    def training(self) -> None:
        self.model.train()
        with hardware.autocast(self.precision, self.device):
            logits = self.forward()
        answer_loss(logits, torch.eye(*logits.shape, device=self.device)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def forward_flops(self) -> int:
        # The counter misses the CPU's fused attention, but not the plain one.
        plain = nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH)
        with FlopCounterMode(display=False) as counter, plain:
            self.forward()
        return counter.get_total_flops()


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=4, help="image sets per batch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto", choices=hardware.PRECISIONS)
    args = parser.parse_args()
    device = hardware.best_device()
    precision = hardware.choose_precision(args.precision, device)

    torch.manual_seed(0)
    config = LxmertConfig(num_qa_labels=ANSWERS)
    theirs: Any = LxmertForQuestionAnswering(config)
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        ours: nn.Module = IsvqaForQuestionAnswering.from_backbone(folder)
    batch = make_batch(args.sets, config, device)
    inputs, questions = stock_inputs(batch), len(batch["input_ids"])
    pair = [
        Contestant(theirs.to(device), lambda: theirs(**inputs).question_answering_score, precision),
        Contestant(ours.to(device), lambda: ours(**batch).logits, precision),
    ]

    is_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name() if is_gpu else torch.cpu.get_capabilities()["cpu_name"]
    flops = [contestant.forward_flops() for contestant in pair]
    difference = (pair[0].inference() - pair[1].inference()).abs().max()
    print(f"{name}, {torch.get_num_threads()} threads, {precision}")
    print(f"{questions} questions on {args.sets} sets; largest logit difference {difference:.1e}")
    print(
        "GFLOP a question: stock {:.1f}, ours {:.1f}\n".format(
            *(f / questions / 1e9 for f in flops)
        )
    )
    print("| | stock, questions/s | ours | times stock (range) |")
    print("|---|---:|---:|---:|")
    for job in (Contestant.inference, Contestant.training):
        rounds = [
            [seconds(partial(job, contestant), device) for contestant in pair]
            for _ in trange(args.rounds + 1, desc=job.__name__, leave=False)
        ][1:]  # The first warms up.
        stock_time, our_time = map(statistics.median, zip(*rounds, strict=True))
        ratios = [stock / own for stock, own in rounds]
        print(
            f"| {job.__name__} | {questions / stock_time:.2f} | {questions / our_time:.2f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


if __name__ == "__main__":
    main()
