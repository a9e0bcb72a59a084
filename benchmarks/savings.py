"""What each saving that changes the logits costs in accuracy, and what it gains in speed.

python benchmarks/savings.py --two_way D --one_way D --data F --budgets 25 12
"""

import argparse
import time

import numpy as np
import torch
from torch.utils.data import BatchSampler
from tqdm.auto import tqdm

from isvqa_hf import IsvqaPredictor, RegionStore
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.dataset import to_dataset
from isvqa_hf.data.sources import read_examples
from isvqa_hf.inference.predictor import BATCH_SIZE
from isvqa_hf.processing.batching import set_order


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--two_way", "--one_way", "--data"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--budgets", nargs="+", type=int, required=True)
    args = parser.parse_args()

    def load(folder: str, precision: str = "fp32", budget: int | None = None) -> IsvqaPredictor:
        predictor = IsvqaPredictor.from_pretrained(folder, "cpu", precision)
        predictor.processor.region_budget = budget
        return predictor

    systems = {"two-way": load(args.two_way)}
    systems |= {f"two-way, {k} regions": load(args.two_way, budget=k) for k in args.budgets}
    systems |= {"one-way": load(args.one_way), "one-way, int8": load(args.one_way, "int8")}
    examples = read_examples(args.data)
    processor = systems["two-way"].processor
    store = RegionStore.for_extractor(processor.extractor)
    prepared = processor.prepare(to_dataset(examples), store)

    seconds = dict.fromkeys(systems, 0.0)
    answers = {name: [""] * len(examples) for name in systems}
    for rows in tqdm(BatchSampler(set_order(prepared), BATCH_SIZE, drop_last=False)):
        asked = prepared.select(rows).select_columns(["input_ids", "photo_keys"]).to_list()
        for name, system in systems.items():  # In turns, so that all meet the same machine.
            start = time.process_time()
            with torch.inference_mode():
                logits = system.model(**system.processor.collator(store)(asked)).logits
            seconds[name] += time.process_time() - start
            for row, best in zip(rows, logits.argmax(1), strict=True):
                answers[name][row] = system.processor.answers[best]

    scorer = Questionnaire(examples, priors=None)
    earned = {name: np.array(scorer.credits(found)) for name, found in answers.items()}
    print("| | accuracy | against two-way | questions a processor second |\n|---|---:|---:|---:|")
    for name, own in earned.items():
        change = scorer.resampler.difference(own - earned["two-way"])
        print(
            f"| {name} | {100 * own.mean():.1f} | {'' if name == 'two-way' else f'{change:+.1f}'} "
            f"| {len(examples) / seconds[name]:,.0f} |"
        )


if __name__ == "__main__":
    main()
