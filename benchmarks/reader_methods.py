"""The papers' methods on a blend's reader, on four trades.

python benchmarks/reader_methods.py --data_root DATA --output_dir D [--variants ...] [--seeds ...]

The reader answers alone, without the ridge fits and the boost for rare answers, so that a method's
whole effect shows. No test data is used: it is scored on the sets that its table leaves out, or
where there are none, on a third of the table that changes with the seed. Figures are kept in D.
"""

import argparse
import sys
import tempfile
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from trades import ROWS, figures, first_sets

from isvqa_hf import IsvqaConfig, IsvqaTrainer, IsvqaTrainingArguments
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics import score
from isvqa_hf.modeling.backbones.blend import backbone
from isvqa_hf.modeling.backbones.blend.reader import PatchReader, ReaderOutput
from isvqa_hf.modeling.backbones.lxmert import CrossLayer
from isvqa_hf.training import splitting
from isvqa_hf.utils.files import read_json, write_json

TRADES = ("leaves_100", "glass", "blood", "food")
COUNT_AWARE = {"count_aware": True, "count_hidden_size": 32}
ACROSS_VIEWS = {"count_across_views": True, "count_hidden_size": 32}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "cross_layer": {},
    "score": {"losses": "score_regularization"},
    "score_none": {"losses": "score_regularization", "score_fusion": "none", "score_weight": 3},
    "scrubbing": {"losses": "scrubbing"},
    "scrubbing_0.5": {"losses": "scrubbing", "scrubbing_weight": 0.5},
    "regression": {"losses": "count_regression"},
    "regression_0.01": {"losses": "count_regression", "count_regression_weight": 0.01},
    "count_aware": COUNT_AWARE,
    "count_aware_0": COUNT_AWARE | {"counting_weight": 0},
    "across_views": ACROSS_VIEWS,
    "across_views_0": ACROSS_VIEWS | {"counting_weight": 0},
}
SMALL_LAYER: dict[str, Any] = {
    "num_attention_heads": 2,
    "intermediate_size": 128,
    "hidden_dropout_prob": 0.1,
}


class CrossReader(PatchReader):
    """Answers are chosen through LXMERT's one-way cross layer. Amounts stay sums over patches."""

    def __init__(self, config: IsvqaConfig, *others: Any) -> None:
        super().__init__(config, *others)
        small = IsvqaConfig(
            hidden_size=config.hidden_size, attention_probs_dropout_prob=0, **SMALL_LAYER
        )
        self.layer = CrossLayer(small, is_last=True, one_way=True)

    def forward(
        self, table: Any, encoded: Any, sets: Tensor, numbers: Tensor, queries: Tensor
    ) -> ReaderOutput:
        plain = super().forward(table, encoded, sets, numbers, queries)
        words, regions = (
            torch.layer_norm(x.float(), x.shape[-1:])
            for x in (queries[numbers, None], encoded.states)
        )
        masks = encoded.mask.new_ones(len(words), 1), encoded.mask[sets]
        read = self.layer(words, masks[0], regions, masks[1], None, sets, False)[0][:, 0]
        logits = self.classifier(torch.cat([read, plain.state.chunk(2, 1)[1]], 1))
        scores = table.scores(numbers, logits.gather(1, table.slots[numbers]), plain.scores[:, 0])
        return plain._replace(scores=plain.scores.where(table.points[numbers, None], scores))


def measure(root: Path, trade: str, variant: str, seed: int, store: str | None) -> dict[str, float]:
    folder, table, sets = ROWS[trade]
    training = first_sets(root / folder / table, sets)
    if (validation := root / folder / "validation.csv").exists():
        seen = {example.images for example in training}
        others = (*read_examples(root / folder / "train.csv"), *read_examples(validation))
        held = [example for example in others if example.images not in seen]
    else:
        folds = splitting.dealt(splitting.grouped(training, {}), seed, count=3, by_answer=True)
        held = splitting.questions_in(folds[0])
        training = splitting.questions_in(splitting.other_folds(folds, folds[0]))
    alone = {"blip_model": "none", "summary_encoder": "none", "rare_answer_boost": 0}
    layer = (
        patch.object(backbone, "PatchReader", CrossReader)
        if variant == "cross_layer"
        else nullcontext()
    )
    with tempfile.TemporaryDirectory() as output, layer, redirect_stdout(sys.stderr):
        args = IsvqaTrainingArguments(output, seed=seed, save_strategy="no")
        trainer = IsvqaTrainer(
            None, args, train_dataset=training, region_store=store, **alone | VARIANTS[variant]
        )
        trainer.take_steps()  # Until a blend is fitted, the reader has all of the weight.
    predictor = trainer.new_predictor()
    held = list(predictor.with_kinds(held))
    answers = [found["answer"] for found in predictor.predict(held, store)]
    found = {name: float(values[0]) for name, values in figures([answers], held).items()}
    chosen = [(a, e) for a, e in zip(answers, held, strict=True) if e.kind and e.kind.answers]
    lp_score = score(
        [a for a, _ in chosen], [e for _, e in chosen], predictor.processor.priors
    ).lp_score
    return found | {"LP": lp_score or 0.0}


def change(values: list[float]) -> str:
    """The mean over the seeds, with half of its 95% interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return f"{np.mean(values):+.2f} ±{half:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_root", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--trades", nargs="+", choices=TRADES, default=TRADES)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--region_store")
    args = parser.parse_args()

    def kept(trade: str, variant: str, seed: int) -> dict[str, float]:
        if not (path := args.output_dir / f"{trade}_{variant}_{seed}.json").exists():
            write_json(path, measure(args.data_root, trade, variant, seed, args.region_store))
        return dict(read_json(path))

    for variant in args.variants:
        for trade in args.trades:
            counts = variant.startswith(("regression", "count", "across"))
            if counts and trade not in ("glass", "blood"):
                continue  # The others count nothing.
            pairs = [(kept(trade, "plain", s), kept(trade, variant, s)) for s in args.seeds]
            cells = (
                f"{name} {np.mean([own[name] for _, own in pairs]):.2f}"
                if variant == "plain"
                else f"{name} {change([own[name] - plain[name] for plain, own in pairs])}"
                for name in pairs[0][0]
            )
            print("|", " | ".join([variant, trade, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
