"""The numbers that decide how fast draws are made. None of them changes a result."""

BATCH = {"c": 16, "cu": 1, "cl": 1}
"""Philox blocks, or searches, that one iteration takes together. The host vectorises over them."""

FULL, MOST_REPEATS = 1 << 20, 8
"""A GPU stays full with so many threads, so beyond that each takes several batches, and works out its indices
and Philox's round keys once for them all."""

WARP = 32
"""A multiple of this many threads share a run, so that every repeat writes whole sectors."""

STRIPES = 16
"""Counters for the draws that go to one rank, so that threads do not all wait for the same one."""

SMALLEST_ROUND = 1 << 16
"""Draws for one rank that are not worth a further round of messages."""
