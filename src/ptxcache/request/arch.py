"""GPU targets. Inside ptxcache a target is always spelled `sm_90`, `sm_90a` or `sm_100f`."""

from __future__ import annotations

import re
from collections.abc import Iterable

Arch = str | int | float | tuple[int, int]

# The oldest target that CUDA 13 compiles for; its PTX links for every newer GPU.
FALLBACK_ARCH = "sm_75"
# The GPUs of Jetson and DRIVE boards. NVIDIA promises no binary compatibility between them and any other.
_TEGRA = (32, 53, 62, 72, 87, 88, 101, 110)


def parse_arch(arch: object, what: str = "arch") -> str:
    """`sm_90` from `"sm_90"`, `"compute_90"`, `90`, `"9.0"` or `(9, 0)`."""
    if isinstance(arch, (tuple, list)) and len(arch) == 2 and all(type(part) is int for part in arch):
        text = f"{arch[0]}.{arch[1]}"
    elif isinstance(arch, (str, int, float)) and not isinstance(arch, bool):
        text = str(arch).strip().lower()
    else:
        raise TypeError(f"{what} must be like 'sm_90', 90 or (9, 0), not {arch!r}")
    for prefix in ("sm_", "compute_", "lto_", "sm"):
        if text.startswith(prefix):
            text = text[len(prefix) :]
            break
    letter = text[-1:] if text[-1:] in ("a", "f") else ""
    digits = text.removesuffix(letter)
    if digits[-2:-1] == ".":
        digits = digits[:-2] + digits[-1]
    if not (digits.isascii() and digits.isdigit() and len(digits) in (2, 3) and digits[0] != "0"):
        raise ValueError(f"{what} must name one GPU target, like sm_90, sm_90a or 8.6, not {arch!r}")
    return f"sm_{digits}{letter}"


def number(arch: str) -> int:
    return int(arch[3:].rstrip("af"))


def suffix(arch: str) -> str:
    return arch[-1] if arch[-1] in "af" else ""


def virtual(arch: str) -> str:
    return "compute" + arch[2:]


def with_targets(options: Iterable[str], arch: str) -> list[str]:
    """A caller's options, with the target filled into one like `-arch=compute_{}`, which may be two words."""
    pattern = r"(--?(arch|gpu-architecture)[= ])?(sm|compute|lto)_\{\}"
    return [word.removesuffix("{}") + arch[3:] if re.fullmatch(pattern, word) else word for word in options]


def runs_on(image: str, device: str) -> bool:
    """Whether a cubin for `image` runs on a GPU whose own target is `device`."""
    built, own = number(image), number(device)
    if built == own:
        return True
    if suffix(image) == "a" or built in _TEGRA or own in _TEGRA:
        return False
    return built // 10 == own // 10 and built < own


def compatible_targets(device: str) -> list[str]:
    """The other targets whose cubins run on a GPU, the most closely matched first."""
    own = number(device)
    targets = [f"sm_{own}a"] if own >= 90 else []
    for built in range(own, own // 10 * 10 - 1, -1):
        if built >= 100:
            targets.append(f"sm_{built}f")
        targets.append(f"sm_{built}")
    return [target for target in targets if target != device and runs_on(target, device)]
