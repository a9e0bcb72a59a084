"""`isvqa study`: its runs, its statistics and its tables."""

import csv
import json

import numpy as np
import pytest
import yaml
from conftest import ROOT
from scipy import stats

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.studies import runs
from isvqa_hf.studies.measures import MEASURES, measure_named
from isvqa_hf.studies.plan import read_study
from isvqa_hf.studies.results import margin, over_seeds

ODD_NAME = "=1+1 | <b>50%_x"


@pytest.fixture
def study(isvqa, rooms, tmp_path):
    def study(*flags, **changes):
        settings = {"train_file": "train.csv", "test_file": "validation.csv", "max_steps": 2}
        settings |= {"extractor": "blobs", "text_encoder": "none", "hidden_size": 32}
        settings |= {"language_layers": 1, "validation_fraction": 0, "save_strategy": "no"}
        content = {"settings": settings, "seeds": [0, 1], "variants": {"plain": None}} | changes
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        places = "--data_dir", rooms, "--output_dir", tmp_path / "out"
        return isvqa("study", tmp_path / "s.yaml", *places, *flags)

    return study


@pytest.fixture
def trainings(monkeypatch):
    seeds, train = [], runs.run_training

    def counted(data, model, args):
        seeds.append(args.seed)
        return train(data, model, args)

    monkeypatch.setattr(runs, "run_training", counted)
    return seeds


def test_a_study_writes_its_tables_and_repeats_no_run(study, trainings, isvqa, rooms, tmp_path):
    variants = {"plain": {}, ODD_NAME: {"prior_correction": 3}, "longer": {"max_steps": 9}}
    plain, _, longer = study("--json", "--keep_models", variants=variants).json["rows"]
    assert trainings == [0, 0, 1, 1]  # The correction shares the plain model.
    own, base = longer["cells"]["accuracy"], plain["cells"]["accuracy"]
    assert own["difference"]["value"] == pytest.approx(
        np.mean(own["by_seed"]) - base["mean"]["value"]
    )

    by_hand, data = [], ["--data", rooms / "validation.csv"]
    for model in (tmp_path / "out").glob("runs/*seed1/models/tuned"):
        isvqa("predict", model, *data, "--output", tmp_path / "p.json")
        scores = isvqa("score", "--predictions", tmp_path / "p.json", *data, "--json").json
        by_hand.append(scores["accuracy"])
    assert sorted(by_hand) == pytest.approx(sorted([own["by_seed"][1], base["by_seed"][1]]))

    out = tmp_path / "out"
    assert r"| =1+1 \| \<b\>50%\_x |" in (out / "results.md").read_text()
    assert (
        r"=1+1 \textbar{} \textless{}b\textgreater{}50\%\_x &" in (out / "results.tex").read_text()
    )
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        assert {row["variant"] for row in csv.DictReader(file)} == {
            "plain",
            f"'{ODD_NAME}",
            "longer",
        }
    assert (out / "results.png").read_bytes().startswith(b"\x89PNG")

    variants["longer"] = {"max_steps": 3}
    assert study(variants=variants).code == 0
    assert trainings == [0, 0, 1, 1, 0, 1]
    assert len(list(out.glob("runs/*/models"))) == 4


def test_a_stopped_study_goes_on(study, trainings, monkeypatch):
    def stop(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runs.Probe, "answers", stop)
        assert study().code == 130
    assert "| plain |" in study().out
    assert trainings == [0, 1]


def test_a_variant_can_be_pretrained(study, trainings):
    assert study(seeds=[4], variants={"first": {"pretraining": {"max_steps": 1}}}).code == 0
    assert trainings == [4, 4]


def test_two_jobs_give_a_row(study, tmp_path):
    [row] = study("--jobs", 2, "--json", measures=["guessing", "count", "zeroed"]).json["rows"]
    assert row["cells"]["guessing"]["by_seed"] == pytest.approx([100 / 3] * 2)
    assert row["cells"]["count"]["mean"] is None
    answers = [json.loads(p.read_text()) for p in (tmp_path / "out").glob("runs/*/*zeroed*")]
    assert list(map(len, answers)) == [36, 36]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variant": {}}, "no section 'variant'. Did you mean variants?"),
        ({"variants": ["a"]}, "list the `variants`"),
        (
            {"variants": {"a": {}, "b": {"loses": "rubi"}}},
            "variant 'b': There is no setting --loses",
        ),
        ({"variants": {"a": {}, "b": {"losses": "ruby"}}}, "variant 'b': "),
        ({"variants": {"a": {"plugin": "x.py"}}}, "cannot run code"),
        ({"variants": {"a": {"seed": 1}}}, "the study decides seed"),
        ({"variants": {"a": {"prior_correction": "much"}}}, "must be a number"),
        ({"variants": {"a": {}, "b": {"test_file": "gone.csv"}}}, "gone.csv"),
        ({"settings": {"train_file": "train.csv"}}, "there is no test_file"),
        ({"seeds": ["one"]}, "whole numbers"),
        ({"measures": ["f1"]}, "no measure 'f1'"),
        ({"measures": ["error"]}, "The test data has: none"),
        ({"measures": ["type=why"]}, "No test question has the type 'why'"),
    ],
)
def test_a_mistake_is_found_before_any_training(study, trainings, changes, message):
    assert message in study(**changes).error
    assert not trainings


