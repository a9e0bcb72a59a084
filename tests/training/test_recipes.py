"""Every shipped recipe runs for a few steps, at a tiny size, on files in its data's layout."""

import json
import shutil

import pytest
import transformers as hf
import yaml
from conftest import ROOT

RECIPES = {
    str(path.relative_to(ROOT / "recipes")): path
    for path in sorted(ROOT.glob("recipes/**/*.yaml"))
    if path.parent.name != "accelerate"
}
ASKED = {"how many walls are there?": "one two", "what color is the wall?": "red green"}
SIZES = {"vocab_size": 16, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture(scope="module")
def data(rooms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    questions, annotations, rows = [], [], []
    for photo in range(4):
        shutil.copy(rooms / f"{photo}_0.png", folder / f"COCO_train2014_{photo:012}.jpg")
        for question, answers in ASKED.items():
            ids, answer = {"question_id": len(rows), "image_id": photo}, answers.split()[photo % 2]
            questions.append(ids | {"question": question})
            annotations.append(ids | {"answers": [{"answer": answer}] * 10})
            names = [f"COCO_train2014_{photo:012}"] * 2
            rows.append(
                ids | {"question_str": question, "image_names": names, "answers": [answer] * 3}
            )
    for name, records in {"questions": questions, "annotations": annotations, "data": rows}.items():
        (folder / f"{name}.json").write_text(json.dumps({name: records}))
    return folder


@pytest.fixture(scope="module")
def stand_ins(tiny_bert, tmp_path_factory):
    lxmert = hf.LxmertForPreTraining(hf.LxmertConfig(**SIZES, l_layers=1, r_layers=1, x_layers=1))
    visualbert = hf.VisualBertForPreTraining(hf.VisualBertConfig(**SIZES, num_hidden_layers=1))
    folders = {}
    for name, model in {
        "unc-nlp/lxmert-base-uncased": lxmert,
        "uclanlp/visualbert-vqa-coco-pre": visualbert,
    }.items():
        folders[name] = tmp_path_factory.mktemp("weights")
        model.save_pretrained(folders[name])
        hf.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(folders[name])
    return folders


@pytest.fixture
def run_recipe(
    isvqa,
    data,
    stand_ins,
    tiny_bert,
    tiny_dino,
    tiny_detr,
    tiny_vlm,
    tiny_blip,
    tmp_path,
    monkeypatch,
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("isvqa_hf.vision.extractors.grid.DEFAULT_ENCODER", str(tiny_dino))
    monkeypatch.setattr("isvqa_hf.vision.extractors.detector.DEFAULT_DETECTOR", str(tiny_detr))

    monkeypatch.setattr(
        "isvqa_hf.modeling.backbones.smolvlm.VlmBackbone.default_weights", str(tiny_vlm)
    )
    monkeypatch.setattr(
        "isvqa_hf.modeling.backbones.blip.BlipBackbone.default_weights", str(tiny_blip)
    )

    def run(name, output):
        text = RECIPES[name].read_text()
        recipe = yaml.safe_load(text)
        assert f"recipes/{name}" in text.partition("\n")[0]
        files = ["questions.json", "annotations.json"] if "guo" in name else ["data.json"]
        flags = ["--train_file", *(data / file for file in files), "--output_dir", output]
        small = {"hidden_size": 32, "count_hidden_size": 8, "language_layers": 1, "cross_layers": 1}
        flags += [f"--{key}={value}" for key, value in small.items() if key in recipe]
        if recipe.get("text_encoder") != "none":
            flags += ["--text_encoder", tiny_bert]
        if weights := stand_ins.get(recipe.get("model_name_or_path")):
            flags += ["--model_name_or_path", weights]
        if "detector" in recipe:
            flags += ["--detector", tiny_detr]
        command = "pretrain" if "recipes/pretrain.py" in text else "train"
        result = isvqa(command, RECIPES[name], *flags, "--max_steps", 2, "--eval_steps", 2)
        assert result.code == 0, result.err
        assert "has no effect" not in result.err
        from_lxmert = "lxmert-base" in recipe.get("model_name_or_path", "")
        assert ("pre-trained on the questions of COCO" in result.err) == from_lxmert
        return recipe, json.loads((tmp_path / output / "config.json").read_text())

    return run


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_trains_the_model_it_names(name, run_recipe):
    if name.endswith("generated_2.yaml"):
        run_recipe(name.replace("_2", "_1"), "runs/generated")
    recipe, config = run_recipe(name, "model")
    for key in ("backbone", "losses", "count_aware", "score_fusion", "scrubbing_form"):
        assert key not in recipe or config[key] == recipe[key]
    assert config["backbone"].split("_")[0] in name.replace("sets", "blip")


def test_the_docs_list_every_published_recipe():
    page = (ROOT / "docs" / "recipes.md").read_text()
    assert all(f"`{path.stem}`" in page for name, path in RECIPES.items() if "/" in name)
