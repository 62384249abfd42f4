"""Fast checks of the declared dependencies and Python version."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.packaging.steps import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = [
    line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")
]


def get_package_names(requirements):
    """Return the normalized distribution names in `requirements`."""
    return {
        re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")
        for requirement in requirements
    }


def iter_imported_modules(directory):
    """Yield the top-level name of each absolute import under `directory`."""
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module.partition(".")[0]


def test_each_pin_is_unique_and_exact():
    assert [pin for pin in PINS if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", pin)] == []
    assert len(get_package_names(PINS)) == len(PINS)


def test_every_requirement_is_pinned():
    for requirements in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        assert get_package_names(requirements) - get_package_names(PINS) <= {PROJECT["name"]}


def test_every_import_is_declared_dependency_or_extra():
    modules = {*iter_imported_modules("service"), *iter_imported_modules("migrations")}
    third_party = modules - sys.stdlib_module_names - {"service", "migrations"}
    extras = [
        requirement
        for extra in ("dask", "s3")
        for requirement in PROJECT["optional-dependencies"][extra]
    ]
    providers = packages_distributions()
    declared = get_package_names(PROJECT["dependencies"] + extras)
    assert "flask" in third_party
    assert {
        module for module in third_party if not get_package_names(providers[module]) & declared
    } == set()


def test_make_rejects_old_python(checkout, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 13, 0)")
    old_python = f"PYTHONPATH='{tmp_path}' '{sys.executable}'"
    command = ["make", "run", f"PYTHON={old_python}"]
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    assert "needs Python 3.14" in result.stderr
    assert not (checkout / ".venv").exists()


def test_package_and_image_use_python_version_of_checkout():
    version = (ROOT / ".python-version").read_text().strip()
    images = re.findall(r"(?m)^FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text())
    assert PROJECT["requires-python"] == f">={version}"
    assert set(images) == {version}
