"""Asks W&B for fields of a project, as many in one request as the server takes.

W&B publishes no schema. Each field here is one that wandb's own clients send, with its arguments
as variables. They send one field at a time, which is what a server that refuses more is sent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

from logexport.backends.wandb.connection import Connection, RefusedRequestError
from logexport.errors import DestinationError

_FIELDS_A_REQUEST = (110, 10, 1)  # the first holds a hundred runs and a listing
_TYPES = {
    "name": "String!",
    "filters": "JSONString",
    "after": "String",
    "first": "Int",
    "order": "String",
}
_VIEWER = "viewer { entity username teams { edges { node { name } } } }"


class Field(NamedTuple):
    name: str
    arguments: Mapping[str, object]
    selection: str = ""


class Project:
    def __init__(self, connection: Connection, name: str, entity: str | None) -> None:
        self._connection = connection
        self.name = name
        self.entity = entity  # if it is not given, the first answer says which it is
        self._sizes: Sequence[int] = _FIELDS_A_REQUEST

    def ask(self, fields: Sequence[Field]) -> list[Any]:
        """An answer for each field. All are None if the project does not exist."""
        sizes = self._sizes
        while True:
            try:
                requests = batched(fields, sizes[0], strict=False)
                answers = [answer for some in requests for answer in self._request(some)]
            except RefusedRequestError:
                sizes = [size for size in sizes[1:] if size < len(fields)]
                if not sizes:
                    raise
            else:
                self._sizes = sizes  # only now is it known that the size was the cause
                return answers

    def teams(self) -> list[str]:
        """The teams that the login is in."""
        viewer = self._connection.graphql(f"query Teams {{ {_VIEWER} }}")["viewer"]
        return [edge["node"]["name"] for edge in viewer["teams"]["edges"]] if viewer else []

    def _request(self, fields: Sequence[Field]) -> list[Any]:
        variables: dict[str, object] = {"project": self.name, "entity": self.entity}
        declared = ["$project: String!", "$entity: String"]
        selected = []
        aliases = [f"f{at}" for at in range(len(fields))] if len(fields) > 1 else [""]
        for alias, field in zip(aliases, fields, strict=True):
            variables |= {alias + key: value for key, value in field.arguments.items()}
            declared += [f"${alias}{key}: {_TYPES[key]}" for key in field.arguments]
            selected.append(_text_of(field, alias))
        # `model` is a project too, and takes the login's entity where none is given.
        root, viewer = ("project", "") if self.entity else ("model", _VIEWER)
        query = (
            f"query Project({', '.join(declared)}) {{ {viewer} "
            f"{root}(name: $project, entityName: $entity) {{ {' '.join(selected)} }} }}"
        )
        answer = self._connection.graphql(query, **variables)
        self.entity = self.entity or (answer["viewer"] or {}).get("entity")
        if not self.entity:
            raise DestinationError(
                "W&B has no default entity for this login; give --entity, "
                "or run 'wandb login --relogin'"
            )
        project = answer[root] or {}
        return [project.get(alias or fields[0].name) for alias in aliases]


def _text_of(field: Field, alias: str) -> str:
    arguments = ", ".join(f"{key}: ${alias}{key}" for key in field.arguments)
    text = f"{field.name}({arguments})"
    if alias:
        text = f"{alias}: {text}"
    if field.selection:
        text = f"{text} {{ {field.selection} }}"
    return text
