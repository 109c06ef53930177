"""The failures that users are told about. Each message names the cause and what to do."""

OUT_OF_MEMORY = "there is not enough memory for this run"


class LogExportError(Exception):
    """The base of every expected failure."""


class OptionError(LogExportError, ValueError):
    """The call itself is wrong."""


class SourceError(LogExportError):
    """A source cannot be read as a training log."""


class NoRunError(SourceError):
    """A file looks like a run's and is sound, but gives none. Only a named file fails for it."""


class ForeignFileError(NoRunError):
    """Another program than a trainer wrote a file."""


class UnknownStepsError(NoRunError):
    """A trace has no steps, and they cannot be worked out for certain."""


class NoLinesError(NoRunError):
    """Console output has no record without a step, as the Trainer prints them."""


class NoMetricsError(NoRunError):
    """A log counts steps, and has nothing else."""


class MissingFileError(SourceError):
    def __init__(self) -> None:
        super().__init__("cannot be fetched (no such file or folder)")


class LfsPointerError(SourceError):
    def __init__(self) -> None:
        super().__init__("this is a Git LFS pointer, not the file itself; run: git lfs pull")


class ExportError(LogExportError):
    """One run did not arrive. Others still may."""


class ChangedError(ExportError):
    """A run is no longer as it was found. It is looked up afresh."""


class DestinationError(ExportError):
    """The destination can take no run now, so the rest are not tried."""


class LoginError(DestinationError):
    """The tracker wants credentials that are missing or refused."""


def missing_extra(extra: str) -> str:
    return (
        f"the '{extra}' extra is not installed. In a clone of logexport, "
        f'run: pip install ".[{extra}]" (this is logexport[{extra}])'
    )


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error) or type(error).__name__
    return f"{error.filename}: {cause}" if error.filename else cause


def causes_of(error: BaseException) -> list[BaseException]:
    """The error and what led to it, the deepest last."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes
