"""Reasoning is no part of an answer, and a reply without an answer says why."""

import pytest
from chat_mock import read_wall
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import audit
from isvqa_hf.data.sources import read_examples
from isvqa_hf.replies import ANSWER_MARKS, REASONING_MARKS, final_answer, unusable

CASES = ROOT.parent / "shared" / "cases"


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Red or blue?</think>\n\ngreen",
        "Red or blue?\n</think>\ngreen",
        "<think>Red?</think>Blue?<think>No.</think> green",
        "<THINK>I put it in <answer>red</answer>.</THINK>green",
        "<think>Red?</think>It is this: <answer> green </answer> I hope.",
        "<answer>red</answer> No, <answer>green</answer>",
        "<think>Red? <answer>green</answer>",
        "<answer>green",
        "[THINK]Red?[/THINK]green",
        "<think>Red?</think>It is <|begin_of_box|>green<|end_of_box|>.",
        "<REASONING>Red?</REASONING><CONCLUSION>green</CONCLUSION>",
    ],
)
def test_the_answer_follows_the_reasoning(reply):
    assert (final_answer(reply), unusable(reply)) == ("green", None)


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("<think>It goes in <answer> tags. Is it red", "cut off"),
        ("<think>Is it red?</think>\n", "cut off"),
        ("I'm sorry, but I can't help with that.", "refused"),
        ("<think>A face.</think>I\u2019m unable to assist with identifying people.", "refused"),
        ("I cannot tell.", None),
        ("sorry", None),
        ("", None),
    ],
)
def test_a_reply_without_an_answer_says_why(reply, why):
    assert unusable(reply) == why


WORDS = st.text("ab <>[]/|\n.", max_size=20)


@given(WORDS, WORDS, st.sampled_from(sorted(REASONING_MARKS)), st.sampled_from([*ANSWER_MARKS]))
def test_no_reasoning_changes_an_answer(thought, answer, opener, tag):
    assert final_answer(answer) == answer  # To the byte, as VQA's scorer needs.
    reasoning = opener + thought + REASONING_MARKS[opener]
    assert final_answer(reasoning + answer) == answer.strip()
    assert final_answer(reasoning + tag + answer + ANSWER_MARKS[tag]) == answer.strip()


@pytest.mark.skipif(not CASES.is_dir(), reason="the cases are not in ../shared/cases")
@pytest.mark.parametrize("case", ["think-blocks", "rejected-option", "concluding-letter"])
def test_files_of_right_replies_score_in_full(isvqa, case):
    files = "--data", CASES / case / "data.jsonl", "--predictions", CASES / case / "replies.jsonl"
    assert isvqa("score", *files, "--json").json["accuracy"] == 100


def test_a_function_that_reasons_is_seen_to_look(rooms):
    def thinking(question, photos):
        return f"<think>Is it blue?</think>\n\n{read_wall(question, photos)}"

    found = audit(thinking, read_examples(rooms / "validation.csv"), probe_questions=1)
    assert (found.verdict.headline, found.accuracy.value) == ("It looks.", 100)
