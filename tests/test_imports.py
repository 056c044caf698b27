"""Imports go one way, in the Python package and in the core."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["kernel", "design", "factor", "solve", "model", "bindings"]


def python_imports():
    """For each module, the modules of the package that it imports, even inside a function."""
    paths = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path
        for path in (ROOT / "python").rglob("*.py")
    }
    for name, path in paths.items():
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        named = {f"{node.module}.{alias.name}" for node in froms for alias in node.names}
        yield name, (named | {node.module for node in froms}) & paths.keys()


def test_python_modules_and_their_packages_have_no_cycle():
    modules, packages = dict(python_imports()), {}
    assert "orthofit._model.fit" in modules["orthofit._model.regression"]
    for name, imported in modules.items():
        own = name.split(".")[1]
        packages.setdefault(own, set()).update({each.split(".")[1] for each in imported} - {own})
    for graph in (modules, packages):
        TopologicalSorter(graph).prepare()


def test_each_layer_of_the_core_uses_only_those_below():
    for level, layer in enumerate(LAYERS):
        paths = list((ROOT / "src" / layer).rglob("*.rs"))
        code = re.sub(r"//.*", "", "".join(path.read_text(encoding="utf-8") for path in paths))
        assert paths
        assert not set(re.findall(r"crate::(\w+)", code)) & set(LAYERS[level + 1 :]), layer
