"""A chat model before and after `--free_text`, scored on test data.

python benchmarks/free_text.py --train_file train.csv --test_file test.csv --output_dir runs/free

Any further flags go to `isvqa train`. Finished parts are kept, so a repeated command goes on.
"""

import argparse
import time
from pathlib import Path

from isvqa_hf import AnswerPriors, ChatPredictor
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.cli import main as isvqa
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones.smolvlm.weights import DEFAULT_WEIGHTS
from isvqa_hf.text import answer_key
from isvqa_hf.utils.files import read_json, write_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train_file", required=True)
    parser.add_argument("--test_file", required=True)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--model", default=DEFAULT_WEIGHTS)
    parser.add_argument("--seeds", nargs="*", type=int, default=[42])
    args, flags = parser.parse_known_args()
    training, test = read_examples(args.train_file), read_examples(args.test_file)

    def answers(model: str | Path, name: str) -> list[str]:
        if not (kept := args.output_dir / f"{name}.json").exists():
            write_json(kept, ChatPredictor.from_pretrained(model).predict(test))
        return [found["answer"] for found in read_json(kept)]

    rows = {}
    for seed in args.seeds:
        if not ((folder := args.output_dir / f"seed_{seed}") / "README.md").exists():
            start = time.process_time()
            flags += [f"--train_file={args.train_file}", f"--model_name_or_path={args.model}"]
            if isvqa(["train", "--free_text", *flags, f"--seed={seed}", f"--output_dir={folder}"]):
                raise SystemExit(2)
            print(f"Training took {(time.process_time() - start) / 60:.1f} processor minutes.")
        rows[f"tuned, seed {seed}"] = answers(folder, f"seed_{seed}")
    priors = AnswerPriors.from_examples(training)
    untuned = answers(args.model, "untuned")
    rows = {"guessing from the wording": priors.guess(test), "untuned": untuned} | rows

    asked, known = Questionnaire(test, priors), set(map(answer_key, priors.totals))
    print("| | accuracy | against untuned | right answers that training never had |")
    print("|---|---:|---:|---:|")
    for name, given in rows.items():
        earned = asked.credits(given)
        gain = asked.resampler.difference(earned - asked.credits(untuned))
        new = sum(c > 0 and answer_key(a) not in known for a, c in zip(given, earned, strict=True))
        print(f"| {name} | {asked.resampler.accuracy(earned)} | {gain:+.1f} | {new} |")


if __name__ == "__main__":
    main()
