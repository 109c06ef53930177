"""Arguments as they are compared: a number for each key and value that makes a training what it is.

The key's digest is the number's upper half and the value's its lower, so a mark can hold them all.
A key has two numbers where two files of one launch spell its value differently.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from zlib import crc32

from logexport.model import Identity, Param, Settings, Trace, listing
from logexport.normalize.params import flatten_params
from logexport.normalize.values import to_number
from logexport.redact import REDACTED, is_secret, redact
from logexport.sources import layout

Arguments = frozenset[int]

# These differ between two launches of one training, or between its start and its saved model.
_LAUNCH_DETAILS = (
    r"logging_dir|resume_from_checkpoint|overwrite_output_dir|report_to|disable_tqdm|debug|do_.*"
    r"|(?:local_|global_|node_)?(?:rank|world_size)|n_gpu|device(?:_map.*)?|ddp_.*|dataloader_.*"
    r"|distributed_state.*|(?:hf_)?deepspeed.*|fsdp.*|accelerator_config.*|training_args|hub_.*"
    r"|(?:transformers|swift|peft_config\.peft)_version|use_cache|(?:torch_)?dtype|architectures"
    r"|problem_type|_(?!name_or_path).*|peft_config\.(?:inference_mode|auto_mapping.*)"
)
_BATCH = "batch with accumulation"
# The Trainer leaves these as they were written. Its plan is in a bar's or a card's header.
_AS_STATED = ("learning_rate", "seed", "weight_decay", "lr_scheduler_type")


_NAMES: dict[int, str] = {}  # by digest, each key that a source had, for giving reasons


@lru_cache(maxsize=4096)
def _key(key: str) -> int:
    digest = crc32(key.encode(errors="replace"))
    _NAMES[digest] = key
    return digest


def named(keys: frozenset[int]) -> str:
    """A few of these keys, as their files spell them."""
    names = sorted(_NAMES[key] for key in keys if key in _NAMES)
    return listing(names, shown=4) or "their arguments"


def _keys(*keys: str) -> frozenset[int]:
    return frozenset(map(_key, keys))


_PLAN = _keys("planned steps", "planned epochs")
LENGTH = _PLAN | _keys("max_steps", "num_train_epochs")
FOLDER = _keys("output_dir", "run_name")
# Every file of a launch spells these alike, so a difference shows that a file is another's.
CORE = _PLAN | _keys(
    *(*_AS_STATED, "per_device_train_batch_size", "gradient_accumulation_steps"),
    *("peft_config.r", "peft_config.lora_alpha"),
)
_FREE_AT_A_RESUME = _keys(
    *("run_name", "logging_steps", "logging_strategy", "state.logging_steps", "eval_steps"),
    *("eval_strategy", "evaluation_strategy", "save_steps", "save_strategy", "save_total_limit"),
)
_PARTS_OF_A_BATCH = _keys(
    *("per_device_train_batch_size", "gradient_accumulation_steps", "state.train_batch_size"),
)
_SIGNATURE = _keys(*_AS_STATED)


def with_arguments(trace: Trace) -> Trace:
    """The trace with the arguments that its header and its settings give."""
    arguments = of_header(trace).union(*(of_file(*item) for item in trace.settings.items()))
    identity = trace.identity
    return trace._replace(
        identity=identity._replace(
            arguments=arguments,
            former_arguments=identity.former_arguments | identity.arguments,
            has_full_arguments=any(name in trace.settings for name in layout.FULL_ARGUMENT_FILES),
        )
    )


def of_header(trace: Trace) -> Arguments:
    header, planned = trace.header, trace.progress.planned_steps
    known = {
        "planned steps": planned if planned != math.inf else None,
        "planned epochs": header.get("num_train_epochs"),
        "state": {k: header.get(k) for k in ("train_batch_size", "logging_steps", "trial_params")},
    }
    return of_params(pair for pair in flatten_params(known).items() if pair[1] is not None)


def of_file(name: str, settings: Settings) -> Arguments:
    if name == layout.RESULTS:
        return frozenset()
    flat = flatten_params(settings, "peft_config." if name == layout.ADAPTER else "")
    if name == layout.STATED:
        return of_params((key, flat[key]) for key in _AS_STATED if key in flat)
    if name in layout.LAUNCH_FILES:  # the Trainer chooses where these say nothing
        flat = {key: value for key, value in flat.items() if value is not None}
    derived = [*_plan(flat), *_batch(flat)] if name in layout.ARGUMENT_FILES else []
    return of_params([*flat.items(), *derived])


def of_params(params: Iterable[tuple[str, Param]]) -> Arguments:
    return frozenset(
        _key(key) << 32 | crc32(_spelling(value).encode())
        for key, value in params
        if not is_launch_detail(key)
        and not (isinstance(value, str) and _has_credential(key, value))
    )


def contradict(one: Arguments, other: Arguments) -> bool:
    """Whether the two differ in what is no matter of spelling."""
    return not differing_keys(one, other).isdisjoint(CORE)


def that_bind_a_resume(
    differing: frozenset[int], one: Arguments, other: Arguments
) -> frozenset[int]:
    """Of the keys in which two sets differ, those that a resume has to leave as they are."""
    has_same_batch = any(pair >> 32 == _key(_BATCH) for pair in one & other)
    return differing - _FREE_AT_A_RESUME - (_PARTS_OF_A_BATCH if has_same_batch else frozenset())


def changed_at_resume(identity: Identity) -> bool:
    """Whether a run's launches differ in more than their length and folder."""
    now, former = identity.arguments, identity.former_arguments
    differing = frozenset(pair >> 32 for pair in widened(now, former) - now)
    return bool(that_bind_a_resume(differing, now, former) - LENGTH - FOLDER)


