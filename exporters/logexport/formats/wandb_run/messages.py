"""The few of wandb's messages that a run is read from, declared here so that no wandb is needed.

Their numbers have not changed since 2020. A test holds them equal to wandb's own.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_TYPES = {"string": _Field.TYPE_STRING, "bytes": _Field.TYPE_BYTES, "int64": _Field.TYPE_INT64}
# Each field's name, number and type. A star makes it a list.
_MESSAGES = {
    "Item": [("key", 1, "string"), ("nested_key", 2, "string*"), ("value_json", 16, "string")],
    "Items": [("item", 1, "Item*")],
    # Where a message stands several times in place of one, protobuf joins their lists. So this
    # gives all keys and all values of a row at once, with no object for each.
    "Columns": [("key", 1, "string*"), ("nested_key", 2, "string*"), ("value_json", 16, "string*")],
    "Row": [("items", 1, "Columns")],
    "Time": [("seconds", 1, "int64")],
    "Run": [
        *(("run_id", 1, "string"), ("config", 4, "Items"), ("run_group", 6, "string")),
        *(("display_name", 8, "string"), ("tags", 10, "string*"), ("start_time", 17, "Time")),
    ],
    "Record": [
        *(("history", 2, "bytes"), ("summary", 3, "bytes")),
        *(("config", 5, "bytes"), ("run", 17, "bytes")),
    ],
}


def _declared() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="wandb_run.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if (kind := kind.removesuffix("*")) in _TYPES:
                field.type = _TYPES[kind]
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _MESSAGES}


_CLASSES = _declared()
Record, Run, Row, Items = (_CLASSES[name] for name in ("Record", "Run", "Row", "Items"))
