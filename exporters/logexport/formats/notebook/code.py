"""Follows the names in a notebook's code, to see what each cell trained. Nothing is run.

Cells are read from the top. The turns in which they ran show where a value may be stale.
"""

from __future__ import annotations

import ast
import math
import re
from collections import ChainMap, Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from logexport import limits
from logexport.formats.notebook.cells import Cell
from logexport.formats.notebook.values import (
    ALL_DATA,
    UNKNOWN,
    Evaluator,
    Parameter,
    Value,
    made_from,
)
from logexport.formats.python_text import parse_code

# For a cell whose trainer is not seen, as when it runs a script. No variable has such a name.
_LAST_CALL, _LAST_MODEL = "<arguments>", "<model>"
_LATER_CELLS_COMPARED = 20
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Trained(NamedTuple):
    """By one cell."""

    trainers: list[Value]  # in their order
    otherwise: Value  # what was last set up

    def of(self, number: int, count: int) -> Value:
        """For one of the trainings that the cell's output shows."""
        if len(self.trainers) == count:
            return self.trainers[number]
        return made_from(self.trainers) if self.trainers else self.otherwise


class _Binding(NamedTuple):
    value: Value
    turn: float


def trained_by(cells: list[Cell]) -> list[Trained]:
    if sum(len(cell.source) for cell in cells) > limits.NOTEBOOK_CODE_CHARACTERS:
        return [Trained([], Value())] * len(cells)
    code = [_statements(cell.source) for cell in cells]
    names = [_names_set_by(*pair) for pair in zip(cells, code, strict=True)]
    counts = Counter(name for cell in code for part in cell or () for name in _changed_by(part))
    program = _Program(cells, names, {name for name, count in counts.items() if count > 1})
    return [program.read(*parts) for parts in zip(cells, code, names, strict=True)]


def _statements(source: str) -> list[ast.stmt] | None:
    """None if the cell cannot be parsed. IPython's own lines are not Python."""
    tree = parse_code(re.sub(r"(?m)^([ \t]*+)[!%].*$", r"\1pass", source), "exec")
    return tree.body if isinstance(tree, ast.Module) else None


def _names_set_by(cell: Cell, statements: list[ast.stmt] | None) -> set[str]:
    if statements is None:
        names = set(re.findall(r"(?m)^(\w++) *+=", cell.source))
    else:
        names = {name for statement in statements for name in _changed_by(statement)}
    if re.search(r"TrainingArguments *+\(", cell.source):
        names.add(_LAST_CALL)
    return names


