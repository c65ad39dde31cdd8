"""The bound on cached plans."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from distgpu.plan._cache import PlanCache

pytestmark = pytest.mark.once


def test_a_full_cache_forgets_an_entry_only_for_a_new_one():
    cache = PlanCache(2)
    cache["a"], cache["b"], cache["b"] = 1, 2, 3
    assert cache == {"a": 1, "b": 3}
    cache["c"] = 4
    assert cache in ({"a": 1, "c": 4}, {"b": 3, "c": 4})


def test_a_loop_over_a_few_more_keys_than_fit_still_finds_most():
    cache, misses = PlanCache(256), 0
    for key in list(range(270)) * 20:
        if key not in cache:
            cache[key], misses = None, misses + 1
    assert 270 <= misses < 270 * 20 // 4


def test_threads_may_store_at_once():
    cache, interval = PlanCache(4), sys.getswitchinterval()

    def fill(thread):
        for number in range(20_000):
            cache[thread, number] = number

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len(cache) == 4
