"""The cache of compiled code."""

from sklearn_advnids._estimator._jit import kernel


def halve(number):
    return number / 2


def test_two_processes_fill_the_cache_at_once(tmp_path, monkeypatch):
    """Both find the index empty, and the one that writes it last writes code first."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    kernel(halve)(3.0)
    (index,) = tmp_path.rglob("*.nbi")
    first_index = index.read_bytes()
    index.unlink()
    kernel(halve)(3)
    index.write_bytes(first_index)

    later = kernel(halve)
    assert later(3.5) == 1.75
    assert later.stats.cache_hits
