"""Credentials are cut out of payloads, so that no model can confirm a guess at one."""

import base64

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_advnids.ood._credentials import _SECRET, mask_credentials

GET = b"GET /mail HTTP/1.1\r\nHost: example.org\r\n"
POST = b"POST /in HTTP/1.1\r\nContent-Length:<N>\r\n\r\n"
# <S> is a secret, <B> one in base64, and <N> its length.
LOGINS = [
    GET + b"Authorization:<B>\r\nAccept: */*\r\n\r\n",
    GET + b"proxy-authorization:<S>\r\n\r\n",
    GET + b"Cookie:<S>\r\nX-Api-Key:<S>\r\nX-CSRF-Token:<B>\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nSet-Cookie:<S>\r\n\r\n",
    b"GET /in?user=al&PassWord=<B>&JSESSIONID=<B> HTTP/1.1\r\n\r\n",
    b"GET ftp://<B>@example.org/ HTTP/1.1\r\n\r\n",
    POST + b"name=al&user%5Bpassword%5D=<S>&pw=<S>&go=1",
    POST + b'{"name": "al", "password": <"S">, "access_token":<"S">}',
    POST + b'--b\r\nContent-Disposition: form-data; name="pwd"\r\n\r\n<S>\r\n--b--',
    POST + b'<a:Password Type="text"><S></a:Password>',
    b"USER <S>\r\n",
    b"pass <S>\r\n",
    b"+OK ready\r\nAPOP <S>\r\n+OK\r\nSTAT\r\n",
    b"a001 LOGIN <S>\r\na002 SELECT INBOX\r\n",
    b"a001 AUTHENTICATE <S>\r\n+ \r\n<B>\r\n",
    b"EHLO example.org\r\nAUTH <S>\r\n334 VXNlcm5hbWU6\r\n<B>\r\n<B>\r\nQUIT\r\n",
    b"<B>\r\n",
    b"<B>\n",
]


def as_rows(*payloads, width=256):
    return np.array(payloads, dtype=f"S{width}")[:, None].view(np.uint8)


def filled(login, secret):
    for mark, text in {
        b"<S>": secret,
        b'<"S">': secret and b'"%s"' % secret,
        b"<B>": base64.b64encode(secret),
        b"<N>": secret and b" %d" % len(secret),
    }.items():
        login = login.replace(mark, text)
    return login


@pytest.mark.parametrize("login", LOGINS)
@pytest.mark.parametrize("secret", [b"x", b"hunter2", "a token=é; {1}!".encode()])
def test_the_secret_and_nothing_else_is_cut(login, secret):
    X = as_rows(filled(login, secret))
    assert (mask_credentials(X) == as_rows(filled(login, b""))).all()


@pytest.mark.parametrize(
    ("payload", "left"),
    [
        (b"a LOGIN {2+}\r\nal {7}\r\n+ go\r\nhunter2\r\nb NOOP", b"a LOGIN \r\nb NOOP"),
        (b"al {8}\r\n", b"\r\n"),
        (b"hunter2!\r\n", b"\r\n"),
        (b"4f1c; theme=dark\r\nAccept: */*\r\n", b"\r\nAccept: */*\r\n"),
        (b"Cookie: a=1;\r\n\tb=2\r\nAccept: */*", b"Cookie:\r\nAccept: */*"),
        (b'{"password":"a\\"b","n":1}', b'{"password":,"n":1}'),
        (b"334 \r\n" + b"QUJD" * 200, b"334 \r\n"),
        (b"PASS " + b"A" * 300 + b"\r\n", b"PASS " + b" " * 256 + b"\r\n"),
        (b"USER AAAA\x01\x90\xcc\r\n", b"USER \x01\x90\xcc\r\n"),
    ],
)
def test_secrets_that_are_split_or_cut_short_and_overflows(payload, left):
    X = as_rows(payload, width=400)
    assert (mask_credentials(X) == as_rows(left, width=400)).all()


def test_other_payloads_are_left_as_they_are():
    X = as_rows(
        GET + b"User-Agent: curl\r\n\r\n",
        b"GET /login?author=1'--&keyword=passport HTTP/1.1\r\n",
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"STARTTLS\r\n",
        b"d5:token4:abcde",
        b"",
    )
    assert mask_credentials(X) is X
    noise = np.random.default_rng(0).integers(256, size=(2000, 1500), dtype=np.uint8)
    assert (mask_credentials(noise) != noise).any(axis=1).sum() < 5


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: X.astype(np.int64),
        lambda X: X.astype(np.float64),
        lambda X: X.astype(np.float32) / 255,
        lambda X: pd.DataFrame(X).add_prefix("b"),
        pl.from_numpy,
    ],
)
def test_every_form_of_table_is_masked_and_not_changed(form):
    X, left = (as_rows(GET, b"PASS %s\r\n" % text) for text in (b"hunter2", b""))
    table = form(X.copy())
    masked = mask_credentials(table)
    assert np.array_equal(masked, form(left))
    assert list(getattr(masked, "columns", [])) == list(getattr(table, "columns", []))
    assert np.array_equal(table, form(X))


PIECES = [*LOGINS, b"\r\n", b" ", b"=", b":", b'"', b"\xff", b"sid", b"otp", b"jwt"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=5))
def test_the_keywords_find_all_that_a_plain_search_does(pieces):
    row = as_rows(filled(b"".join(pieces), b"hunter2")).tobytes()
    left, end = b"", 0
    for found in _SECRET.finditer(row):
        left += row[end : found.start(found.lastindex)]
        end = found.end(found.lastindex)
    assert (mask_credentials(as_rows(row)) == as_rows(left + row[end:])).all()
