"""The main job from end to end, on the built-in scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from isvqa_hf.analysis.evidence import Questionnaire
from isvqa_hf.analysis.findings import analyze
from isvqa_hf.analysis.gallery import report_cards
from isvqa_hf.analysis.pages import check_page, write_report
from isvqa_hf.data.annotations import read_examples
from isvqa_hf.data.dataset import to_dataset
from isvqa_hf.data.scenes import SceneSettings, write_scenes
from isvqa_hf.data.splits import swap_image_sets
from isvqa_hf.data.tables.delimited import read_rows
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference import IsvqaPredictor
from isvqa_hf.metrics import Scores, score
from isvqa_hf.metrics.summary import Summary
from isvqa_hf.probing import Probe
from isvqa_hf.records import Example
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.training.run import check_output_dir, finetune

_REPORT = "report.html"


@dataclass(frozen=True)
class DemoResult:
    overall: Summary
    two_views: Summary | None
    sample: Example
    report: Path
    verdict: str


def run_demo(folder: Path, seed: int = 0, train_scenes: int | None = None) -> DemoResult:
    """`folder` becomes the model folder, with the scenes in `scenes` inside it."""
    scenes = folder / "scenes"
    check_output_dir(folder)
    check_page(folder / _REPORT)
    if scenes.exists():
        raise IsvqaError(f"{scenes} exists already. Choose another --output_dir.")
    settings = SceneSettings(seed=seed)
    if train_scenes is not None:
        test_scenes = min(max(train_scenes, 2), settings.test_scenes)
        settings = replace(settings, train_scenes=train_scenes, test_scenes=test_scenes)

    recipe = files("isvqa_hf") / "demo.yaml"
    flags = [f"--train_file={scenes / 'train.csv'}", f"--output_dir={folder}", f"--seed={seed}"]
    arguments = parse_arguments([str(recipe), *flags])
    _, test_table = write_scenes(scenes, settings)
    finetune(*arguments)

    predictor = IsvqaPredictor.from_pretrained(folder)
    test = read_examples(test_table)
    two_views = needing_two_views(test_table)
    evidence = Probe(predictor).fully("the demo's model", test, folder)
    asked = Questionnaire(test, evidence.priors)
    findings = analyze(asked, evidence)
    write_report(folder / _REPORT, findings, report_cards(asked, evidence), "synthetic scenes")
    return DemoResult(
        report=folder / _REPORT,
        verdict=findings.verdict.headline,
        overall=_summarize(predictor, test),
        two_views=_summarize(predictor, two_views) if _set_count(two_views) > 1 else None,
        sample=(two_views or test)[0],
    )


def needing_two_views(table: Path) -> list[Example]:
    rows = read_rows(table, key_column="question").rows
    pairs = zip(read_examples(table), rows, strict=True)
    return [example for example, (_, row) in pairs if row["needs_two_views"] == "yes"]


def best_answers(predictor: IsvqaPredictor, examples: Sequence[Example]) -> list[str]:
    return [prediction["answer"] for prediction in predictor.predict(to_dataset(examples))]


def _set_count(examples: Sequence[Example]) -> int:
    return len({example.images for example in examples})


def _summarize(predictor: IsvqaPredictor, examples: list[Example]) -> Summary:
    def scores(asked: list[Example]) -> Scores:
        return score(best_answers(predictor, asked), examples, predictor.processor.priors)

    return Summary(scores(examples), scores(swap_image_sets(examples)).accuracy)
