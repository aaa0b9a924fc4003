"""The batch job, with each command as a function.

`__init__.pyi` lists them. Each loads on first use, so that `llknn --help` is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
