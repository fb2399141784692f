"""Patterns for source code that has no fence or backticks around it.

They are strict, since prose that is mistaken for code would stay untranslated and unchecked.
"""

_NAME = r"[A-Za-z_][\w.]*+"
_ARGUMENTS = r"\((?:[^()\n]++|\((?:[^()\n]++|\([^()\n]*+\))*+\))*+\)"
_TYPES = r"(?:(?:const|let|var|int|long|float|double|char|bool|auto|String|static|final) )"
_STATEMENTS = (
    rf"(?:async )?def \w++{_ARGUMENTS}[^\n]*:[^\n]*",
    rf"class \w++(?:{_ARGUMENTS})?:",
    rf"import {_NAME}(?:, {_NAME})*(?: as \w++)?;?|from [\w.]++ import [\w, *()]++",
    r"#include ?[<\"][^\n]*|#!/[^\n]*|>>> [^\n]*",
    # A loop or a condition, with an indented body.
    r"(?:for \w++(?:, \w++)* in [^\n]+|(?:if|elif|while|with) [^\n]*[=<>(\[][^\n]*|try)"
    r":(?=\n[ \t])",
    rf"[a-z][^\n]*(?:\)|=>|=|class \w++) ?\{{|{_TYPES}++[^\n]*[=(][^\n]*;",
    # A call, or an assignment of a call, a list, a dict or a string.
    rf"(?:{_TYPES}*+{_NAME} [-+*/]?= |return )?[a-z_][\w.]++{_ARGUMENTS}(?:\.\w++{_ARGUMENTS})*;?",
    rf"{_TYPES}*+{_NAME} = (?:\[[^\n]*\]|\{{[^\n]*\}}|\"[^\n\"]*\"|'[^\n']*');?",
    r"(?:SELECT|INSERT INTO|CREATE TABLE|DELETE FROM|UPDATE(?= \w+ SET)) [^\n]*",
    r"(?:\$ )?(?:sudo )?(?:pip3?|npm|apt|apt-get|conda|git|docker) (?:install|clone|run) [^\n]*",
)
_STATEMENT = rf"(?:{'|'.join(_STATEMENTS)})(?: ++(?:#|//)[^\n]*)?[ \t\r]*(?![^\n])"
_CONTINUATION = (
    r"(?:[ ]{2}|[ ]?\t)[^\n]*|[})\]][^\n]*|(?:else|finally|(?:elif|except)\b[^\n]*):"
    r"|(?:FROM|WHERE|GROUP BY|ORDER BY|HAVING|LIMIT|VALUES|(?:\p{Lu}+ )?JOIN) [^\n]*"
)

CODE_BLOCK = (
    rf"(?<![^\n])[ \t]*+{_STATEMENT}(?:\n(?:[ \t\r]*+\n)*+(?:{_CONTINUATION}|{_STATEMENT}))*+"
)
"""A line that can only be code, with the lines of code and the indented lines that follow it."""

CODE_IDENTIFIER = (
    rf"\b(?:[a-z]{{2,}}+(?:_[a-z\d]{{2,}}+)++(?:{_ARGUMENTS})?"
    rf"|[a-z]\w*+\.[a-z]\w++{_ARGUMENTS}|[a-z]\w++\(\))(?!\w)"
)
"""An identifier inside a sentence, such as `total_price`, `math.sqrt(x)` or `main()`."""
