"""Cut credentials out of payloads, before any model sees them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from sklearn_advnids._table._columns import column_names, is_frame
from sklearn_advnids.preprocessing._payload import _by_rows

# A header or a field holds a secret if its name has one of the first words in it, or
# ends in one of the second. "keyword" and "author" don't count.
_WORDS = "pass|pwd|token|secret|cookie|sess|authori|authent|credent"
_ENDINGS = "auth|key|sid|psw|otp|jwt|csrf|xsrf"
_NAME = rf"(?:(?:{_WORDS})[\w.%-]{{0,40}}|{_ENDINGS}|pw)(?:\]|%5d)?"
# The protocols' own lines of one word, which would otherwise be taken for secrets.
_COMMANDS = (
    "abor|capa|cdup|data|done|epsv|feat|help|list|mlsd|nlst|noop|pasv|pwd|quit|rset"
    r"|starttls|stat|stls|syst|uidl|\+ok|ssh-[12]\.\S+"
)
_LINE = r"[^\0-\x08\n-\x1f]*"  # no credential has a control byte, but shellcode does
_OVERLONG = 256  # a user or password of this length is an overflow, and leaves a trace
# Each rule has one group, which is the secret. The first rule that matches counts.
_RULES = (
    # FTP, POP3, SMTP and IMAP, where a literal such as {8} goes on in the next line.
    rf"^(?:user|pass) (?P<login>{_LINE})",
    rf"^(?:acct|adat|apop|auth) ({_LINE})",
    rf"(?<=\S )(?:login|authenticate) ((?:{_LINE}\}}\r\n(?:\+ .*\n)?)*{_LINE})",
    # An HTTP header, which may be folded. A body's length would give a password's.
    rf"(?:{_NAME}(?<!\d)|-length):({_LINE}(?:\r\n[ \t]{_LINE})*)",
    # A field of a URL, of a form, of JSON, of a multipart form, and of XML.
    rf"{_NAME}=([^\0&\s]*(?= HTTP/)|[^\0&\r\n]*)",
    rf"""{_NAME}["']\s*:[\s\[]*("(?:\\.?|[^"\\])*"?|'(?:\\.?|[^'\\])*'?|[\w.-]+)""",
    rf'{_NAME}"\r\n(?:content-.*\n)*\r\n({_LINE})',
    rf"{_NAME}(?: [^<>\r\n]{{0,200}})?>([^\0<]*)",
    r"://([^\0\s/@]+)@",  # a user and a password in a URL
    # The answer to an AUTH challenge is a line of base64, which the row may cut short.
    rf"^(?!(?:{_COMMANDS})\r?\n)([a-z\d+/=]{{4,}})(?=\r?\n|\r?\Z)",
    # A packet that starts with one word may be an IMAP literal or the end of a cookie.
    rf"\A(?!(?:{_COMMANDS})\r\n)([^\0- ]+(?:(?<=;) [^\0- ]+| \{{\d+\+?\}})*)\r\n",
)
_SECRET = re.compile("|".join(_RULES).encode(), re.IGNORECASE | re.MULTILINE)
# Searching with it would take longer than scoring does. So it is tried only at these
# keywords, and at the start of a line that may be one word.
_KEYWORDS = f'{_WORDS}|{_ENDINGS}|user |acct |adat |apop |login |-length|pw=|pw"|://'
_KEYS = np.array([int.from_bytes(word.encode()) for word in _KEYWORDS.split("|")])
_SIZES = np.array([len(word) for word in _KEYWORDS.split("|")])


def mask_credentials(X: Any) -> Any:
    """Return a table of payloads without their credentials and session tokens.

    The bytes after a secret move up, so that its length is lost too. ``X`` holds bytes,
    or bytes divided by 255, and is returned as it is if it has no secret.
    """
    from sklearn_advnids.ood._payload_kernels import find_keywords, find_lengths

    values = np.asarray(X)
    payloads = as_bytes(values)
    secrets, last = [], (0, 0)
    places = np.sort(find_keywords(payloads, find_lengths(payloads), _KEYS, _SIZES))
    for row, place in np.transpose(np.divmod(places, values.shape[1])).tolist():
        if (row, place) >= last and (found := _SECRET.match(payloads[row], place)):
            start, end = found.span(found.lastindex or 0)
            secrets.append((row, start, end, len(found["login"] or "") // _OVERLONG))
            last = row, end
    if not secrets:
        return X
    masked = (payloads if values.dtype == np.uint8 else values).copy()
    for row, start, end, n_overlong in reversed(secrets):
        cells, gap = masked[row], start + n_overlong * _OVERLONG
        cells[start:gap] = cells[start - 1]  # the space after the command
        cells[gap : len(cells) - (end - gap)] = cells[end:]
        cells[len(cells) - (end - gap) :] = 0
    if is_frame(X):
        return pd.DataFrame(masked, columns=column_names(X), copy=False)
    return masked


def as_bytes(values: Any) -> Any:
    """Return the bytes of each row. One that is not of bytes has only zeros."""
    if values.dtype == np.uint8:
        return _by_rows(values)
    if values.dtype.kind == "f":
        values = values * np.where(values.max(axis=1, keepdims=True) <= 1, 255, 1)
        whole = np.nan_to_num(values).round().clip(0, 255)
        values = whole * (np.abs(values - whole) < 0.1).all(axis=1, keepdims=True)
    return _by_rows(values.astype(np.uint8))
