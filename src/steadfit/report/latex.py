"""Tables as LaTeX, in which any name stays text, and a document that shows them with the charts."""

import re

from steadfit.report.contents import Row
from steadfit.terminal import visible

ESCAPES = {sign: f"\\{sign}" for sign in "&%$#_{}"}
ESCAPES |= {sign: f"{{{sign}}}" for sign in "[]*"}  # which would be options of the line break before them
ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "'": r"\textquotesingle{}"}
ESCAPES |= {'"': r"\textquotedbl{}", "±": r"$\pm$", "–": r"\textendash{}"}
LETTER = r"\steadfitletter"
# XeTeX and LuaTeX take any letter. pdfTeX stops at one that it has no definition for, and gets its code point instead.
DEFINE_LETTER = (
    rf"\providecommand{{{LETTER}}}[2]"
    r"{\ifdefined\Umathcode#1\else\ifcsname u8:\detokenize{#1}\endcsname#1\else{[}U+#2{]}\fi\fi}%"
)
DOCUMENT = r"""% Shows every table and chart of this folder. Compile it here, as with: pdflatex all.tex
\documentclass{article}
\ifdefined\Umathcode\else\usepackage[T1]{fontenc}\fi
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\raggedright
% Shrinks what is wider than the page.
\newsavebox{\shown}
\newcommand{\fitted}[2]{\sbox{\shown}{#2}\begin{tabular}[t]{@{}l@{}}\texttt{\small#1}\\[3pt]%
\ifdim\wd\shown>\linewidth\resizebox{\linewidth}{!}{\usebox{\shown}}\else\usebox{\shown}\fi\\[12pt]\end{tabular}\quad}
\begin{document}
"""


def escape(text: str) -> str:
    escaped = "".join(map(_escape_sign, visible(" ".join(text.split()))))
    escaped = re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # two of these would join into another sign
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped)


def _escape_sign(sign: str) -> str:
    return ESCAPES.get(sign, sign if sign.isascii() else f"{LETTER}{{{sign}}}{{{ord(sign):04X}}}")


def table(rows: list[Row], text_columns: int) -> str:
    """Returns a `tabular` for the package booktabs. The columns after the first `text_columns` align right."""
    head, *body = (" & ".join(map(escape, cells)) + r" \\" for cells in (rows[0], *(row.values() for row in rows)))
    columns = "l" * text_columns + "r" * (len(rows[0]) - text_columns)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}%",
    ]
    text = "\n".join(lines) + "\n"
    return f"{DEFINE_LETTER}\n{text}" if LETTER in text else text


def document(files: list[str]) -> str:
    """`files` are paths such as `runs/first/loss.pdf`, which hold no sign that is special to LaTeX but `_`."""
    lines, folder = [], ""
    for file in files:
        place, _, name = file.rpartition("/")
        if place != folder:
            lines.append(rf"\section*{{{escape(place)}}}")
            folder = place
        content = rf"\input{{{file}}}" if name.endswith(".tex") else rf"\includegraphics[scale=0.6]{{{file}}}"
        lines.append(rf"\fitted{{{escape(name)}}}{{{content}}}")
    return DOCUMENT + "\n".join(lines) + "\n\\end{document}\n"
