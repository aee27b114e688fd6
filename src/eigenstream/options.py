"""An option's help, kept in the field that declares it.

A dataclass field such as ``stale: Annotated[str | None, Help("TIME", "...")] = None`` is a keyword
of the library, a flag of the command line and an entry of the reference.
"""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Help:
    """What the command line and the reference say of a field. Its type gives the flag's form.

    A ``bool`` is a switch, and ``bool | None`` also has a ``--no-`` form. A sequence may be
    repeated, a ``Literal`` is a choice, and a type that allows ``str`` is taken as text.
    """

    #: What stands for the value, such as "FILE". Empty for a switch or a choice.
    metavar: str
    #: Other options are named by their keywords, in backticks.
    text: str
    _: KW_ONLY
    least: float | None = None
    #: A one-letter spelling, such as "-k".
    short: str | None = None
    #: Whether one value may list several, separated by commas.
    commas: bool = False
    is_argument: bool = False
    #: Whether only `track` and `monitor` offer it, and not every command that reads a table.
    runs_only: bool = False
