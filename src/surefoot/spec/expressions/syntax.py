"""Parse an expression, and refuse everything that is outside the subset.

The tree that comes out has no attribute access. `normal.sample` becomes one name, and `a.lower()`
becomes a call of the function `.lower`. An expression can therefore reach no Python object. It has
no loops either, so the time that it takes is bounded by its length.
"""

import ast
import re
import warnings

from surefoot.errors import BadInput
from surefoot.spec.expressions.operations import CONDITION, FUNCTIONS, OPERATORS
from surefoot.spec.limits import MAX_EXPRESSION_CHARACTERS, MAX_EXPRESSION_DEPTH
from surefoot.spec.text import quoted, suggestion

_PLAIN_NODES = (ast.BinOp, ast.Compare, ast.List, ast.Load, ast.And, ast.Or, *OPERATORS)
_ADVICE = {"&&": "and", "||": "or", "!": "not", "=": "=="}
_ADVICE |= dict.fromkeys("\u201c\u201d\u2018\u2019", "a straight quote")


def parse(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARACTERS:
        raise BadInput(
            f"the expression has {len(text):,} characters; the limit is "
            f"{MAX_EXPRESSION_CHARACTERS:,}."
        )
    if not text.strip():
        raise BadInput("the expression is empty.")
    # The brackets let an expression span several lines.
    source = f"({text.strip()}\n)"
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadInput(f"{quoted(text, 200)} is not a valid expression.{_advice(text)}") from None
    rewritten: ast.expr = _Rewriter(source).visit(tree)
    return rewritten


def _advice(text: str) -> str:
    for operator in ("==", "!=", "<=", ">="):
        text = text.replace(operator, "")
    if size := re.search(r"\b([0-9.]+)([KMGsmh])\b", text):
        return f" Write {size[1]}*{size[2]} in place of {size[0]}."
    wrong = next((each for each in _ADVICE if each in text), None)
    return f" Write {_ADVICE[wrong]} in place of {wrong}." if wrong else ""


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, source: str) -> None:
        self._source = source
        self._depth = 0

    def visit(self, node: ast.AST) -> ast.expr:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            raise BadInput(f"the expression is nested more than {MAX_EXPRESSION_DEPTH} deep.")
        visited: ast.expr = super().visit(node)
        self._depth -= 1
        return visited

    def generic_visit(self, node: ast.AST) -> ast.AST:
        operators = [*getattr(node, "ops", ()), *([node.op] if hasattr(node, "op") else ())]
        if not all(isinstance(each, _PLAIN_NODES) for each in (node, *operators)):
            raise self._refusal(node)
        return super().generic_visit(node)

    def _refusal(self, node: ast.AST, advice: str = "") -> BadInput:
        written = ast.get_source_segment(self._source, node) or ""
        return BadInput(f"{quoted(written, 100)} is not allowed in an expression.{advice}")

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str | int | float):
            raise self._refusal(node, ' A blank value is "".' if node.value is None else "")
        return node

    def visit_Set(self, node: ast.Set) -> ast.expr:
        raise self._refusal(node, " Write a name without braces, and a list in [ ].")

    def visit_Tuple(self, node: ast.Tuple) -> ast.expr:
        # `a, b` without brackets would be a list, which is always true.
        if node.col_offset == 0 and node.lineno == 1:
            raise BadInput("the expression has a comma outside brackets. Join tests with and.")
        return ast.List(list(map(self.visit, node.elts)))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self._longer_name(node, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        index = node.slice
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            return self._longer_name(node, index.value)  # This spells a name such as `my-step`.
        return _call("[]", self.visit(node.value), self.visit(index))

    def _longer_name(self, node: ast.Attribute | ast.Subscript, end: str) -> ast.Name:
        if not isinstance(start := self.visit(node.value), ast.Name):
            raise self._refusal(node)
        return ast.Name(f"{start.id}.{end}")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, arguments = node.func, node.args
        if node.keywords or not isinstance(function, ast.Name | ast.Attribute):
            raise self._refusal(node)
        if isinstance(function, ast.Attribute):
            name, arguments = f".{function.attr}", [function.value, *arguments]
        else:
            name = function.id
        if name not in FUNCTIONS:
            alike = [
                each for each in FUNCTIONS if each[-1].isalpha() and ("." in each) == ("." in name)
            ]
            raise BadInput(f"there is no function {quoted(name)}. {suggestion(name, alike)}")
        return _call(name, *map(self.visit, arguments))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *tested, last = map(self.visit, node.values)
        return ast.BoolOp(node.op, [*(_call(CONDITION, each) for each in tested), last])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if type(node.op) not in OPERATORS:
            raise self._refusal(node)
        return ast.UnaryOp(node.op, self.visit(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test = _call(CONDITION, self.visit(node.test))
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))
