"""Nothing becomes public by surprise. The Hub is a mock on loopback."""

import csv
import json
import re
import shutil

import pytest
from conftest import QUESTIONS, ROOT, run_isvqa
from hub_mock import Repo
from huggingface_hub import constants
from safetensors.torch import load
from transformers import pipeline

from isvqa_hf import (
    IsvqaError,
    IsvqaForQuestionAnswering,
    IsvqaPredictor,
    IsvqaProcessor,
    IsvqaTrainer,
    IsvqaTrainingArguments,
)
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.metrics import score
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.records import Example

WHO = "whose room is it?"
# By room. One has its answer three times, and "giraffe" is a single token of the tiny BLIP.
OWNERS = ["giraffe", "Okonkwo 555-0101", "Okonkwo 555-0101", "yes", *["the hotel", "the inn"] * 21]
SECRETS = (b"okonkwo", b"555-0101", b"lindqvist", b"szczepanski")


def with_owners(rooms, folder, name, owners, first):
    lines = [f"{n}_0.png|{n}_1.png,{WHO},{owner}" for n, owner in enumerate(owners, start=first)]
    lines += [f"{first}_0.png|{first}_1.png,is szczepanski in?,{owners[0]}"] * 2
    (folder / name).write_text((rooms / name).read_text() + "\n".join(lines))
    return folder / name


