"""Formulas in time as nested tuples: parsed, formatted, and compiled for the fitting kernel.

An expression is "t", a number, a parameter's name, or a tuple of an operation and its operands.
"""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np

from skysweep.core.errors import SkysweepError
from skysweep_kernels.models import shapes

Expression = Any

MAX_CHARACTERS = 500
_CODES = {
    "+": shapes.ADD,
    "-": shapes.SUBTRACT,
    "*": shapes.MULTIPLY,
    "/": shapes.DIVIDE,
    "**": shapes.POWER,
    "exp": shapes.EXP,
    "log": shapes.LOG,
    "sin": shapes.SIN,
    "square": shapes.SQUARE,
}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 3, "square": 3}
_SYNTAX = "Write it with t, parameters' names, numbers, + - * / **, and exp, log, sqrt, sin and cos."


@dataclass(frozen=True)
class Formula:
    """amplitude * shape + baseline. The two linear parameters are solved for exactly, so they are separate fields."""

    shape: Expression
    amplitude: str = "A"
    baseline: str = ""

    @classmethod
    def from_text(cls, text: str) -> "Formula":
        """Parse `text` without executing it. A formula with no multiplicative parameter gets one, "amplitude"."""
        if len(text) > MAX_CHARACTERS:
            raise SkysweepError(f"The formula is longer than the limit of {MAX_CHARACTERS} characters.")
        try:
            expression = _convert_node(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, OverflowError):
            raise SkysweepError(f"The model {text!r} is not bazin, linexp or a formula. {_SYNTAX}") from None
        names = _list_names(expression)
        if "t" not in names:
            raise SkysweepError(f"The model {text!r} is not bazin, linexp or a formula in t. {_SYNTAX}")
        single_use = {name for name in names if names.count(name) == 1} - {"t"}
        shape, baseline = _extract_parameter(expression, "+", single_use)
        shape, amplitude = _extract_parameter(shape, "*", single_use)
        formula = cls(shape, amplitude or "amplitude", baseline)
        if len(formula.parameters) > shapes.MAX_PARAMETERS:
            raise SkysweepError(
                f"A formula may have {shapes.MAX_PARAMETERS} parameters besides amplitude and baseline."
            )
        return formula

    @property
    def parameters(self) -> list[str]:
        """The names of the non-linear parameters, in order of appearance."""
        return [name for name in dict.fromkeys(_list_names(self.shape)) if name != "t"]

    @property
    def program(self) -> np.ndarray:
        return np.array(_compile_postfix(self.shape, self.parameters), float)

    def __str__(self) -> str:
        reciprocal = isinstance(self.shape, tuple) and self.shape[:2] == ("/", 1.0)
        scaled = ("/", self.amplitude, self.shape[2]) if reciprocal else ("*", self.amplitude, self.shape)
        return _format_expression(("+", scaled, self.baseline) if self.baseline else scaled)


def _convert_node(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.Name(id=name) if name.isascii() and name[0].isalpha():
            return np.pi if name == "pi" else name
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return ("*", _convert_node(operand), -1.0)
        case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2)):
            return ("square", _convert_node(left))
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return (_OPERATORS[type(operator)], _convert_node(left), _convert_node(right))
        case ast.Call(func=ast.Name(id="exp" | "log" | "sin" as name), args=[argument], keywords=[]):
            return (name, _convert_node(argument))
        case ast.Call(func=ast.Name(id="sqrt"), args=[argument], keywords=[]):
            return ("**", _convert_node(argument), 0.5)
        case ast.Call(func=ast.Name(id="cos"), args=[argument], keywords=[]):
            return ("sin", ("+", _convert_node(argument), np.pi / 2))
    raise ValueError(node)


def _list_names(expression: Expression) -> list[str]:
    if isinstance(expression, tuple):
        return [name for operand in expression[1:] for name in _list_names(operand)]
    return [expression] if isinstance(expression, str) else []


def _extract_parameter(expression: Expression, operation: str, single_use: set[str]) -> tuple[Expression, str]:
    """Remove a `single_use` parameter from the outermost sum or product. Return the rest and its name."""
    if not isinstance(expression, tuple) or expression[0] not in (operation, {"+": "-", "*": "/"}[operation]):
        return expression, ""
    kind, left, right = expression
    if left in single_use:
        return (right if kind == operation else ("/", 1.0, right) if kind == "/" else ("*", right, -1.0)), left
    if right in single_use and kind == operation:
        return left, right
    rest, name = _extract_parameter(left, operation, single_use)
    return (kind, rest, right), name


def _compile_postfix(expression: Expression, parameters: list[str]) -> list[tuple[int, float]]:
    if isinstance(expression, float):
        return [(shapes.CONSTANT, expression)]
    if isinstance(expression, str):
        return [(shapes.TIME, 0)] if expression == "t" else [(shapes.PARAMETER, parameters.index(expression))]
    operation, *operands = expression
    if operation in "+*" and "t" not in _list_names(operands[0]):
        # A parameter that follows its operand gets an initial value of the right scale.
        operands.reverse()
    return [*(step for operand in operands for step in _compile_postfix(operand, parameters)), (_CODES[operation], 0)]


def _format_expression(expression: Expression, outer_precedence: float = 0) -> str:
    if not isinstance(expression, tuple):
        return expression if isinstance(expression, str) else f"{expression:.17g}"
    operation, first, *rest = expression
    if operation not in _PRECEDENCE:
        return f"{operation}({_format_expression(first)})"
    precedence = _PRECEDENCE[operation]
    right = _format_expression(rest[0], precedence + 0.5 * (operation not in "+*")) if rest else "2"
    text = (
        f"{_format_expression(first, precedence + (precedence == 3))} {'**' if precedence == 3 else operation} {right}"
    )
    return f"({text})" if precedence < outer_precedence else text
