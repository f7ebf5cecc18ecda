"""The examples in the manual and in docstrings run."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [path for path in sorted(ROOT.glob("c2jax/**/*.py")) if ">>>" in path.read_text("utf-8")]


def run_examples(tests):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not sum(runner.run(test).failed for test in tests)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\(([\w./-]+\.(?:md|py))[#)]", text):
        assert (page.parent / link).exists()
    unfenced = re.sub(r"^```.*$", "", text, flags=re.MULTILINE)
    run_examples([doctest.DocTestParser().get_doctest(unfenced, {"__name__": "manual"}, page.name, str(page), 0)])


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_docstrings(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    run_examples(doctest.DocTestFinder().find(importlib.import_module(name)))
