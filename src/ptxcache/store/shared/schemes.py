"""Which kind of tier a location is."""

from __future__ import annotations

import importlib
import os
from urllib.parse import unquote

from .tier import Tier, Unreachable

# A URL's scheme, and the module and class of its tier. The module is imported only when the scheme is used.
SCHEMES = {
    "http": "http.HttpTier",
    "https": "http.HttpTier",
    "s3": "cloud.CloudTier",
    "gs": "cloud.CloudTier",
    "az": "cloud.CloudTier",
    "abfs": "cloud.CloudTier",
    "abfss": "cloud.CloudTier",
}


def make_tier(location: str) -> Tier:
    """The tier for a path or a URL. Raises Unreachable for an unknown URL scheme."""
    scheme, is_url, rest = location.partition("://")
    if not is_url or scheme == "file":
        location = unquote(rest) if is_url else location
        row = "bundle_file.BundleTier" if os.path.isfile(location) else "directory.DirectoryTier"
    elif scheme.lower() in SCHEMES:
        row = SCHEMES[scheme.lower()]
    else:
        raise Unreachable(f"{scheme}:// is not one of {', '.join(SCHEMES)}")
    module, name = row.split(".")
    tier: Tier = getattr(importlib.import_module(f"{__package__}.{module}"), name)(location)
    return tier
