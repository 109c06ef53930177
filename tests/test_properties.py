"""Seeded properties over generated histories."""

import json
import math
import re
import tempfile
from array import array
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

import logexport
from logexport.backends.registry import load_backend
from logexport.exporting.naming import name_metrics
from logexport.formats import state as json_state
from logexport.matching.points import overlap
from logexport.merging.combine import union
from logexport.model import Series
from logexport.options import make_options
from support.tensorboards import TensorBoardTracker

KEYS = st.sampled_from(["loss", "eval_loss", "lr", "learning_rate", "a", "A", "train/a"])
NUMBERS = st.floats() | st.integers(-(2**53), 2**53) | st.booleans()
VALUES = NUMBERS | st.none() | st.floats().map(repr) | st.sampled_from(["text", "}, {", "]"])


@st.composite
def histories(draw, values=VALUES, keys=KEYS):
    records, step = [], draw(st.integers(0, 200))
    for _ in range(draw(st.integers(1, 12))):
        records.append({**draw(st.dictionaries(keys, values, max_size=4)), "step": step})
        step += draw(st.sampled_from([0, 1, 2, 20_000]))
    records[0]["first"] = 1
    return records


def same(one, other):
    return one == other or (math.isnan(one) and math.isnan(other))


@settings(max_examples=300)
@given(histories())
def test_each_value_arrives_at_its_step_or_is_noted(records):
    [run] = logexport.load(records, explain=True)
    held = {run.logged_names[name]: dict(zip(*s, strict=True)) for name, s in run.series.items()}
    logged = set()
    for record in records:
        for key, value in record.items():
            if key == "step" or value is None:
                continue
            if value in ("text", "}, {", "]"):
                assert any(
                    "not numbers" in note and (key in note or "more" in note)
                    for note in run.explanation.asides
                )
                continue
            step = record["step"]
            own = [k for k in held if re.fullmatch(rf"{key}(_\d+)?", k) and step in held[k]]
            assert any(same(held[k][step], float(value)) for k in own)
            logged.add((key, step, repr(float(value) + 0.0)))
    for key, points in held.items():
        plain_key = re.sub(r"_\d+$", "", key)
        assert {(plain_key, step, repr(value + 0.0)) for step, value in points.items()} <= logged
    assert all(list(series.steps) == sorted(set(series.steps)) for series in run.series.values())


@given(histories(), st.sampled_from([None, 2, "\t"]), st.integers(16, 200))
def test_a_file_reads_the_same_wherever_its_blocks_end(records, indent, block):
    state = {
        "a": {"log_history": [{}, {}]},
        "log_history": records,
        "z": [{"step": 1}, {"step": 2}],
    }
    data, header = json.dumps(state, indent=indent).encode(), {}
    blocks = iter([data[start : start + block] for start in range(0, len(data), block)])
    chunks = json_state.read_state(lambda: lambda _: next(blocks, b""), header, [])
    read = [record for chunk in chunks for record in chunk]
    assert repr(read) == repr(records)
    assert header == {"a": state["a"], "z": state["z"]}


@settings(max_examples=80)
@given(histories(st.floats(width=32), st.sampled_from(["loss", "eval_loss", "a"])), st.data())
def test_exporting_in_stages_equals_exporting_once(records, data):
    cuts = data.draw(st.lists(st.integers(1, len(records)), max_size=3))
    with tempfile.TemporaryDirectory() as folder:
        staged, once = (TensorBoardTracker(Path(folder, name)) for name in ("staged", "once"))
        for cut in [*cuts, len(records)]:
            assert staged.export(records[:cut], verify=True)[0].error is None
        once.export(records)
        assert [repr(sorted(run.curves.items())) for run in staged.runs()] == [
            repr(sorted(run.curves.items())) for run in once.runs()
        ]


@settings(max_examples=200)
@given(
    st.sets(
        st.text("aA_./ :@é\u0301\n\\", max_size=5) | st.text(max_size=300), min_size=1, max_size=8
    ),
    st.booleans(),
)
def test_names_are_legal_and_never_shared(keys, native):
    [run] = logexport.load([{**dict.fromkeys(keys, 1), "step": 1, "loss": 1}])
    options = make_options(naming="native" if native else "canonical")
    for tracker in ("mlflow", "wandb"):
        names = name_metrics(
            run.loaded.run.trace, options, load_backend(tracker).dialect
        ).names.curves
        assert len(names) == len(run.series)
        if tracker == "mlflow":
            assert len(set(names.values())) == len(names)
            for name in names.values():
                _validate_metric_name(name)
                assert len(name) <= 250
        else:
            assert len({name.lower() for name in names.values()}) == len(names)


@given(*[st.dictionaries(st.integers(0, 12), st.floats(allow_nan=False), max_size=8)] * 2)
def test_two_curves_unite_and_overlap_as_dicts_do(main, other):
    def series(points):
        steps = sorted(points)
        return Series(array("q", steps), array("d", [points[step] for step in steps]))

    assert union(series(main), series(other)) == series(other | main)
    shared = sorted(main.keys() & other.keys())
    expected = [shared, [main[step] for step in shared], [other[step] for step in shared]]
    assert list(map(list, overlap(series(main), series(other)))) == expected
