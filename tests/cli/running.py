import json
from functools import cache
from typing import NamedTuple

import pytest

from eigenstream.cli import build_app, main

#: To build the commands takes as long as a small run does.
built_app = cache(build_app)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        """The objects printed, one a line, by a run that must have succeeded."""
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("eigenstream.cli.build_app", built_app)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def pipe(run, monkeypatch, tmp_path):
    """Like `run`, with the given text on standard input."""

    def pipe(text, *arguments):
        (tmp_path / "piped").write_text(text)
        with open(tmp_path / "piped") as file:
            monkeypatch.setattr("sys.stdin", file)
            return run(*arguments)

    return pipe
