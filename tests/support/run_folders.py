"""Made-up runs, laid out as the Trainer's callbacks leave them in `wandb/` and `mlruns/`."""

import json
from collections import defaultdict

from wandb.proto.wandb_internal_pb2 import Record

from logexport.model import prefixed
from logexport.wandb_framing import frame

ARGUMENTS = {
    "per_device_train_batch_size": 8,
    "logging_steps": 2,
    "save_steps": 6,
    "max_steps": 9999,
}


def wandb_row(record, date):
    row = Record()
    values = {prefixed(key): value for key, value in record.items() if key != "step"}
    for name, value in (values | {"train/global_step": record["step"], "_timestamp": date}).items():
        row.history.item.add(nested_key=[name], value_json=json.dumps(value))
    return row


def wandb_records(records, began, output_dir="out", run_id="abcd1234"):
    run, config = Record(), Record()
    run.run.run_id, run.run.start_time.seconds = run_id, began
    for key, value in (ARGUMENTS | {"output_dir": output_dir}).items():
        config.config.update.add(key=key, value_json=json.dumps(value))
    return [run, config, *(wandb_row(record, began + at) for at, record in enumerate(records, 1))]


def save_wandb_run(folder, records, began, output_dir="out", run_id="abcd1234"):
    path = folder / f"offline-run-20250101_000000-{run_id}/run-{run_id}.wandb"
    path.parent.mkdir(parents=True, exist_ok=True)
    messages = wandb_records(records, began, output_dir, run_id)
    path.write_bytes(b"".join(frame(message.SerializeToString() for message in messages)))
    return path


def save_mlflow_run(folder, records, began, output_dir="out", params=None):
    """Without an output folder it has no params, as the run of an `evaluate()` after training."""
    files = defaultdict(list)
    for at, record in enumerate(records, 1):
        for key, value in record.items():
            if key != "step":
                files[f"metrics/{key}"].append(f"{(began + at) * 1000} {value} {record['step']}\n")
    given = (params or {}) | ARGUMENTS | {"output_dir": output_dir} if output_dir else {}
    files |= {f"params/{key}": [str(value)] for key, value in given.items()}
    meta = {"run_id": f"'{folder.name}'", "experiment_id": f"'{folder.parent.name}'", "status": 3}
    meta |= {"start_time": began * 1000, "end_time": (began + len(records) + 1) * 1000}
    meta |= {"lifecycle_stage": "active", "user_id": "someone", "artifact_uri": "artifacts"}
    meta |= dict.fromkeys(("entry_point_name", "source_name", "source_version"), "''")
    meta |= {"run_name": "calm-owl-1", "source_type": 4, "tags": []}
    tags = {"user": "someone", "source.name": "train.py", "source.type": "LOCAL"}
    files |= {f"tags/mlflow.{key}": [value] for key, value in tags.items()}
    files["meta.yaml"] = [f"{key}: {value}\n" for key, value in meta.items()]
    for name, lines in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines))
    return folder
