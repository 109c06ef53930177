"""The sizes past which input is refused. docs/inputs.md lists them."""

from logexport.errors import SourceError

MIB = 1 << 20

LOG_BYTES = 4096 * MIB
SIDE_FILE_BYTES = 16 * MIB
# Whatever must be parsed in one piece: a record, a state's header, or text pasted around JSON.
PIECE_BYTES = 64 * MIB
MLFLOW_RUN_BYTES = 256 * MIB  # of its metrics' files, which are joined in memory
WRAPPED_LOG_BYTES = 256 * MIB  # a console log in JSON or CSV, which is unwrapped in memory
NOTEBOOK_CELLS = 100_000
NOTEBOOK_BRACKETS = 2_000_000  # each list or object of its JSON takes many times its text's size
NOTEBOOK_CODE_CHARACTERS = 2_000_000  # of more, no arguments are read
NESTING = 32
METRICS = 100_000
RUNS_IN_A_LOG = 1_000
LATEST_DATE = 32_503_680_000  # the year 3000; a larger number is probably milliseconds
CONSOLE_RECORDS = 1_000_000
SIDE_FILE_VALUES = 100_000
LIST_LENGTH = 64
PARAM_CHARACTERS = 6_000


def too_large(what: str, limit: int) -> SourceError:
    size = f"{limit // (1024 * MIB)} GiB" if limit >= 1024 * MIB else f"{limit // MIB} MiB"
    return SourceError(f"{what} is larger than the limit of {size}")


def too_deep() -> SourceError:
    return SourceError(f"values are nested deeper than the limit of {NESTING} levels")


def too_many_metrics() -> SourceError:
    return SourceError(f"the log has more metrics than the limit of {METRICS:,}")


def too_many_runs() -> SourceError:
    return SourceError(f"training starts again more often than the limit of {RUNS_IN_A_LOG:,} runs")


def too_many_values() -> SourceError:
    return SourceError(f"it has more values than the limit of {SIDE_FILE_VALUES:,}")


def check_nesting(value: object, depth: int = 0) -> None:
    if not isinstance(value, dict | list):
        return
    if depth >= NESTING:
        raise too_deep()
    for inner in value.values() if isinstance(value, dict) else value:
        check_nesting(inner, depth + 1)


def printable_number[T](value: T) -> T | str:
    """Python refuses to print a whole number of thousands of digits, which hex can spell."""
    return "too large" if isinstance(value, int) and value.bit_length() >= 4096 else value
