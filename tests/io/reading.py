import ast
import re
from types import SimpleNamespace

import numpy as np
import pytest

from eigenstream.io import InputError, ReadOptions, open_source


def read(path, content=None, **options):
    """Everything that a source gives, after writing ``content`` to it."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with open_source(path, ReadOptions(**options)) as source:
        blocks = list(source)
    return SimpleNamespace(
        values=np.vstack([block.values for block in blocks]),
        times=source.time_name and [t for block in blocks for t in block.times.to_pylist()],
        keys=options.get("by") and [key for block in blocks for key in block.keys.to_pylist()],
        columns=source.columns,
        source=source,
        **source.account.as_dict(),
    )


def as_advised(path, content=None, choice=0, **options):
    """The file must be refused. Read it with one of the options that the refusal gives to paste."""
    with pytest.raises(InputError) as refusal:
        read(path, content, **options)
    name, value = re.findall(r"`(\w+)=([^`]+)`", str(refusal.value))[choice]
    value = ast.literal_eval(value)
    return read(path, **options | {name: [value] if name == "exclude" else value})
