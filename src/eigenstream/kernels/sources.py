"""The source that kernels were loaded from, which names their compiled code in the cache."""

import hashlib
import sys
from functools import cache
from pathlib import Path


@cache
def source_digest(module: str) -> bytes:
    """A hash of a module's file, as it was at the first call.

    Call it while the module is imported. The file may be upgraded under a running process, and
    that process must not then cache its old code under the new source's name.
    """
    return hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes()).digest()
