"""What an expression in a notebook stands for, as far as its text shows. Nothing is run."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

UNKNOWN = object()
ALL_DATA = "<data>"  # stands for every dataset so far. No variable has such a name.

_ARGUMENT_CLASSES = (
    r"\w*TrainingArguments|(?:SFT|DPO|GRPO|KTO|ORPO|CPO|Reward|RLOO|PPO|GKD|BCO|OnlineDPO)Config"
)
_TRAINERS_PARAMETERS = ("model", "args", "data_collator", "train_dataset")
_NO_MODEL = r"Peft.*|.*(?:Tokenizer|Processor|Extractor|Config)\w*"
_OWN_DATA = r"from_(?:pandas|dict|list|csv|json|generator)|load_from_disk|read_(?:csv|json|parquet)"
_FILE_FORMATS = ("csv", "json", "text", "parquet", "arrow", "imagefolder", "audiofolder", "pandas")
# These decide the steps of a table's rows. Their defaults hold only if no code sets them.
_DECISIVE = frozenset(
    {"logging_steps", "logging_strategy", "max_steps", "num_train_epochs"}
    | {"gradient_accumulation_steps", "eval_on_start"}
)
_LONGEST_TEXT, _MOST_ITEMS = 300, 200  # so that no name multiplies what a cell holds


class Call(NamedTuple):
    """Of `TrainingArguments` or its like."""

    given: dict[str, Any]  # the literal of each keyword, which can be unknown
    turn: float

    @property
    def keywords(self) -> dict[str, Any]:
        """Those whose values are known."""
        return {key: literal for key, literal in self.given.items() if _is_known(literal) and key}

    @property
    def has_defaults(self) -> bool:
        """Whether any other argument that decides steps has its default."""
        return (self.given.keys() - self.keywords.keys()).isdisjoint({"", *_DECISIVE})


class Parameter(NamedTuple):
    """Stands in a function for what its caller gives."""

    position: int
    name: str


class Loaded(NamedTuple):
    """A model or a dataset. Its name is empty if that is unknown."""

    name: str | Parameter
    turn: float


class Value(NamedTuple):
    """A literal, or else what something was made from."""

    literal: Any = UNKNOWN
    models: frozenset[Loaded] = frozenset()
    datasets: frozenset[Loaded] = frozenset()
    call: Call | None = None
    is_trainer: bool = False
    is_function: bool = False  # of the notebook's own

    def as_of(self, turn: float) -> Value:
        """Without what a cell states that ran again afterwards, and may have been edited."""

        def known(loaded: frozenset[Loaded]) -> frozenset[Loaded]:
            return frozenset(one if one.turn <= turn else Loaded("", 0) for one in loaded)

        call = self.call if self.call and self.call.turn <= turn else None
        return self._replace(models=known(self.models), datasets=known(self.datasets), call=call)

    @property
    def subject(self) -> dict[str, str]:
        """The model and the dataset, where there is only one of each."""
        named = {}
        for key, loaded in (("model", self.models), ("dataset", self.datasets)):
            names = [one.name for one in loaded]
            if len(names) == 1 and isinstance(names[0], str) and names[0]:
                named[key] = names[0]
        return named


def made_from(values: Iterable[Value]) -> Value:
    parts = list(values)
    calls = {id(part.call): part.call for part in parts if part.call}
    return Value(
        models=_few(one for part in parts for one in part.models),
        datasets=_few(one for part in parts for one in part.datasets),
        call=calls.popitem()[1] if len(calls) == 1 else None,
        is_trainer=any(part.is_trainer for part in parts),
    )


def _few(loaded: Iterable[Loaded]) -> frozenset[Loaded]:
    """Two names tell no more than an unknown one."""
    latest = {one.name: one for one in sorted(loaded, key=lambda one: one.turn)}
    return frozenset(latest.values() if len(latest) < 2 else [Loaded("", 0)])


class Evaluator:
    """For one cell. It keeps the calls that it meets, and the trainers that are told to train."""

    def __init__(self, value_of: Callable[[str], Value], turn: float) -> None:
        self._value_of, self._turn = value_of, turn
        self.calls: list[Call] = []
        self.datasets: list[Value] = []
        self.trained: list[Value] = []

    def value(self, node: ast.AST) -> Value:
        match node:
            case ast.Constant(value=value):
                return Value(value if _is_plain(value) else UNKNOWN)
            case ast.Name(id=name):
                return self._value_of(name)
            case ast.Call():
                return self._called(node)
        parts = [self.value(child) for child in _expressions_in(node)]
        return made_from(parts)._replace(literal=_literal(node, [part.literal for part in parts]))

    def _called(self, node: ast.Call) -> Value:
        function, name = self.value(node.func), _last_name(node.func)
        by_position = [self.value(argument) for argument in node.args]
        by_keyword = self._keywords(node)
        if function.is_function:
            function = self._given(function, by_position, by_keyword)
        everything = made_from([function, *by_position, *by_keyword.values()])
        if re.fullmatch(_ARGUMENT_CLASSES, name):
            return self._arguments(by_keyword)
        if name.endswith("Trainer"):
            return self._trainer(
                dict(zip(_TRAINERS_PARAMETERS, by_position, strict=False)) | by_keyword
            )
        if name == "train" and function.is_trainer:
            call = function.call and function.call._replace(given=dict(function.call.given))
            self.trained.append(function._replace(call=call))
        if name == "dict" and not by_position and "" not in by_keyword:
            return everything._replace(literal={k: _item(v.literal) for k, v in by_keyword.items()})
        given = next(iter(by_position), None) or _first_of(by_keyword)
        if name == "from_pretrained" and isinstance(node.func, ast.Attribute):
            is_model = not re.fullmatch(_NO_MODEL, _last_name(node.func.value))
            return Value(models=self._loaded(given.literal)) if is_model else everything
        is_converted = name.startswith("from_") and everything.datasets
        if name == "load_dataset" or (re.fullmatch(_OWN_DATA, name) and not is_converted):
            is_named = name == "load_dataset" and given.literal not in _FILE_FORMATS
            self.datasets.append(Value(datasets=self._loaded(given.literal if is_named else "")))
            return self.datasets[-1]
        return everything

    def _given(
        self, function: Value, by_position: list[Value], by_keyword: dict[str, Value]
    ) -> Value:
        """With what the function loads by a parameter named as this call names it."""

        def named(loaded: frozenset[Loaded]) -> frozenset[Loaded]:
            match list(loaded):
                case [Loaded(name=Parameter(position=position, name=name))]:
                    given = by_position[position:] or [by_keyword.get(name, Value())]
                    return self._loaded(given[0].literal)
            return loaded

        return function._replace(models=named(function.models), datasets=named(function.datasets))

    def _keywords(self, node: ast.Call) -> dict[str, Value]:
        """What `**` gives is under the empty key, unless it is a literal."""
        keywords: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is None and isinstance(value.literal, dict):
                keywords |= {key: Value(item) for key, item in value.literal.items()}
            else:
                keywords[keyword.arg or ""] = value
        return keywords

    def _arguments(self, keywords: dict[str, Value]) -> Value:
        self.calls.append(Call({key: value.literal for key, value in keywords.items()}, self._turn))
        return Value(call=self.calls[-1])

    def _trainer(self, keywords: dict[str, Value]) -> Value:
        model = keywords.get("model") or keywords.get("model_init") or Value()
        is_name = isinstance(model.literal, str)  # TRL loads it itself
        return Value(
            models=self._loaded(model.literal) if is_name else model.models,
            datasets=(keywords.get("train_dataset") or self._value_of(ALL_DATA)).datasets,
            call=keywords.get("args", Value()).call,
            is_trainer="" not in keywords,
        )

    def _loaded(self, name: object) -> frozenset[Loaded]:
        return frozenset({Loaded(name if isinstance(name, str | Parameter) else "", self._turn)})


def _first_of(keywords: dict[str, Value]) -> Value:
    names = ("pretrained_model_name_or_path", "model_name", "path", *keywords)
    return next((keywords[name] for name in names if name in keywords), Value())


def _expressions_in(node: ast.AST) -> list[ast.AST]:
    kinds = (ast.expr, ast.comprehension)
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, kinds)]


def _literal(node: ast.AST, parts: list[Any]) -> Any:
    """Of a node whose parts have these literals. A class of constants counts as a dict."""
    match node, parts:
        case ast.UnaryOp(op=ast.USub()), [int() | float() as number]:
            return -number
        case ast.List() | ast.Tuple(), _ if len(parts) <= _MOST_ITEMS:
            return list(map(_item, parts))
        case ast.Dict(keys=keys), _ if len(keys) <= _MOST_ITEMS and None not in keys:
            pairs = zip(parts, parts[len(keys) :], strict=False)
            if all(isinstance(key, str) for key in parts[: len(keys)]):
                return {key: _item(value) for key, value in pairs}
        case ast.Attribute(attr=key), [dict() as holder]:
            return holder.get(key, UNKNOWN)
        case ast.Subscript(), [dict() as holder, str() as key]:
            return holder.get(key, UNKNOWN)
    return UNKNOWN


def _item(literal: Any) -> Any:
    """A container holds plain values, and small containers of those."""
    items = literal.values() if isinstance(literal, dict) else literal
    if not isinstance(literal, dict | list):
        return literal
    is_small = len(literal) <= 20 and not any(isinstance(item, dict | list) for item in items)
    return literal if is_small else UNKNOWN


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return value is None or isinstance(value, float) or (isinstance(value, int) and value < 2**63)


def _is_known(literal: Any) -> bool:
    if isinstance(literal, dict | list):
        return all(map(_is_known, literal.values() if isinstance(literal, dict) else literal))
    return literal is not UNKNOWN and not isinstance(literal, Parameter)


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")
