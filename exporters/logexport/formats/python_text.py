"""Values as Python prints them. Nothing is run."""

from __future__ import annotations

import ast
import math
import warnings
from contextlib import suppress
from typing import Any

import jiter

from logexport import limits

_LONGEST = 1024 * 1024  # a syntax tree takes a hundred times the memory of its text
_CONSTANTS = {"nan": math.nan, "inf": math.inf}
# What numpy and torch print around a number or a list.
_WRAPPERS = frozenset({"array", "tensor", "float16", "float32", "float64", "int32", "int64"})


def parse_python(text: str) -> Any:
    """The value, or None if the text is none. What is no literal inside it becomes text."""
    if '"' not in text:  # most of it is then JSON with other quotes, which is far quicker to read
        with suppress(ValueError):
            return jiter.from_json(text.replace("'", '"').encode(), cache_mode="keys")
    tree = parse_code(text.strip(), "eval")
    with suppress(RecursionError):
        return _value(tree.body) if isinstance(tree, ast.Expression) else None
    return None


def parse_code(text: str, mode: str) -> ast.AST | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text, mode=mode) if len(text) <= _LONGEST else None
    return None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return limits.printable_number(value)
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub()) if isinstance(number := _value(node.operand), int | float):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(k)): _value(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner, *_]):
            return _value(inner) if name in _WRAPPERS else f"<{name}>"
    return "<code>"
