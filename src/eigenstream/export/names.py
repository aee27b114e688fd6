"""Users' text on its way into C."""

import re

LONGEST_NAME = 32

# A library's header would hide these, or CMake would take them for something else.
_TAKEN = frozenset(
    """
    arduino assert complex ctype endian errno features fenv float inttypes iso646 limits locale
    malloc math memory newlib reent setjmp signal stdalign stdarg stdatomic stdbool stddef stdint
    stdio stdlib stdnoreturn string strings tgmath threads time uchar unistd wchar wctype
    all arm_mve c clean debug edit_cache gcc general help install m optimized package rebuild_cache
    test
    """.split()  # noqa: SIM905
)


def check_name(name: str) -> None:
    """Refuse a name that cannot prefix C names and name files."""
    is_plain = isinstance(name, str) and re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name)
    if not is_plain or len(name) > LONGEST_NAME:
        raise ValueError(
            f"The name {name!r} cannot prefix C names. Start with a letter, and use up to "
            f"{LONGEST_NAME} letters, digits and single inner underscores, as in pump_2."
        )
    if name.lower() in _TAKEN:
        raise ValueError(
            f"The name {name!r} belongs to a standard header, library or build target. Choose "
            f"another, such as {name}_tracker."
        )


def comment_text(text: str) -> str:
    """ASCII that cannot end a comment, splice, hide or reorder lines, or form a trigraph."""
    visible = "".join(c if " " <= c <= "~" and c != "\\" else f"<U+{ord(c):04X}>" for c in text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", visible)
