"""Network intrusion detection that holds up under evasion and flags novel attacks."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that
# importing the package costs nothing and pulls in neither torch nor numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
