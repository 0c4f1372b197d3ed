"""Sphinx settings. Build with ``sphinx-build -W docs build/docs``."""

import sklearn_advnids

project = "sklearn_advnids"
release = sklearn_advnids.__version__
copyright = "2027, the sklearn_advnids developers"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_title = f"{project} {release}"
templates_path = ["_templates"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autosummary_ignore_module_all = False
numpydoc_show_class_members = False
