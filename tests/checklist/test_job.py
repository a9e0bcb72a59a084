"""A job that was stopped goes on where it was."""

import json
import os
import runpy

import pytest
from conftest import ROOT

from isvqa_hf import IsvqaError, IsvqaPredictor
from isvqa_hf.checklist.job import Progress
from isvqa_hf.records import Example


def test_a_killed_job_ends_with_the_table_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    runpy.run_path(str(ROOT / "benchmarks" / "nightly.py"))["measure"](tmp_path, 20)
    assert not list(tmp_path.glob(".*.progress"))


def test_a_model_goes_on_with_a_data_file(isvqa, trained, rooms, tmp_path, monkeypatch):
    command = "predict", trained, "--data", rooms / "train.csv", "--output"
    assert isvqa(*command, tmp_path / "unbroken.json").code == 0
    predict, asked = IsvqaPredictor.predict, []

    def stop_once(self, examples, *how):
        asked.append(len(examples))
        if len(asked) == 2:
            raise KeyboardInterrupt
        return predict(self, examples, *how)

    monkeypatch.setattr(IsvqaPredictor, "predict", stop_once)
    assert isvqa(*command, tmp_path / "a.json").code == 130
    assert "left 16 answers" in isvqa(*command, tmp_path / "a.json").err
    assert sum(asked[2:]) == 90 - 16
    unbroken, resumed = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("unbroken", "a")
    )
    for first, second in zip(unbroken, resumed, strict=True):
        assert [second[name] for name in ("question_id", "answer", "score")] == [
            first["question_id"],
            first["answer"],
            pytest.approx(first["score"], abs=1e-3),
        ]


def test_only_answers_of_the_same_system_about_the_same_photos_are_used(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    examples = [Example(name, "what?", (str(tmp_path / name),)) for name in "abc"]

    def answers(system, reply):
        progress = Progress(tmp_path / "out.csv", system)
        found = progress.answers(examples, lambda part: [{"answer": reply}] * len(part), 0)
        return [own["answer"] for own in found]

    assert answers("one", "old") == ["old"] * 3
    (tmp_path / "a").write_text("retaken")
    [journal] = tmp_path.glob(".out.csv.progress/*")
    journal.write_bytes(journal.read_bytes()[:-5])  # A kill cut the last line.
    assert answers("one", "new") == ["new", "old", "new"]
    assert answers("one", "unused") == ["new", "old", "new"]
    assert answers("another", "other") == ["other"] * 3


def test_two_jobs_never_write_one_table(tmp_path):
    first, second = (Progress(tmp_path / "out.csv", "one") for _ in range(2))
    with first.job(), pytest.raises(IsvqaError, match="Another job"), second.job():
        pass
