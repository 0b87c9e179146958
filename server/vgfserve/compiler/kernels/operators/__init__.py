"""What each operator computes. Every file here is imported, and registers its operators in `meanings`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
