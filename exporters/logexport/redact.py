"""Keeps credentials out of trackers and out of what is printed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

REDACTED = "<redacted>"

_SECRET_WORDS = frozenset(
    {"secret", "secrets", "password", "passwords", "passwd", "pwd", "passphrase", "credential"}
    | {"credentials", "apikey", "webhook", "authorization", "cookie", "cookies", "signature"}
)
_SECRET_LAST_WORDS = frozenset({"auth", "pat", "sig", "dsn", "pass", "bearer"})
_SECRET_OWNERS = frozenset(
    {"api", "access", "private", "account", "auth", "license", "client", "app", "ssh", "hub"}
    | {"wandb", "hf", "openai", "anthropic", "comet", "swanlab", "subscription", "sas"}
)
_VOCABULARY_WORDS = frozenset(
    {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "eot", "eod", "stop", "start", "end"}
    | {"image", "video", "audio", "vision", "special", "per", "placeholder", "instance", "class"}
    | {"padding", "response", "patch", "last", "first", "delimiter", "blank", "prefix", "suffix"}
)

# Patterns are compiled on first use, since most runs have no text that could match.
_KNOWN_FORMS = (
    r"hf_(?:[A-Za-z0-9]{20,}|(?=[A-Za-z0-9]{0,20}[A-Z]{4})[A-Za-z0-9]{10,})"
    r"|(?<![A-Za-z0-9])(?:api_org_\w{20,}|wandb_v1_\w{20,}|sk-(?=[\w-]{0,40}[A-Z0-9])[\w-]{20,}"
    r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,999}\.eyJ[\w.-]+)"
    r"|(?<=[Bb]earer )[\w.~+/=-]{6,}"
    r"|(?s:-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*)"
    r"|(?<=://)[^\s/?#'\"]{1,999}(?=@)"
    r"|(?<=://)[^\s/:@'\"]{1,99}:(?!\d+[/?#])[^\s@'\"]{1,200}(?=@)"
    r"|(?<![\w./:-])[\w.-]{1,99}:[^\s@/:'\"]{1,200}(?=@[\w-]+(?:\.[\w-]|:\d+\b))"
    r"|(?:(?<= -u )|(?<= --user ))[^\s:]{1,99}:\S+"
    r"|(?<=/bot)\d+:[\w-]+"
    r"|(?:(?<=wandb login )|(?<=wandb login --relogin ))(?!-)[\w-]+"
    r"|(?:(?<=hooks\.slack\.com/)|(?<=/hook/)|(?<=ebhook/)|(?<=ebhooks/)|(?<=ebhookb2/))[^\s'\"]+"
)
# No pattern here can match a text that has none of these.
_TELLTALES = (
    *(
        "=",
        ":",
        "--",
        "earer ",
        "hook",
        "login",
        "hf_",
        "api_org_",
        "wandb_v1_",
        "sk-",
        "ghp_",
        "gho_",
    ),
    *("ghu_", "ghs_", "ghr_", "_pat_", "glpat-", "xox", "AKIA", "ASIA", "AIza", "eyJ", "dapi"),
)
# `name=`, `"name": ` or `--name `, as in a command line, a URL's query or a repr.
_ASSIGNMENT = (
    r"(?<![\w-])(?:--([\w-]{1,80})(?:\s|\\\r?\n){1,99}"
    r"|([\w-]{1,80})\\?['\"]?\]?\s{0,99}[=:]\s{0,99})"
)
_ASSIGNED_VALUE = (
    r"\\?'[^']*'?|\\?\"[^\"]*\"?|\[[^\]]*\]?|\([^)]*\)?|\{[^}]*\}?"
    r"|(?:(?i:bearer|basic|token) )?[^\s&,;)}\]'\"]+"
)


def is_secret(name: str, value: object) -> bool:
    """Whether a setting of this name and value is a credential."""
    if value is None or value == "" or isinstance(value, bool):
        return False
    words = _words(name)
    if isinstance(value, int | float):  # a PIN, but not the number of a class called "password"
        return value > 999 and not _SECRET_WORDS.isdisjoint(words)
    if not _SECRET_WORDS.isdisjoint(words):
        return True
    if not words:
        return False
    last, owned = words[-1], not _SECRET_OWNERS.isdisjoint(words[:-1])
    if last in _SECRET_LAST_WORDS or (owned and not {"key", "keys", "tokens"}.isdisjoint(words)):
        return True
    if "token" in words:
        return owned or _is_secret_token(words, value)
    if words in (["tokens"], ["keys"]):
        return isinstance(value, dict)
    if last.endswith(("token", "password", "secret", "accesskey", "secretkey")):
        return True
    # `prompt_key` and `reft_layer_key` hold words; a credential is long and has digits.
    return last == "key" and bool(re.search(r"(?=\w*\d)[^\W_]{16}", str(value)[:200]))


def _is_secret_token(words: list[str], value: object) -> bool:
    at = words.index("token")
    is_the_token = all(word in ("value", "str") or word.isdigit() for word in words[at + 1 :])
    is_marker = isinstance(value, str) and value[:1] + value[-1:] in ("<>", "[]")
    return is_the_token and not is_marker and not (at and words[at - 1] in _VOCABULARY_WORDS)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """The text without credentials: the known ones, and whatever looks like one."""
    for secret in known:
        text = text.replace(secret, REDACTED)
    if not any(map(text.__contains__, _TELLTALES)):
        return text
    return _redact_assignments(re.sub(_KNOWN_FORMS, REDACTED, text))


def printable(text: str) -> str:
    """The text without credentials, control characters or undecodable bytes."""
    text = redact(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "_" for char in text)


def _redact_assignments(text: str) -> str:
    pieces, position = [], 0
    for match in re.finditer(_ASSIGNMENT, text):
        name = match[1] or match[2]
        in_query = match.start() > 0 and text[match.start() - 1] in "?&"
        always = in_query and _words(name)[-1:] in (["key"], ["code"])
        if match.start() < position or not (always or is_secret(name, "0" * 16)):
            continue
        if not (value := re.compile(_ASSIGNED_VALUE).match(text, match.end())):
            continue
        bare = value[0].strip("\\'\"")
        # A short number is a setting, as in the folder name `max_token=512`.
        given = int(bare) if bare.isdecimal() and len(bare) < 8 else bare
        if bare.lower() not in ("none", "null", "true", "false") and (
            always or is_secret(name, given)
        ):
            pieces += [text[position : match.end()], REDACTED]
            position = value.end()
    return "".join(pieces) + text[position:]


@lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    if not name.islower():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return name.replace("-", " ").replace("_", " ").replace(".", " ").split()
