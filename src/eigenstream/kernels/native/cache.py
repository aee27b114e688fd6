"""Machine code on disk, behind a checksum. Numba's own cache would run damaged code."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, compiler, serialize

from eigenstream.atomic import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


class CheckedCache(caching.NullCache):
    """One compiled function in one file, whose name says all that the code depends on."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if the file is absent or damaged.

        Numba's own cache first imports its whole library, and SciPy, which kernels never call.
        """
        with suppress(OSError):
            content = self.path.read_bytes()
            digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if digest == hashlib.sha256(code).digest():
                return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Keep a compiled function, if the folder can be written."""
        code = serialize.dumps(result._reduce())
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as file:
                file.write(hashlib.sha256(code).digest() + code)
