import numpy as np

from c2jax.caches import Cache, bytes_in
from c2jax.values import Int8Tensor


def test_the_least_recently_used_entries_go_until_the_rest_fit():
    cache = Cache(10)
    for key in "abc":
        cache.put(key, key, 3)
    cache.get("a")
    cache.put("d", "d", 5)
    assert list(map(cache.get, "abcd")) == ["a", None, None, "d"]


def test_the_latest_entries_stay_whatever_their_size():
    cache = Cache(10, least=2)
    for key in "abc":
        cache.put(key, key, 100)
    assert list(map(cache.get, "abc")) == [None, "b", "c"]


def test_new_entries_push_out_only_one_another():
    cache = Cache(10, probation=Cache(4))
    cache.put("used", "used", 2)
    cache.get("used")
    cache.put("reused", "reused", 2, reused=True)
    for key in "abcdefgh":
        cache.put(key, key, 2)
    assert list(map(cache.get, ["used", "reused", "f", "g", "h"])) == ["used", "reused", None, "g", "h"]


def test_a_key_that_comes_back_skips_probation():
    """Or else a loop over more nets than probation holds would compile each of them every time."""
    cache = Cache(10, probation=Cache(1))
    for key in "abcabc":
        cache.put(key, key, 1)
    assert list(map(cache.get, "abc")) == ["a", "b", "c"]


def test_clearing_forgets_probation_too():
    cache = Cache(10, probation=Cache(1))
    cache.put("a", "a", 1)
    cache.clear()
    assert cache.get("a") is None
    for key in "ab":
        cache.put(key, key, 1)
    assert list(map(cache.get, "ab")) == [None, "b"]


def test_bytes_are_counted_inside_containers_and_strings():
    value = {"q": Int8Tensor(np.zeros(10**5, np.uint8)), "words": [np.array([b"x" * 10**5], object)]}
    assert 200_000 < bytes_in(value) < 201_000
