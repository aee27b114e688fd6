import shutil

import pytest


def needs(program, package):
    """Skip a test, naming the Debian package, where a system program is absent."""
    return pytest.mark.skipif(
        shutil.which(program) is None, reason=f"{program} is absent: install {package}"
    )
