"""Keeps credentials out of trackers and out of what is printed, and changes nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

REDACTED = "<redacted>"
ANY_SECRET = "a0" * 16  # for asking whether a name could hold a credential at all

# Any text under a name with one of these words is a credential.
_SECRET_WORDS = frozenset(
    {"secret", "secrets", "password", "passwords", "passwd", "pwd", "passphrase", "credential"}
    | {"credentials", "apikey", "webhook", "authorization", "cookie", "cookies", "jwt"}
)
_SECRET_ENDINGS = ("password", "secret", "accesskey", "secretkey")
# These are ordinary words too, so it takes an owner, or a value that could be a secret.
_DOUBTFUL_WORDS = frozenset(
    {"token", "tokens", "pass", "pw", "pat", "sig", "signature", "auth", "dsn", "bearer"}
)
_OWNERS = frozenset(
    {"api", "access", "private", "account", "auth", "license", "client", "app", "ssh", "hub"}
    | {"wandb", "hf", "openai", "anthropic", "comet", "swanlab", "subscription", "sas", "github"}
    | {"db", "database", "mysql", "postgres", "redis", "smtp", "proxy", "admin", "login"}
)
# What may follow such a word in the name of the credential itself, unlike in `token_path`.
_TRAILING_WORDS = frozenset({"value", "str", "header", "headers"}) | _OWNERS
_VOCABULARY_WORDS = frozenset(
    {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "eot", "eod", "stop", "start", "end"}
    | {"image", "video", "audio", "vision", "special", "per", "placeholder", "instance", "class"}
    | {"padding", "response", "patch", "last", "first", "delimiter", "blank", "prefix", "suffix"}
)
_PLAIN_WORD = r"[A-Z]?[a-z]{1,14}|[A-Z]{1,14}|\d{1,7}[a-zA-Z]?"

# Patterns are compiled on first use, since most runs have no text that could match.
_KNOWN_FORMS = (
    r"hf_(?:[A-Za-z0-9]{20,}|(?=[A-Za-z0-9]{0,20}[A-Z]{4})[A-Za-z0-9]{10,})"
    r"|(?<![A-Za-z0-9])(?:api_org_\w{20,}|wandb_v1_\w{20,}|sk-(?=[\w-]{0,40}[A-Z])[\w-]{20,}"
    r"|sk-[a-z0-9]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[a-z]-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,999}\.eyJ[\w.-]+)"
    r"|(?:(?<=[Bb]earer )|(?<=Basic ))(?![A-Z]?[a-z]{1,14}\b)[\w.~+/=-]{8,}"
    r"|(?s:-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*)"
    # A URL's user and password. On the web, `:8080/a@b` is a port and a path.
    r"|(?<=://)[^\s/?#'\"]{1,999}(?=@)"
    r"|(?:(?<=http://)|(?<=https://))[^\s/:@'\"]{0,99}:"
    r"(?!\d{1,5}(?:/|[?#][^\s@]{0,200}[/=]))[^\s@'\"]{1,200}(?=@)"
    r"|(?<=://)(?<!http://)(?<!https://)[^\s/:@'\"]{0,99}:[^\s@'\"]{1,200}(?=@)"
    # The same with no scheme takes a real host, unlike `bbox:mAP@0.5`.
    r"|(?<![\w./:-])[\w.-]{1,99}:[^\s@/:'\"]{1,200}"
    r"(?=@(?:[a-zA-Z][\w-]{0,62}(?:(?:\.[\w-]{1,63}){0,9}\.[a-z]{2,12}|:\d{2,5})|\d+(?:\.\d+){3})\b)"
    r"|(?:(?<= -u )|(?<= --user ))[^\s:]{1,99}:\S+"
    r"|(?<=/bot)\d+:[\w-]+"
    r"|(?:(?<=wandb login )|(?<=wandb login --relogin ))(?!-)[\w-]+"
    r"|(?<=hooks\.slack\.com/)[^\s'\"]+"
)
# No known form can be in a text that has none of these.
_TELLTALES = (
    *("@", "://", "earer ", "Basic ", "PRIVATE", " -u ", "--user", "/bot", "login", "hooks."),
    *("hf_", "api_org_", "wandb_v1_", "sk-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_"),
    *("glpat-", "xox", "AKIA", "ASIA", "AIza", "eyJ", "dapi"),
)
_URL = r"(?<=://)[^\s'\"]+"
_WEBHOOK_PATH = r"(/(?:hook|[wW]ebhooks?|webhookb2)/).+"
_QUERY_FIELD = r"(?<=[?&])([\w-]{1,80})=([^&#]+?)(?=[&#]|[:,;)]?$)"
_PUBLIC_FIELDS = frozenset(
    {"revision", "rev", "ref", "commit", "version", "workspace", "pinnedcards"}
)
# `name=`, `"name": ` or `--name `, as in a command line or a repr.
_ASSIGNMENT = (
    r"(?<![\w-])(?:--([\w-]{1,80})(?:\s|\\\r?\n){1,99}"
    r"|([\w-]{1,80})\\?['\"]?\]?\s{0,99}[=:]\s{0,99})"
)
# An unquoted password can hold any sign, so only a space or the next assignment ends it.
_ASSIGNED_VALUE = (
    r"\\?'[^']*'?|\\?\"[^\"]*\"?|\[[^\]]*\]?|\([^)]*\)?|\{[^}]*\}?|(?:(?i:bearer|basic|token) )?"
    r"[^\s'\"]+?(?=[,;)\]}]{0,9}(?:[\s'\"]|$)|[,;&/][\w-]{1,80}=[^\s=])"
)


def is_secret(name: str, text: str) -> bool:
    """Whether a setting of this name and text is a credential."""
    words = _words(name)
    if not words or not text:
        return False
    if not _SECRET_WORDS.isdisjoint(words) or words[-1].endswith(_SECRET_ENDINGS):
        return True
    kinds = [at for at, word in enumerate(words) if word in _DOUBTFUL_WORDS or "key" in word[:3]]
    if not kinds:
        return words[-1].endswith("token") and not is_plain(text)
    before, kind, after = words[: kinds[-1]], words[kinds[-1]], words[kinds[-1] + 1 :]
    if not all(word in _TRAILING_WORDS or word.isdigit() for word in after):
        return False
    if not _OWNERS.isdisjoint(before + after) or words == ["token"]:
        return kind in _DOUBTFUL_WORDS or kind in ("key", "keys")
    if kind not in _DOUBTFUL_WORDS:
        # `prompt_key` and `reft_layer_key` hold words; a credential is long and has digits.
        return bool(re.search(r"(?=\w*\d)[^\W_]{16}", text[:200]))
    is_marker = text[0] + text[-1] in ("<>", "[]")
    return not (is_marker or is_plain(text) or _VOCABULARY_WORDS.intersection(before[-1:]))


def is_plain(text: str) -> bool:
    """Whether the text is a few words, small numbers and signs, as no generated secret is."""
    parts = re.findall(r"[A-Za-z0-9]+", text[:200])
    return len(text) < 200 and all(re.fullmatch(_PLAIN_WORD, part) for part in parts)


def redact_forms(text: str) -> str:
    """For names, paths and messages: the text without credentials of a known form."""
    if not any(map(text.__contains__, _TELLTALES)):
        return text
    return re.sub(_URL, _redact_url, re.sub(_KNOWN_FORMS, REDACTED, text))


def redact(text: str, known: Iterable[str] = ()) -> str:
    """For settings: also without the known credentials, and those assigned to a secret's name."""
    for secret in known:
        text = text.replace(secret, REDACTED)
    text = redact_forms(text)
    return _redact_assignments(text) if "=" in text or ":" in text or "--" in text else text


