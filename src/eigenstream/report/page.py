"""One self-contained HTML page, made of sections. All text given to it is escaped."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure

from eigenstream.atomic import replacing


@dataclass(frozen=True)
class Plot:
    title: str
    image: Markup
    caption: str = ""
    #: Share a line with the next plot, on a screen that is wide enough.
    half: bool = False
    anchor: str = ""


@dataclass(frozen=True)
class Link:
    """Text that leads to the plot with that anchor."""

    text: str
    anchor: str


@dataclass(frozen=True)
class Folded:
    """Text that opens to show more lines."""

    text: str
    lines: Sequence[str]


Cell = str | Link | Folded


@dataclass(frozen=True)
class Bars:
    """Named values from -1 to 1, as a card."""

    items: Sequence[tuple[str, float]]
    title: str = ""
    subtitle: str = ""


@dataclass(frozen=True)
class Cards:
    title: str
    cards: Sequence[Bars]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    #: Whether the last column is sentences, which wrap while the others do not.
    is_prose: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    blocks: Sequence[Plot | Cards | Table] = ()
    notes: Sequence[str] = ()


def svg(figure: Figure) -> Markup:
    """The figure as an element of the page. Matplotlib escapes its text, which stays text."""
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with mpl.rc_context({"svg.fonttype": "none", "svg.image_inline": True}):
        figure.savefig(text, format="svg", metadata=no_metadata)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])


def write_page(
    path: str | Path,
    title: str,
    sections: Sequence[Section],
    footer: str = "",
    reloads: bool = False,
) -> None:
    """Write the page. It holds no script and loads nothing; a browser reloads a live one."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    page = templates.get_template("page.html").render(
        title=title, sections=sections, footer=footer, reloads=reloads
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
