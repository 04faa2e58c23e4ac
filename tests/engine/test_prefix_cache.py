import numpy as np

from shortlist.engine.prefix_cache import PrefixCache
from shortlist.model.protocol import State


def test_the_prefix_cache_makes_room_before_it_saves():
    cache, held = PrefixCache(100, can_trim=True), []

    def save():
        held.append(cache.bytes_used)
        return State(np.zeros(40, np.uint8), 8)

    for tokens in ([1] * 8, [1] * 7 + [2], [3] * 8, [4] * 8):
        cache.insert("", tokens, 40, save)
    cache.insert("", [4] * 9, 101, save)
    assert held == [0, 0, 40, 40] and cache.match("", [4] * 9).length == 8
