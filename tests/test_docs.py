import re
import shutil

import pytest
from conftest import ROOT

SNIPPETS = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    if not re.search('"(drivelm|nlvr)', code)  # test_real_data.py runs these on their data.
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_python_in_the_docs_runs_and_gives_the_figures_it_shows(
    name, trained, rooms, tmp_path, monkeypatch
):
    shutil.copytree(rooms, tmp_path, dirs_exist_ok=True)
    shutil.copytree(trained, tmp_path / "runs" / "rooms")
    for copy, original in {
        "left.jpg": "0_0.png",
        "right.jpg": "0_1.png",
        "test.csv": "validation.csv",
    }.items():
        shutil.copy(rooms / original, tmp_path / copy)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(SNIPPETS[name], names)
    for expression, figure in re.findall(r"^(.+)  # ([\d.]+)$", SNIPPETS[name], re.M):
        assert eval(expression, names) == pytest.approx(float(figure), abs=0.01)