def test_without_spread_between_sets_the_interval_is_students_over_the_seeds():
    figures = [70.0, 73, 71]
    low, high = stats.ttest_1samp(figures, 0).confidence_interval()
    assert margin(0, 100, figures) == pytest.approx((high - low) / 2)
    # Variances of 1 and 7/9 with 99 and 2 degrees of freedom, which pool to 10.11.
    assert margin(0.99**0.5, 100, figures) == pytest.approx(stats.t.ppf(0.975, 10.11) * 4 / 3, 1e-3)


def test_pairing_removes_what_the_variants_share():
    examples = [Example(str(n), "how many?", (f"{n}.jpg",), ("3",)) for n in range(200)]
    asked, error = Questionnaire(examples, None), MEASURES["count_error"].sums
    first = [[str(3 + (n + seed) % 5 + seed) for n in range(200)] for seed in range(3)]
    second = [[str(int(answer) + 1) for answer in answers] for answers in first]
    a, b = ([error(asked, answers) for answers in own] for own in (first, second))
    mean, by_seed = over_seeds(asked.resampler, a)
    assert by_seed == pytest.approx([2, 3, 4])
    assert mean.high - mean.low > 4
    difference, _ = over_seeds(asked.resampler, b, a)
    assert (difference.low, difference.high) == pytest.approx((1, 1))


def test_balanced_accuracy_and_an_amounts_error_are_those_worked_out_by_hand():
    rows = [
        (Example("", question, (f"{n}.jpg",), (truth,)), answer)
        for n in range(20)
        for question, truth, answer in [
            ("cracked?", "yes" if n < 4 else "no", "yes" if n < 1 else "no"),  # 1/4 and 16/16.
            ("which side?", ["top", "left"][n % 2], "top"),  # 10/10 and 0/10.
            ("How heavy is it?", f"{100 + n}", f"{103 + n}" if n else ""),  # The median is 109.
            ("How many dents?", f"{n % 3}", "0"),
        ]
    ]
    examples, answers = map(list, zip(*rows, strict=True))
    asked = Questionnaire(examples, None)
    expected = {"balanced_accuracy": (62.5 + 50) / 2, "error=how heavy": (19 * 3 + 9) / 20}
    for name, figure in expected.items():
        found, _ = over_seeds(asked.resampler, [measure_named(name).sums(asked, answers)])
        assert found.low < found.value == pytest.approx(figure)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("benchmarks/studies/*.yaml")), ids=lambda p: p.stem
)
def test_the_projects_own_studies_can_be_read(path, tmp_path):
    study = read_study(path, tmp_path)
    assert [variant.name for variant in study.variants] == [
        *yaml.safe_load(path.read_text())["variants"]
    ]
    assert study.variants[0].test_file[0].startswith(str(tmp_path))


def test_a_name_that_is_given_twice_is_refused(tmp_path):
    (tmp_path / "s.yaml").write_text("variants:\n  a: {}\n  a: {}")
    with pytest.raises(IsvqaError, match="a is set twice"):
        read_study(tmp_path / "s.yaml")


@pytest.mark.parametrize("null", ["~", "null", ""])
def test_a_variant_can_take_a_shared_setting_back(tmp_path, null):
    shared = (
        "settings: {train_file: a.csv, test_file: b.csv, validation_file: c.csv, image_root: d}"
    )
    own = f"variants:\n  a:\n    validation_file: {null}\n    image_root: {null}"
    (tmp_path / "s.yaml").write_text(f"{shared}\n{own}")
    [variant] = read_study(tmp_path / "s.yaml").variants
    assert (variant.data.validation_file, variant.data.image_root) == (None, None)
