"""Copies and pickles work as their originals do, and share nothing that can change."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import distgpu as dg
from distgpu import fhe
from tests.fhe.samples import TOY, secret_key

WAYS = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}


def check(comm, secret, key, dkey, packed, items):
    assert [secret.decrypt(item) for item in items] == [200, True]
    assert [secret.decrypt(item) for item in fhe.decompress(comm, dkey, packed)] == [200, True]
    again = fhe.decompress(comm, dkey, fhe.compress(comm, key, items))
    assert [(secret.decrypt(item), item.key_id) for item in again] == [(200, key.key_id), (True, key.key_id)]
    fixed = secret.compute_key, secret.storage_key, key.words, dkey.words, packed.words
    assert not any(array.flags.writeable for array in fixed)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_copies_work_before_and_after_use_on_the_device(comm, way):
    secret = secret_key(TOY)
    key, dkey = secret.compression_key(), secret.decompression_key()
    items = [secret.encrypt(200, "uint8"), secret.encrypt(True, "bool")]
    fresh = [way(secret), way(key), way(dkey)]
    packed = fhe.compress(comm, key, items)
    check(comm, *fresh, way(packed), list(map(way, items)))

    items = fhe.decompress(comm, dkey, packed)
    assert {packed: TOY}[way(packed)] == way(TOY) and way(packed.items[0]) == ("unsigned", 4)
    twins = list(map(way, items))
    for item in items:
        item.blocks[...] = comm.zeros(item.blocks.shape, "uint64")
    check(comm, way(secret), way(key), way(dkey), way(packed), twins)


@pytest.mark.parametrize("way", [copy.copy, copy.deepcopy])
def test_a_copy_of_strided_blocks_stays_on_their_device(comm, way):
    words = np.arange(40, dtype="u8").reshape(4, 10)
    item = fhe.Ciphertext(comm.asarray(words)[::2, 1:], "signed", degrees=[1, 2])
    twin = way(item)
    assert (type(twin.blocks), twin.type, twin.degrees) == (type(item.blocks), "int4", (1, 2))
    np.testing.assert_array_equal(dg.to_numpy(twin.blocks), words[::2, 1:])


@pytest.mark.once
def test_pickles_of_the_first_release_load(comm):
    check(comm, *pickle.loads((Path(__file__).parent / "version-1/objects.pickle").read_bytes()))
