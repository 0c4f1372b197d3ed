"""Downloading the raw UNSW-NB15 data set."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sklearn.utils import Bunch

from sklearn_advnids._estimator._sklearn import checks_arguments
from sklearn_advnids.datasets._read_flows import read_flows

_URL = "https://zenodo.org/api/records/10140548/files/{name}/content"
_MD5 = {
    1: "560dcc5981b3f6ab98027a16b053c9c1",
    2: "59215357fbed7c76efc6a404a8607688",
    3: "75e8567341edb760a23f803b920b69d4",
    4: "f55875cab7f037fdad40b5b737e7db5e",
}
_DESCR = """UNSW-NB15: 2,540,047 labelled network flows, by Nour Moustafa and Jill Slay.

It is free for academic research; commercial use needs its authors' agreement.
Cite: N. Moustafa and J. Slay, "UNSW-NB15: a comprehensive data set for network
intrusion detection systems", MilCIS 2015."""


@checks_arguments(
    parts=["array-like"],
    data_home=[str, os.PathLike, None],
    download_if_missing=["boolean"],
    url=[str],
    progress=["boolean"],
)
def fetch_unsw_nb15(
    *,
    parts: Iterable[int] = (1, 2, 3, 4),
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    url: str = _URL,
    progress: bool = True,
) -> Bunch:
    """Download the raw UNSW-NB15 flows once, and read them.

    The data is free for academic research; commercial use needs its authors'
    agreement. These terms are printed before a download. Every file is checked against
    its MD5 sum, and enters the cache only when it is whole.

    Parameters
    ----------
    parts : sequence of int, default=(1, 2, 3, 4)
        Which of the four files to read. The first three have 700,001 flows each, and
        the last has 440,044.
    data_home : path-like, default=None
        The cache, in which the files go in a folder ``unsw_nb15``. None takes that of
        scikit-learn: ``SCIKIT_LEARN_DATA``, or else ``~/scikit_learn_data``.
    download_if_missing : bool, default=True
        If False, a file that is absent or damaged raises OSError.
    url : str, default="https://zenodo.org/api/records/10140548/files/{name}/content"
        Where the files are, with ``{name}`` for a name such as ``UNSW-NB15_1.csv``.
        The default is a reported copy that this project has not confirmed.
    progress : bool, default=True
        Whether a download shows a progress bar.

    Returns
    -------
    flows : Bunch
        The fields that :func:`read_flows` returns, ``DESCR`` with the terms, and
        ``filenames``, the paths of the cached files.

    Examples
    --------
    >>> from sklearn_advnids.datasets import fetch_unsw_nb15
    >>> flows = fetch_unsw_nb15(parts=[4])  # doctest: +SKIP
    """
    import pooch
    from sklearn.datasets import get_data_home

    parts = list(parts)
    if not parts or not _MD5.keys() >= set(parts):
        raise ValueError(f"parts must be some of 1, 2, 3 and 4, not {parts}.")
    if "{name}" not in url:
        raise ValueError(f"url must have {{name}} for the file's name, unlike {url!r}.")
    folder = Path(get_data_home(data_home), "unsw_nb15")
    checksums = {folder / f"UNSW-NB15_{part}.csv": _MD5[part] for part in parts}
    missing = [
        path
        for path, checksum in checksums.items()
        if not path.exists() or pooch.file_hash(path, "md5") != checksum
    ]
    if missing and not download_if_missing:
        raise OSError(
            f"{missing[0]} is absent or damaged, and download_if_missing=False."
        )
    if missing:
        print(_DESCR, file=sys.stderr)
    for path in missing:
        address, checksum = url.replace("{name}", path.name), f"md5:{checksums[path]}"
        try:
            pooch.retrieve(address, checksum, path.name, folder, progressbar=progress)
        except (OSError, ValueError) as error:
            raise OSError(
                f"{path.name} couldn't be downloaded from {address}: {error}\nPass "
                f"another address as url, or put the file in {folder} yourself."
            ) from error
    return Bunch(**read_flows(list(checksums)), DESCR=_DESCR, filenames=list(checksums))
