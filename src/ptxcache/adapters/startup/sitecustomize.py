"""`ptxcache run` puts this folder on PYTHONPATH, so every Python that the command starts runs this, however old."""

import os
import sys

if sys.version_info >= (3, 11):  # noqa: UP036
    import ptxcache_startup  # type: ignore[import-not-found]  # noqa: F401

# Run the sitecustomize that this one hides, if there is one.
here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
this_module = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", this_module)