def printable(text: str) -> str:
    """The text without credentials of a known form, control characters or undecodable bytes."""
    text = redact_forms(text)
    if text.isprintable():
        return text
    with suppress(UnicodeError):  # a path in UTF-8 that was read in an ASCII locale
        text = text.encode(errors="surrogateescape").decode()
    return "".join(char if char.isprintable() else " " if char.isspace() else "_" for char in text)


def _redact_url(url: re.Match[str]) -> str:
    def redact_field(field: re.Match[str]) -> str:
        name, value = field.groups()
        # A share link's key has any name, such as Dropbox's `rlkey` or Medium's `sk`.
        is_generated = not is_plain(value) and name.lower() not in _PUBLIC_FIELDS
        is_named = _words(name)[-1:] in (["key"], ["code"]) or is_secret(name, value)
        is_credential = is_generated or is_named
        return f"{name}={REDACTED}" if is_credential else field[0]

    return re.sub(_QUERY_FIELD, redact_field, re.sub(_WEBHOOK_PATH, rf"\1{REDACTED}", url[0]))


def _redact_assignments(text: str) -> str:
    pieces, position = [], 0
    for match in re.finditer(_ASSIGNMENT, text):
        name = match[1] or match[2]
        if match.start() < position or not is_secret(name, ANY_SECRET):
            continue
        if not (value := re.compile(_ASSIGNED_VALUE).match(text, match.end())):
            continue
        bare = value[0].strip("\\'\"")
        # A sweep's folders are named after their settings, as in `out/token=first`.
        in_path = "/" in (
            text[match.start() - 1 : match.start()],
            text[value.end() : value.end() + 1],
        )
        is_setting = bare.lower() in ("none", "null", "true", "false") or (
            is_plain(bare) and (in_path or bare[:1].isdigit()) and _words(name)[-1] == "token"
        )
        if is_secret(name, bare) and not is_setting:
            pieces += [text[position : match.end()], REDACTED]
            position = value.end()
    return "".join(pieces) + text[position:]


@lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    if not name.islower():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return name.replace("-", " ").replace("_", " ").replace(".", " ").split()