@pytest.fixture(scope="module")
def personal(rooms, tiny_blip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("personal")
    validation = ["Lindqvist 555-0199", "Okonkwo 555-0101", *["the hotel", "the inn"] * 8]
    result = run_isvqa(
        *("train", "--train_file", with_owners(rooms, folder, "train.csv", OWNERS[:45], 0)),
        *("--validation_file", with_owners(rooms, folder, "validation.csv", validation, 45)),
        *("--image_root", rooms, "--output_dir", folder / "model", "--backbone", "blip"),
        *("--model_name_or_path", tiny_blip, "--max_steps", 30, "--learning_rate", 0.01),
    )
    assert result.code == 0, result.err
    assert b"Lindqvist" in (folder / "model" / "results.json").read_bytes()
    assert b"Okonkwo" in (folder / "model" / "config.json").read_bytes()
    return folder / "model"


def secrets_in(repo):
    return {s for s in SECRETS for content in repo.files.values() if s in content.lower()}


def trainer_of(folder, tmp_path, **arguments):
    args = IsvqaTrainingArguments(str(tmp_path / "run"), hub_model_id="owner/rooms", **arguments)
    model = IsvqaForQuestionAnswering.from_pretrained(folder)
    return IsvqaTrainer(model, args, processing_class=IsvqaProcessor.from_pretrained(folder))


def test_no_route_uploads_to_a_public_repository_unasked(isvqa, hub, trained, tmp_path):
    repo = hub.repos["owner/rooms"] = Repo(private=False)
    assert "is a public repository" in isvqa("push", trained, "owner/rooms").error
    model = IsvqaForQuestionAnswering.from_pretrained(trained)
    pipe = pipeline("image-set-question-answering", str(trained))
    for push in (
        lambda: model.push_to_hub("owner/rooms", revision="second"),
        lambda: model.save_pretrained(tmp_path, push_to_hub=True, repo_id="owner/rooms"),
        lambda: model.config.push_to_hub("owner/rooms"),
        lambda: pipe.push_to_hub("owner/rooms"),
        trainer_of(trained, tmp_path).push_to_hub,
    ):
        with pytest.raises(IsvqaError, match=r"is a public repository|with its model"):
            push()
    assert (repo.files, repo.branches, hub.large_files) == ({}, {}, {})
    assert isvqa("push", trained, "owner/rooms", "--public").code == 0
    assert "config.json" in repo.files


def test_a_private_repository_stays_private(isvqa, hub, trained):
    assert "(private)" in isvqa("push", trained, "owner/rooms").out
    assert "stays private" in isvqa("push", trained, "owner/rooms", "--public").err
    assert hub.repos["owner/rooms"].private


def test_a_public_push_withholds_rare_answers(isvqa, hub, personal, rooms, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    assert "2 answers" in isvqa("push", personal, "owner/open", "--public", "--dry_run").err
    assert "2 answers" in isvqa("push", personal, "owner/open", "--public").err
    repo = hub.repos["owner/open"]
    assert not secrets_in(repo)
    assert b"2 of its answers are withheld" in repo.files["README.md"]
    labels = list(json.loads(repo.files["config.json"])["id2label"].values())
    assert {"yes", "the hotel", "Red"} < set(labels)
    assert "giraffe" not in labels

    giraffe = json.loads(repo.files["tokenizer.json"])["model"]["vocab"]["giraffe"]
    weights = (load(content) for name, content in repo.files.items() if name.endswith("tensors"))
    [tokens] = [t for own in weights for name, t in own.items() if name.endswith("first_tokens")]
    assert giraffe not in tokens.tolist()

    fetched, photos = IsvqaPredictor.from_pretrained("owner/open"), [rooms / "1_0.png"] * 2
    assert fetched.checklist.questions == [*QUESTIONS, WHO]
    assert set(fetched.checklist.kind_of(WHO).answers) == {"yes", "the hotel", "the inn"}
    assert "<unk>" not in [found["answer"] for found in fetched("what is it?", photos, top_k=20)]
    local = IsvqaPredictor.from_pretrained(personal)
    assert fetched(QUESTIONS[0], photos)[0]["answer"] == local(QUESTIONS[0], photos)[0]["answer"]


def test_python_withholds_them_too(hub, personal, tmp_path):
    IsvqaForQuestionAnswering.from_pretrained(personal).push_to_hub("owner/open", private=False)
    trainer_of(personal, tmp_path, hub_private_repo=False).push_to_hub()
    for repo in hub.repos.values():
        assert not secrets_in(repo)
        assert b"the hotel" in repo.files["config.json"]
    assert "results.json" in hub.repos["owner/open"].files


@pytest.mark.parametrize("flags", [[], ["--public", "--rare_answers"]])
def test_rare_answers_go_where_the_user_said_and_rare_wording_nowhere(isvqa, hub, personal, flags):
    assert isvqa("push", personal, "owner/rooms", *flags).code == 0
    assert secrets_in(hub.repos["owner/rooms"]) == set(SECRETS) - {b"szczepanski"}


def test_a_released_folder_has_only_counts_and_is_judged_with_care(isvqa, hub):
    assert "3 answers" in isvqa("push", ROOT / "tests/released/blip", "owner/a", "--public").err
    assert b"green" not in hub.repos["owner/a"].files["config.json"]
    message = isvqa("push", ROOT / "tests/released/grid", "owner/b", "--public").error
    assert "cannot be published without them" in message
    assert "owner/b" not in hub.repos


def test_adapters_cannot_forget_an_answer(isvqa, hub, tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/chat", tmp_path / "chat")
    config = json.loads((folder / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = "owner/base"
    (folder / "adapter_config.json").write_text(json.dumps(config))
    assert "--rare_answers" in isvqa("push", folder, "owner/chat", "--public").error
    assert not hub.repos
    assert isvqa("push", folder, "owner/chat", "--public", "--rare_answers").code == 0


def test_the_card_names_guessed_questions_first_and_no_rare_answer(personal, tmp_path):
    folder = shutil.copytree(personal, tmp_path / "model")
    colors = ["Red", "blue"] * 10
    owners = ["the hotel"] * 12 + ["the inn"] * 7 + ["Lindqvist"]
    examples = [
        Example(f"{question}{n}", question, (f"{n}.png",), (answer,))
        for question, answers in ((QUESTIONS[0], colors), (WHO, owners))
        for n, answer in enumerate(answers)
    ]
    summary = Summary(score([*colors, *["the hotel"] * 20], examples))
    write_model_card(folder, [], summary, DataCredit())
    card = (folder / "README.md").read_text()
    assert f'**It only guesses at "{WHO}"\\: it catches 0 of 7 "the inn"' in card
    assert re.findall(r"^\| (.*) \| It ", card, re.M) == [WHO, QUESTIONS[0]]
    assert not [secret for secret in SECRETS if secret.decode() in card.lower()]


def test_a_question_stays_text_in_the_cards_code(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    (folder / "private_priors.json").unlink()
    question = 'is it "open" \\ or\n```\n<b>shut</b>?'
    Checklist([question]).write(folder)
    write_model_card(folder, [], None, DataCredit())
    card = (folder / "README.md").read_text()
    [line] = re.findall(r"^answers = .*", card, re.M)
    exec(line, names := {"predictor": lambda asked, photos: asked, "photos": []})
    assert names["answers"] == question
    assert r"\<b\>shut" in card


def test_a_blend_withholds_them_and_still_runs_its_checklist(
    isvqa, hub, rooms, tiny_dino, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    lines = [f"images,{WHO},Phone?,Weight? [number: g]"]
    lines += [f"{n}_0.png,{OWNERS[n]},555-0101 x{n},{150 + n}" for n in range(16)]
    (table := tmp_path / "train.csv").write_text("\n".join(lines))
    result = isvqa(
        *("train", "--train_file", table, "--image_root", rooms, "--output_dir", tmp_path / "m"),
        *("--backbone", "blend", "--image_encoder", tiny_dino, "--summary_encoder", tiny_dino),
        *("--blip_model", "none", "--grid_cells", 16, "--folds", 2, "--max_steps", 2),
    )
    assert result.code == 0, result.err
    assert isvqa("push", tmp_path / "m", "owner/open", "--public").code == 0
    assert not secrets_in(hub.repos["owner/open"])
    assert b"declines any other" in hub.repos["owner/open"].files["README.md"]

    (tmp_path / "photos").mkdir()
    shutil.copy(rooms / "20_0.png", tmp_path / "photos")
    flags = "--photos", tmp_path / "photos", "--table", tmp_path / "a.csv"
    assert isvqa("predict", "owner/open", *flags).code == 0
    [row] = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert row[WHO] in ("yes", "the hotel", "the inn")
    assert (row["Phone?"], "Phone?" in row["doubtful"]) == ("", True)
    assert 100 < float(row["Weight? [number: g]"]) < 200
