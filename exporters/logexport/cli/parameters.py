"""The arguments and options that several commands share."""

from __future__ import annotations

import re
from typing import Any

import click

from logexport.model import Param
from logexport.options import NAMINGS
from logexport.redact import printable

_DECIMAL = (
    r"(?![1-9][0-9]*\.[0-9]+0$|[0-9]{4,}e[0-9]+$)"  # a version, or a commit
    r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
)


def _pairs(_: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"'{printable(text)}' is not of the form {parameter.metavar}")
        pairs[key] = value
    return pairs


def _params(
    ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, Param]:
    return {key: _typed(text) for key, text in _pairs(ctx, parameter, given).items()}


def _typed(text: str) -> Param:
    """A number where the text is one, so that trackers sort by it. `007` and `1.10` stay text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?(?:0|[1-9][0-9]{0,29})", text):
        return int(text)
    return float(text) if re.fullmatch(_DECIMAL, text) else text


def _repeatable(
    names: list[str], metavar: str, help_text: str, callback: Any = None
) -> click.Option:
    return click.Option(names, metavar=metavar, multiple=True, help=help_text, callback=callback)


def reading_parameters() -> list[click.Parameter]:
    return [
        click.Argument(
            ["sources"],
            metavar="SOURCE...",
            nargs=-1,
            required=True,
            type=click.Path(readable=False),
        ),
        click.Option(
            ["--run-name"],
            metavar="NAME",
            help="The run's name; with several runs, a prefix. Takes fields: '{parent}/{model}'.",
        ),
        click.Option(
            ["--naming"],
            type=click.Choice(NAMINGS),
            default="canonical",
            show_default=True,
            help="canonical: the same names in every tracker and for every trainer version. "
            "native: the names that the Trainer's own callback gives.",
        ),
        _repeatable(
            ["--include"], "GLOB", "Keep only metrics whose exported name matches. Repeatable."
        ),
        _repeatable(
            ["--exclude"], "GLOB", "Leave out metrics whose exported name matches. Repeatable."
        ),
        _repeatable(["--rename"], "OLD=NEW", "Export the metric OLD as NEW. Repeatable.", _pairs),
        _repeatable(["--skip"], "GLOB", "Leave out runs whose name matches. Repeatable."),
        _repeatable(
            ["--where"],
            "CONDITION",
            "Keep only runs with, say, training=finished or 'steps>=100'. Repeatable.",
        ),
        _repeatable(
            ["--param", "params"], "KEY=VALUE", "Add a hyper-parameter. Repeatable.", _params
        ),
        *(
            click.Option(
                [name],
                type=click.IntRange(min=1),
                metavar="N",
                help=f"Steps between {what}, for a trace that does not show its steps.",
            )
            for name, what in (("--logging-steps", "losses"), ("--eval-steps", "evaluations"))
        ),
        click.Option(
            ["--explain"],
            is_flag=True,
            help="Say why files are one run or two, and which export each run is.",
        ),
    ]


def exporting_parameters() -> list[click.Parameter]:
    return [
        _repeatable(
            ["--tag", "tags"],
            "KEY[=VALUE]",
            "Add a tag. Takes fields: 'lr={learning_rate}'. Repeatable.",
        ),
        click.Option(["--group"], metavar="NAME", help="The runs' group. Takes fields."),
        click.Option(
            ["--start-time"],
            metavar="TIME",
            help="When training began, such as 2024-05-01T09:30.  "
            "[default: it ended when its log was last changed]",
        ),
        click.Option(
            ["--dry-run"], is_flag=True, help="Say what an export would do, and write nothing."
        ),
        click.Option(["--verify"], is_flag=True, help="Read every point back and compare it."),
        click.Option(
            ["--replace"],
            is_flag=True,
            help="Write each run afresh, then remove its earlier export.",
        ),
        click.Option(
            ["--remove"], is_flag=True, help="Remove these sources' exports, and nothing else."
        ),
        click.Option(["--yes", "-y"], is_flag=True, help="Do not ask before --remove."),
        click.Option(["--watch"], is_flag=True, help="Keep exporting what is new, until Ctrl-C."),
        click.Option(
            ["--interval"], type=float, metavar="SECONDS", help="For --watch.  [default: 30]"
        ),
        click.Option(["--quiet", "-q"], is_flag=True, help="Print only errors."),
    ]


def json_option() -> click.Option:
    return click.Option(
        ["--json", "as_json"], is_flag=True, help="Print only JSON on standard output."
    )
