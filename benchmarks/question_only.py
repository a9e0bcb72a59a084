"""The question-only LSTM on VQA v2 questions, beside the figures of Guo et al. (2019).

python benchmarks/question_only.py --train_file Q A --validation_file Q A --test_file Q A
"""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from statistics import fmean, stdev

from study_data import isvqa

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.auditing.running import Probe
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics import AnswerPriors, credits, score

PUBLISHED = {"yes/no": 67.90, "number": 30.48, "other": 26.49, 'LP "how many"': 49.80}
SEEDS = (0, 1, 2)


def figures(answers: list[str], examples: list[Example], priors: AnswerPriors) -> list[float]:
    scores = score(answers, examples, priors)
    accuracies = [scores.per_kind[f"{kind} answers"].accuracy for kind in list(PUBLISHED)[:3]]
    return [*accuracies, scores.per_type["how many"].lp_score or 0.0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--train_file", "--validation_file", "--test_file"):
        parser.add_argument(flag, nargs=2, required=True)
    args, training_flags = parser.parse_known_args()
    training, test = read_examples(args.train_file), read_examples(args.test_file)
    priors = AnswerPriors.from_examples(training)
    runs = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as model, redirect_stdout(sys.stderr):
            isvqa(
                *("train", "--backbone", "question_lstm", "--output_dir", model, "--seed", seed),
                *("--train_file", *args.train_file, "--validation_file", *args.validation_file),
                *training_flags,
            )
            runs.append(Probe(IsvqaPredictor.from_pretrained(model)).answers(test))

    # VQA v2 pairs each question with a second photo that has another answer.
    asked = {example.question for example in training}
    new = [place for place, example in enumerate(test) if example.question not in asked]
    rows = {
        "ours": [figures(answers, test, priors) for answers in runs],
        f"… on the {len(new):,} questions worded as no training question is": [
            figures([answers[i] for i in new], [test[i] for i in new], priors) for answers in runs
        ],
        "guessing from the wording": [figures(priors.guess(test), test, priors)],
        "published": [list(PUBLISHED.values())],
    }
    print(f"Test questions: {dict(Counter(example.answer_type for example in test))}\n")
    print(f"| | {' | '.join(PUBLISHED)} |\n|---|" + "---:|" * len(PUBLISHED))
    for name, seeds in rows.items():
        cells = (
            f"{fmean(values):.2f}" + (f" ±{stdev(values):.2f}" if values[1:] else "")
            for values in zip(*seeds, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")
    earned = credits(runs[0], test)
    for kind in list(PUBLISHED)[:3]:
        part = [100 * c for c, e in zip(earned, test, strict=True) if e.answer_type == kind]
        print(f"Sampling error (95%) for {kind}: ±{1.96 * stdev(part) / len(part) ** 0.5:.1f}")


if __name__ == "__main__":
    main()
