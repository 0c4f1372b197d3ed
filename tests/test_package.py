"""What holds for the package as a whole."""

import inspect
import subprocess
import sys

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