def _changed_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement sets, or whose objects it may change."""
    pending = [node]
    while pending:
        match inner := pending.pop():
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                yield name
            case ast.alias(name=name, asname=other):
                yield other or name
            case (
                ast.Name(ctx=ast.Store())
                | ast.Attribute(ctx=ast.Store())
                | ast.Subscript(ctx=ast.Store())
            ):
                yield _base_name(inner)
            case ast.Call(func=ast.Attribute(attr="update" | "append" | "extend" | "pop")):
                yield _base_name(inner.func)
            case _:
                pending += ast.iter_child_nodes(inner)


def _base_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return getattr(node, "id", "")


class _Program:
    def __init__(self, cells: list[Cell], names: list[set[str]], variables: set[str]) -> None:
        self._variables = variables  # the names that are set more than once
        self._shared: set[str] = set()  # those that a function can set whenever it is called
        self._scopes: ChainMap[str, _Binding] = ChainMap()
        self._globals = self._scopes.maps[0]
        self._turn = 0.0
        self._evaluator = Evaluator(self._value_of, 0)
        self._later: dict[str, deque[float]] = defaultdict(
            deque
        )  # turns of the cells below that set it
        for cell, own in zip(cells, names, strict=True):
            for name in own:
                self._later[name].append(cell.turn or 0)

    def read(self, cell: Cell, statements: list[ast.stmt] | None, names: set[str]) -> Trained:
        self._turn = cell.turn or 0
        self._evaluator = evaluator = Evaluator(self._value_of, self._turn)
        for name in names:
            self._later[name].popleft()
        try:
            self._run(statements or [], is_certain=True)
        except RecursionError:
            self._scopes, statements = ChainMap(self._globals), None
        for name in names if statements is None else ():
            self._set_global(name, Value())
        if evaluator.calls:  # of several in one cell, it is unknown which was used
            self._set_global(_LAST_CALL, made_from(Value(call=call) for call in evaluator.calls))
        if evaluator.datasets:
            earlier = self._globals.get(ALL_DATA, _Binding(Value(), 0)).value
            self._set_global(ALL_DATA, made_from([earlier, *evaluator.datasets]))
        last = Value(
            call=self._value_of(_LAST_CALL).call,
            models=self._value_of(_LAST_MODEL).models,
            datasets=self._value_of(ALL_DATA).datasets,
        )
        return Trained(evaluator.trained, last)

    def _value_of(self, name: str) -> Value:
        if name not in self._scopes:
            return Value()
        value, its_turn = self._scopes[name]
        turn = self._turn or math.inf
        later = list(islice(self._later.get(name, ()), _LATER_CELLS_COMPARED))
        if self._turn and any(its_turn < other < turn for other in later):
            return Value()  # a cell further down has set it since
        # A function reads a global when it is called, which can be further down.
        is_read_later = len(self._scopes.maps) > 1 and name not in self._scopes.maps[0]
        if its_turn > turn or name in self._shared or (is_read_later and name in self._variables):
            value = value._replace(literal=UNKNOWN)
        return value.as_of(turn)

    def _run(self, statements: list[ast.stmt], is_certain: bool) -> Value:
        """Gives what all that the statements hold is made from."""
        return made_from([self._run_one(statement, is_certain) for statement in statements])

    def _run_one(self, statement: ast.stmt, is_certain: bool) -> Value:
        match statement:
            case ast.Assign(value=node, targets=targets):
                return self._assign(targets, self._evaluator.value(node), is_certain)
            case ast.AnnAssign(value=ast.expr() as node, target=target):
                return self._assign([target], self._evaluator.value(node), is_certain)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._set(statement.name, self._defined(statement), is_certain)
                return self._value_of(statement.name)
            case ast.Global(names=names):
                self._shared.update(names)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                return self._run(statement.body, is_certain)
        return self._run_any(statement)

    def _run_any(self, statement: ast.AST) -> Value:
        """Its parts can run any number of times, so no literal that it sets is sure around it."""
        changed = set(_changed_by(statement))
        parts = list(ast.iter_child_nodes(statement))
        held = made_from([self._evaluator.value(p) for p in parts if isinstance(p, ast.expr)])
        for name in changed:
            self._set(name, held, is_certain=False)
        for part in parts:
            if isinstance(part, ast.stmt):
                held = made_from([held, self._run_one(part, is_certain=False)])
            elif not isinstance(part, ast.expr):
                held = made_from([held, self._run_any(part)])
        for name in changed:
            self._set(name, Value(), is_certain=False)
        return held

    def _defined(self, definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Value:
        """A function stands for what it makes, and a class for its constants too."""
        trained = len(self._evaluator.trained)
        own: dict[str, _Binding] = {}
        if isinstance(definition, _FUNCTIONS):
            parameters = (node for node in ast.walk(definition.args) if isinstance(node, ast.arg))
            own = {parameter.arg: _Binding(Value(), self._turn) for parameter in parameters}
            is_method = len(self._scopes.maps) > 1
            in_order = [] if is_method else [*definition.args.posonlyargs, *definition.args.args]
            for position, parameter in enumerate(in_order):
                own[parameter.arg] = _Binding(Value(Parameter(position, parameter.arg)), self._turn)
        self._scopes = self._scopes.new_child(own)
        held = self._run(definition.body, is_certain=True)
        self._scopes = self._scopes.parents
        del self._evaluator.trained[trained:]
        if isinstance(definition, _FUNCTIONS):
            return held._replace(is_function=True)
        literals = {name: binding.value.literal for name, binding in own.items()}
        constants = {k: v for k, v in literals.items() if not isinstance(v, dict)}
        return held._replace(literal=constants)

    def _assign(self, targets: list[ast.expr], value: Value, is_certain: bool) -> Value:
        for target in targets:
            if isinstance(target, ast.Name):
                self._set(target.id, value, is_certain)
                if target.id in ("model", "base_model") and value.models:
                    self._set_global(_LAST_MODEL, value)
            elif isinstance(target, ast.Tuple | ast.List):
                self._assign(target.elts, value._replace(literal=UNKNOWN), is_certain)
            else:
                self._change(_base_name(target), getattr(target, "attr", ""), value)
        return value

    def _change(self, name: str, attribute: str, part: Value) -> None:
        """Of an object, as in `sets["train"] = ...` or `args.learning_rate = ...`."""
        whole = self._value_of(name)
        changed = made_from([whole, part._replace(call=None, is_trainer=False)])
        if whole.call and attribute:  # a trainer that was given these arguments sees the change too
            whole.call.given[attribute] = UNKNOWN
        self._set(name, changed, is_certain=True)

    def _set(self, name: str, value: Value, is_certain: bool) -> None:
        if not is_certain:
            either = made_from([self._value_of(name), value])
            value = either._replace(literal=value.literal)
        self._scopes[name] = _Binding(value, self._turn)

    def _set_global(self, name: str, value: Value) -> None:
        self._globals[name] = _Binding(value, self._turn)
