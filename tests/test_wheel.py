import shutil
import subprocess
import sys
import zipfile

from conftest import ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    unwanted = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "isvqa_hf", tmp_path / "isvqa_hf", ignore=unwanted)
    files = {p.relative_to(tmp_path).as_posix() for p in package.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, capture_output=True, check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    assert files <= set(zipfile.ZipFile(wheel).namelist())
    assert {"isvqa_hf/recipes/sets.yaml", "isvqa_hf/hub/card.md"} <= files
