import ast
import re
import subprocess
import sys

import pytest
from conftest import ROOT

import isvqa_hf

PACKAGE = ROOT / "isvqa_hf"
SOURCES = {str(path.relative_to(PACKAGE)): path for path in sorted(PACKAGE.rglob("*.py"))}
# A room imports only rooms before it.
ROOMS = """errors limits text replies choices kinds records utils metrics data checklist vision hub
modeling processing inference auditing training chat api studies serving
auto __init__ cli __main__""".split()


def imported_rooms(source):
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "A relative import would hide its room."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for package, *parts in (name.split(".") for name in names):
            if package == "isvqa_hf":
                yield parts[0] if parts and parts[0] in ROOMS else "__init__"


def test_every_form_of_import_is_seen():
    source = "import isvqa_hf.cli.ask, isvqa_hf\ndef f():\n from isvqa_hf import data, Example"
    assert list(imported_rooms(source)) == ["cli", "__init__", "data", "__init__"]


@pytest.mark.parametrize("name", SOURCES)
def test_data_flows_one_way(name):
    room = name.partition("/")[0].removesuffix(".py")
    assert set(imported_rooms(SOURCES[name].read_text())) <= set(ROOMS[: ROOMS.index(room) + 1])


def test_few_modules_lie_loose():
    assert len([path for path in PACKAGE.glob("*.py") if not path.stem.startswith("__")]) <= 8


@pytest.mark.parametrize(
    ("words", "home"),
    [("smolvlm|idefics|\\bvlm\\b", "smolvlm/"), ("visual_?bert", "visualbert.py")],
)
def test_only_its_own_files_name_a_family(words, home):
    def code_of(path):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""  # A docstring may give examples.
        return ast.unparse(tree)

    naming = [name for name, path in SOURCES.items() if re.search(words, code_of(path), re.I)]
    assert naming
    # These name the chat models that are known to be exact, and the default one.
    homes = f"modeling/backbones/{home}", "chat/model.py", "chat/trainer.py"
    assert [name for name in naming if not name.startswith(homes)] == []


def test_scoring_reporting_and_checking_never_load_torch(tmp_path):
    (tmp_path / "d.csv").write_text("image,question,answer\na,q,x")
    (tmp_path / "p.csv").write_text("question_id,answer\n0,x")
    script = """
import sys
from isvqa_hf import lp_score, vqa_accuracy
from isvqa_hf.cli import main
assert main("score --predictions p.csv --data d.csv --train_file d.csv".split()) == 0
assert main("report --predictions p.csv --data d.csv --output r.html".split()) == 0
assert main("check d.csv --no_photos".split()) == 0
assert main("train --help".split()) == 0
assert not {"torch", "transformers", "datasets"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "100.00  accuracy" in done.stdout


def test_every_public_name_resolves():
    assert [getattr(isvqa_hf, name).__name__ for name in isvqa_hf.__all__] == isvqa_hf.__all__
