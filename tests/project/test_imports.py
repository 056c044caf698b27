"""Imports go one way, in the Python package and in the core, and a name means one thing."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ["kernel", "design", "factor", "rank", "solve", "model", "bindings"]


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
        package = name.split(".")[1]
        packages.setdefault(package, set()).update(
            {each.split(".")[1] for each in imported} - {package}
        )
    for graph in (modules, packages):
        TopologicalSorter(graph).prepare()


def python_types_and_constants(tree):
    """The classes of a module, and the capitalised names that it assigns at its top level."""
    yield from (node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    for statement in tree.body:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            for node in ast.walk(statement):
                is_assigned = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                if is_assigned and re.match(r"_?[A-Z]", node.id):
                    yield node.id


def test_no_two_python_types_or_constants_share_a_name():
    # A leading underscore does not make a name different to someone who searches for it.
    places = defaultdict(set)
    for path in (ROOT / "python").rglob("*.py"):
        for name in python_types_and_constants(ast.parse(path.read_text(encoding="utf-8"))):
            places[name.lstrip("_")].add(path.relative_to(ROOT / "python" / "orthofit").as_posix())
    assert places["Spec"] == {"_model/spec.py"}
    assert places["CONFLICTS"] == {"_model/conflicts.py"}
    assert {name: at for name, at in places.items() if len(at) > 1} == {}


def test_each_layer_of_the_core_uses_only_those_below():
    for level, layer in enumerate(LAYERS):
        paths = list((ROOT / "src" / layer).rglob("*.rs"))
        code = re.sub(r"//.*", "", "".join(path.read_text(encoding="utf-8") for path in paths))
        assert paths
        assert not set(re.findall(r"crate::(\w+)", code)) & set(LAYERS[level + 1 :]), layer


def rust_modules():
    """The code of each module of the core, by its path, without comments or unit tests."""
    modules = {}
    for path in (ROOT / "src").rglob("*.rs"):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        if parts[-1] != "tests":
            code = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
            name = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            modules[name] = code.partition("#[cfg(test)]\nmod tests {")[0]
    return modules


def expanded(tree):
    """The paths that a use declaration lists, such as ``a::{b, c::{d, e}}``."""
    if not (braces := re.search(r"([\w:]*)\{([^{}]*)\}", tree)):
        return [tuple(path.split()[0].split("::")) for path in tree.split(",") if path.strip()]
    members = ",".join(braces[1] + name.strip() for name in braces[2].split(",") if name.strip())
    return expanded(tree.replace(braces[0], members))


def used_paths(module, code, modules):
    """Each path in a module's use declarations, from the root, and whether it is re-exported."""
    for visibility, tree in re.findall(r"^(pub\S* (?:\S+\) )?)?use ([^;]*);", code, re.MULTILINE):
        for path in expanded(tree):
            if path[0] == "crate":
                start, path = (), path[1:]
            elif path[0] == "super":
                start, path = module[:-1], path[1:]
            elif (*module, path[0]) in modules:
                start = module
            else:
                continue
            yield tuple(name for name in start + path if name != "self"), bool(visibility)


def test_the_files_of_the_core_have_no_cycle():
    modules = rust_modules()
    uses = {name: list(used_paths(name, code, modules)) for name, code in modules.items()}
    origins = {
        (*name, path[-1]): path for name in uses for path, is_public in uses[name] if is_public
    }

    def defining_module(path):
        while path not in modules:
            path = origins.get(path, path[:-1])
        return path

    graph = {
        name: {defining_module(path) for path, is_public in uses[name] if not is_public} - {name}
        for name in modules
    }
    assert ("factor", "triangle") in graph["solve", "direct"]
    TopologicalSorter(graph).prepare()


def test_no_two_types_or_constants_of_the_core_share_a_name():
    # A class of the bindings has the name of the type that it wraps. A trait's members are exempt.
    of_traits = {"Output", "Err", "Error", "ZERO", "ONE", "COMPLEX", "PARTS", "FUSED", "IS_F32"}
    of_traits |= {"EPSILON", "LANES"}
    places = defaultdict(list)
    for module, code in rust_modules().items():
        code = re.sub(r"#\[pyclass.*\npub struct", "", code)
        pattern = r"^\s*(?:pub\S* (?:\S+\) )?)?(?:struct|enum|trait|type|const) ([A-Z]\w*)"
        for name in re.findall(pattern, code, re.MULTILINE):
            places[name].append("::".join(module))
    assert places["Triangle"] == ["factor::triangle"]
    assert {name: at for name, at in places.items() if len(at) > 1 and name not in of_traits} == {}
