"""Keeps a user's text from being read as commands or markup, in each kind of output."""

import re

# Control characters, line separators, lone surrogates and the marks that reorder text.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore between two letters or digits marks nothing up, so group_dro stays readable.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the \\ that ends a table's row, [ and * would be its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def terminal(text: str) -> str:
    r"""One line, with control characters spelt out.

    >>> print(terminal("\x1b[2J\n"))
    \x1b[2J\n
    """
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    r"""Text for a cell or a paragraph.

    >>> print(markdown("group_dro | <b>"))
    group_dro \| \<b\>
    """
    return _MARKDOWN.sub(r"\\\g<0>", terminal(text))


def latex(text: str) -> str:
    r"""Text for a cell or a paragraph.

    >>> print(latex("50% & $1"))
    50\% \& \$1
    """
    return terminal(text).translate(_LATEX)


def spreadsheet(text: str) -> str:
    """A CSV cell that a spreadsheet won't run as a formula. Quoting is left to the CSV writer.

    >>> spreadsheet("=1+1"), spreadsheet("-0.5")
    ("'=1+1", '-0.5')
    """
    text = terminal(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def terminal_lines(text: str) -> str:
    """`terminal` of each line."""
    return "\n".join(map(terminal, text.split("\n")))
