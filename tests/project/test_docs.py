"""The code in the README, the docs and the examples runs as written, and their paths exist."""

import doctest
import io
import re
import shutil
import subprocess
import sys
import textwrap
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from support import run_python

ROOT = Path(__file__).resolve().parents[2]
RELEASES = ["e01bfe5", "58ef06e"]
FENCE = re.compile(r"^( *)```(python|pycon) *\n(.*?)^\1``` *$", re.MULTILINE | re.DOTALL)


def code_blocks(page):
    """The language, the number of lines above it, and the source of each block."""
    text = page.read_text(encoding="utf-8")
    return [
        (match[2], text.count("\n", 0, match.start(3)), textwrap.dedent(match[3]))
        for match in FENCE.finditer(text)
    ]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_blocks(page)
]


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty working directory and no windows; afterwards, the thread count as it was."""
    import orthofit

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    threads = orthofit.get_num_threads()
    yield
    orthofit.set_num_threads(threads)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.usefixtures("sandbox")
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    namespace = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    for language, line, source in code_blocks(page):
        if language == "python":
            # Blank lines in front make a traceback point at the page's own line.
            exec(compile("\n" * line + source, str(page), "exec"), namespace)
            continue
        test = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), line)
        test.globs = namespace
        report = []
        outcome = runner.run(test, out=report.append, clear_globs=False)
        assert outcome.failed == 0, "".join(report)


@pytest.mark.usefixtures("sandbox")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("commit", RELEASES)
def test_the_pages_of_earlier_releases_still_run(commit, tmp_path):
    """What they print may have changed, as the changelog says, but no more than before may fail."""
    command = ["git", "-C", ROOT, "archive", "--format=zip", commit, "README.md", "docs"]
    if (
        not shutil.which("git")
        or (found := subprocess.run(command, capture_output=True)).returncode
    ):
        pytest.skip("needs the history of the repository")
    zipfile.ZipFile(io.BytesIO(found.stdout)).extractall(tmp_path / commit)
    pages = sorted((tmp_path / commit).rglob("*.md"))
    assert pages
    for page in pages:
        namespace = {"__name__": "__main__"}
        for language, _, source in code_blocks(page):
            if language == "python":
                exec(compile(source, page.name, "exec"), namespace)
            for example in doctest.DocTestParser().get_examples(source):
                with pytest.raises(Exception) if example.exc_msg else nullcontext():
                    exec(compile(example.source, page.name, "exec"), namespace)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path):
    code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    printed = run_python(code, env={"MPLBACKEND": "Agg"}, cwd=tmp_path, timeout=300)
    assert printed or any(tmp_path.iterdir()), "the example neither printed nor wrote anything"


def test_every_public_name_is_in_the_reference():
    import orthofit
    from orthofit import sklearn

    listed = re.findall(r"^::: orthofit\.(\S+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert {*orthofit.__all__, *(f"sklearn.{name}" for name in sklearn.__all__)} <= set(listed)


# A path in backticks ends in a slash, or in the suffix of a source file.
PATH = re.compile(r"`((?:[\w.-]+/)+|(?:[\w.-]+/)*[\w*-]+\.(?:rs|pyi?|md|toml|yml))`")
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")
BUILD_OUTPUTS = {"dist/"}


def test_the_paths_that_pages_and_comments_name_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    sources = [*ROOT.glob("src/**/*.rs")]
    for folder in ("python", "tests", "benches", "examples"):
        sources += ROOT.glob(f"{folder}/**/*.py")
    checked, missing = set(), []
    for file in pages + sources:
        text = file.read_text(encoding="utf-8")
        starts = [ROOT, ROOT / "src", ROOT / "python" / "orthofit", file.parent]
        for path in set(PATH.findall(text)) - BUILD_OUTPUTS:
            checked.add(path)
            if not any(any(start.glob(path)) for start in starts):
                missing.append((file.name, path))
        if file in pages:
            links = LINK.findall(text)
            missing += [(file.name, link) for link in links if not (file.parent / link).exists()]
    assert {"solve/plan.rs", "tests/samples/"} <= checked
    assert missing == []
