"""Everything ptxcache raises, apart from TypeError and ValueError for wrong arguments."""

from __future__ import annotations

from .base.miss import Miss


class Error(Exception):
    """Base of every ptxcache error."""


class _BuildError(Error):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class CompileError(_BuildError):
    """The compiler rejected a source. `log` holds the compiler's full output."""


class LinkError(_BuildError):
    """The inputs cannot be linked. `log` holds the linker's full output."""


class KernelNotFoundError(Error):
    """A module has no kernel or variable of that name, or several."""


class CacheMissError(Error):
    """The cache is frozen and holds nothing for a request."""

    miss: Miss | None = None


class VerificationError(Error):
    """Under PTXCACHE_VERIFY=1, building a cached result again gave other code."""


class ToolchainError(Error):
    """No installed compiler or linker can do the job."""


class TargetTooNewError(ToolchainError):
    """The target is newer than any that the toolkit supports. `newest` is the toolkit's newest target."""

    newest = ""


class DeviceError(Error):
    """There is no usable GPU, driver or PyCUDA, or the image is for another GPU."""