def signature(arguments: Arguments) -> Arguments:
    """The few arguments that every full set has, and spells alike."""
    return frozenset(pair for pair in arguments if pair >> 32 in _SIGNATURE)


def has_outdated_settings(trace: Trace) -> bool:
    """Whether its checkpoint is from before a resume with another plan, or another training's."""
    planned = of_header(trace)
    return any(
        contradict(planned, of_file(name, trace.settings[name]))
        for name in layout.ARGUMENT_FILES
        if name in trace.settings
    )


def most_reliable(trace: Trace) -> Arguments:
    return of_header(trace) if has_outdated_settings(trace) else trace.identity.arguments


def filled(arguments: Arguments, other: Arguments) -> Arguments:
    """With what only the other knows, unless it is from before a change."""
    if contradict(arguments, other):
        return arguments
    differing = differing_keys(arguments, other)
    return arguments.union(pair for pair in other - arguments if pair >> 32 not in differing)


def widened(arguments: Arguments, former: Arguments) -> Arguments:
    """With the values that its keys had earlier."""
    others = former - arguments
    keys = {pair >> 32 for pair in arguments} if others else ()
    return arguments.union(pair for pair in others if pair >> 32 in keys)


def differing_keys(one: Arguments, other: Arguments) -> frozenset[int]:
    """The keys that both know, and of whose values they share none."""
    keys = {pair >> 32 for pair in one - other} & {pair >> 32 for pair in other - one}
    return frozenset(keys and keys - {pair >> 32 for pair in one & other})


def _batch(arguments: Mapping[str, Param]) -> Iterator[tuple[str, Param]]:
    keys = ("per_device_train_batch_size", "gradient_accumulation_steps")
    size, accumulation = (to_number(arguments.get(key)) for key in keys)
    if size and accumulation:
        yield _BATCH, size * accumulation


def _plan(arguments: Mapping[str, Param]) -> Iterator[tuple[str, Param]]:
    """What a state's header would say of these arguments."""
    steps, epochs = (to_number(arguments.get(key)) for key in ("max_steps", "num_train_epochs"))
    if steps and steps > 0:
        yield "planned steps", steps
    elif steps and epochs and 0 < epochs < math.inf:
        yield "planned epochs", math.ceil(epochs)


@lru_cache(maxsize=4096)
def is_launch_detail(key: str) -> bool:
    return bool(re.fullmatch(_LAUNCH_DETAILS, key))


@lru_cache(maxsize=4096)
def _has_credential(key: str, text: str) -> bool:
    return is_secret(key, text) or REDACTED in redact(text)


def _spelling(value: Param) -> str:
    """One for 100 and 100.0, and for a list in any order, since Python's sets have none."""
    if isinstance(value, str) and value.startswith("["):
        return ",".join(sorted(value[1:-1].split(", ")))
    number = None if isinstance(value, bool) else to_number(value)
    return str(value if number is None else number)
