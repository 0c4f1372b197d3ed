"""What holds for the package as a whole."""

import ast
import inspect
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import sklearn_advnids

SUBPACKAGES = [name for name in sklearn_advnids.__all__ if name.islower()]


def public_objects():
    for name in SUBPACKAGES:
        subpackage = getattr(sklearn_advnids, name)
        yield from (getattr(subpackage, public) for public in subpackage.__all__)


def public_callables():
    for public in public_objects():
        yield public
        for name, method in inspect.getmembers(public, inspect.isroutine):
            is_ours = (getattr(method, "__module__", "") or "").startswith(
                "sklearn_adv"
            )
            if is_ours and not name.startswith("_"):
                yield method


def test_heavy_libraries_load_on_first_use():
    program = """
import sys, sklearn_advnids
assert "sklearn" not in sys.modules
for name in sklearn_advnids.__all__:
    getattr(sklearn_advnids, name)
loaded = {"torch", "numba", "matplotlib", "lightgbm"} & set(sys.modules)
assert not loaded, loaded
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("public", list(public_objects()), ids=lambda o: o.__name__)
def test_has_an_example(public):
    assert NumpyDocString(inspect.getdoc(public))["Examples"]


@pytest.mark.parametrize(
    "public", list(dict.fromkeys(public_callables())), ids=lambda o: o.__qualname__
)
def test_docstring_lists_the_parameters(public):
    documented = [
        name.strip("* ")
        for parameter in NumpyDocString(inspect.getdoc(public))["Parameters"]
        for name in parameter.name.split(",")
    ]
    actual = [name for name in inspect.signature(public).parameters if name != "self"]
    assert sorted(documented) == sorted(actual)


def imports_by_module():
    """Return the modules of ours that each one imports, in functions too."""
    root = Path(sklearn_advnids.__file__).parent
    paths = {}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names} & set(paths)
            elif isinstance(node, ast.ImportFrom) and node.module in paths:
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[module] |= {n if n in paths else node.module for n in names}
    return imports


def imports_by_subpackage():
    imports = defaultdict(set)
    for module, imported in imports_by_module().items():
        [own], others = (
            {".".join(name.split(".")[:2]) for name in names}
            for names in ([module], imported)
        )
        imports[own] |= others - {own}
    return imports


@pytest.mark.parametrize("imports", [imports_by_module, imports_by_subpackage])
def test_imports_have_no_cycle(imports):
    graph = imports()
    assert any(graph.values())
    TopologicalSorter(graph).prepare()  # its CycleError lists the modules


def test_nothing_imports_datasets():
    imported = set().union(*imports_by_subpackage().values())
    assert "sklearn_advnids._table" in imported
    assert "sklearn_advnids.datasets" not in imported
