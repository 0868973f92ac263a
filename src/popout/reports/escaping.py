"""Escaping of user-supplied text for Markdown, CSV and LaTeX."""

import re
import unicodedata

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # \\ would parse these as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
LATEX_CHARACTER_MACRO = (
    r"\DeclareRobustCommand{\popoutchar}[2]{\ifdefined\Umathcode#1\else\ifcsname u8:\detokenize{#1}\endcsname"
    r"{\ifnum\pdfstrcmp{\encodingdefault}{OT1}=0 \fontencoding{T1}\selectfont\fi#1}\else#2\fi\fi}"
)
"""Defines a macro that typesets a non-ASCII character, or a fallback if pdfLaTeX does not support it."""

GREEK_COMMANDS = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)


def normalize_line(text: str) -> str:
    """Return `text` in NFC form, with a space for each line break, control character or lone surrogate."""
    composed = unicodedata.normalize("NFC", text)
    return "".join(" " if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char for char in composed)


def format_code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def escape_markdown(text: str) -> str:
    """Escape as little as possible, because Markdown tables are also printed to a terminal."""
    text = re.sub(r"&(?=#?\w+;)", "&amp;", normalize_line(text)).replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def escape_csv(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = normalize_line(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def escape_latex(text: str) -> str:
    """Escape `text`. If it is not ASCII, the document must define `LATEX_CHARACTER_MACRO` first."""
    escaped = "".join(map(_escape_latex_character, normalize_line(text)))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # prevents ligatures


def _escape_latex_character(character: str) -> str:
    if character.isascii():
        return LATEX_ESCAPES.get(character, character)
    fallback = f"$\\{GREEK_COMMANDS[character]}$" if character in GREEK_COMMANDS else format_code_point(character)
    return f"\\popoutchar{{{character}}}{{{fallback}}}"
