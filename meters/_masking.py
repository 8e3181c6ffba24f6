"""Which settings are secrets. The same rule serves a config's keys and a `name=value` inside a text."""

import re
from enum import IntEnum

MASK = "***"


class Secrecy(IntEnum):
    """What a name says of the value under it. Each level masks all that the one before it does."""

    NONE = 0
    KEY = 1  # `text_key` or `mailgun_key`: text is masked unless it reads as words, or is marked up.
    TOKEN = 2  # `soi_token` or `slack_token`: text is masked unless it is marked up, as `<image>` is.
    TEXT = 3  # `api_key_2` or `secret_len`: text is masked, and numbers aren't.
    ALL = 4  # `password` or `api_key`: numbers too.


# These patterns read a name in snake case.
_ISSUER = (
    "api|access|secret|private|auth|bearer|refresh|license|account|subscription|signing|encryption|ssh"
    "|hub|hf|huggingface|wandb|comet|neptune|mlflow|openai|anthropic|aws|github"
)
_CREDENTIAL = (
    "(?:password|passwd|passphrase|secret|credential|authorization)s?"
    f"|(?:^|_)(?:{_ISSUER})_?(?:key|token)s?|api_?keys?|(?:^|_)pwd"
)
_VOCABULARY_ROLE = "pad|padding|bos|eos|unk|sep|cls|mask|start|end|stop|special|image|video|audio"
_KIND_OF_PASS = "forward|backward|first|second|single|two|multi|per|low|high|band"
_SECRECY_OF_NAMES = [  # The first that matches.
    (re.compile(f"(?:{_CREDENTIAL}|(?:^|_)auth)$"), Secrecy.ALL),
    (re.compile(f"(?:{_CREDENTIAL})_"), Secrecy.TEXT),
    (re.compile(f"(?:^|_)(?:{_KIND_OF_PASS})_pass$"), Secrecy.NONE),
    (re.compile("(?:^|_)pass$"), Secrecy.TEXT),
    (re.compile(f"(?:^|_)(?:{_VOCABULARY_ROLE})_token$"), Secrecy.KEY),
    (re.compile("token$"), Secrecy.TOKEN),
    (re.compile("(?:^|_)(?:keys?|sig|signature|cookies?)$|(?:^|_)tokens?(?:_|$)"), Secrecy.KEY),
]

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z0-9])(?=[A-Z][a-z])|[\W_]+")
_ALPHANUMERIC = re.compile("[A-Za-z0-9]+")
_WORD = re.compile(
    "[0-9]+"
    "|[a-z]+2[a-z]+[0-9]?"  # `wav2vec2`
    "|[a-z]?[A-Z]*[a-z]*(?:[A-Z][a-z]+){0,3}[0-9]{0,4}[A-Za-z]{0,2}"  # `mAP50`, `inputIds`, `imagenet1k`
)
_LONGEST_WORD = 19  # Generated keys are longer, and by chance one may be all letters.
_MARKED_UP = re.compile(r"\W*|\s*(?:<.*>|\[.*\])\s*")

# In `host:8080/a@b`, the digits are a port. A password may hold `@` and `/`, though it should be quoted.
_URL_LOGIN = re.compile(r"(?<=://)([^\s/:@?#]*)(:(?![0-9]+[/?#])(?:[^\s/]{1,512}|[^\s@]{1,512}))?@")
_BEARER = re.compile(r"\b(Bearer )([\w.~+/=-]+)")
# `--name value`, `"name": value` and `name=value`. A bare `name: value` is more often prose.
_NAME_IN_TEXT = re.compile(r"""(?<![\w.-])(?:--([\w.-]+) +(?!-)|([\w.-]+)(?:["']: *|=(?!=)))""")
_VALUE_IN_TEXT = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s&;,)}\]"']+)""")
_NO_SECRETS = {"None", "null", "True", "true", "False", "false", "{", "["}


def secrecy_of(name: str) -> Secrecy:
    snake_case = _WORD_BREAK.sub("_", name).strip("_").lower()
    return next((level for pattern, level in _SECRECY_OF_NAMES if pattern.search(snake_case)), Secrecy.NONE)


def masked_text(text: str, secrecy: Secrecy) -> str:
    """The mask if `text` is a secret. Otherwise `text`, with the secrets inside it masked."""
    if _is_secret(text, secrecy):
        return MASK
    text = _URL_LOGIN.sub(_masked_login, text)
    text = _BEARER.sub(lambda match: match[0] if _reads_as_words(match[2]) else match[1] + MASK, text)
    return _masked_assignments(text)


def _is_secret(text: str, secrecy: Secrecy) -> bool:
    if secrecy is Secrecy.KEY:
        return not (_MARKED_UP.fullmatch(text) or _reads_as_words(text))
    if secrecy is Secrecy.TOKEN:
        return not _MARKED_UP.fullmatch(text)
    return secrecy is not Secrecy.NONE


def _reads_as_words(text: str) -> bool:
    """True of `val/top1_err` and `inputIds`, and not of a generated key, which mixes digits and cases."""
    return all(len(word) <= _LONGEST_WORD and _WORD.fullmatch(word) for word in _ALPHANUMERIC.findall(text))


def _masked_login(login: re.Match[str]) -> str:
    user, password = login.groups()
    user = user if _reads_as_words(user) else MASK  # Git hosts take a token in the user's place.
    return f"{user}:{MASK}@" if password else f"{user}@"


def _masked_assignments(text: str) -> str:
    """Mask values in a URL's query, a command line, a connection string, JSON or an object's `repr`."""
    pieces, done = [], 0
    for name in _NAME_IN_TEXT.finditer(text):
        secrecy = secrecy_of(name[1] or name[2])
        if not secrecy or name.start() < done or not (value := _VALUE_IN_TEXT.match(text, name.end())):
            continue
        bare = value[3]
        if bare and (bare in _NO_SECRETS or (bare.lstrip("-").isdecimal() and secrecy is not Secrecy.ALL)):
            continue
        start, end = value.span(value.lastindex or 0)
        if _is_secret(text[start:end], secrecy):
            pieces += [text[done:start], MASK]
            done = end
    return "".join(pieces) + text[done:]
