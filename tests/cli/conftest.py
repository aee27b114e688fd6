from tests.cli.running import pipe, run  # noqa: F401
