"""CuPy, torch and protocols on a GPU: no copies, and each ordered on its own library's current stream."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import distgpu as dg
from distgpu.backends._arrays import view
from tests.backends.programs import DOUBLE, SLOW_FILL, SPINS
from tests.backends.protocols import only_dlpack, only_early_dlpack, speaking

pytestmark = pytest.mark.gpu

ORDERS = {"C": lambda x: x, "transposed": lambda x: x.T, "strided": lambda x: x[1:, ::2]}
PROTOCOLS = {
    "itself": lambda x: x,
    "DLPack": only_dlpack,
    "early DLPack": only_early_dlpack,
    "CUDA interface": lambda x: speaking(x, "__cuda_array_interface__"),
}


@pytest.fixture
def cupy(need, comm):
    module = need("cupy")
    # Loading a kernel waits for the whole device, which would hide a missing wait.
    x = module.zeros((1, 1), "int32")
    SLOW_FILL(1, 1, 1, x)
    DOUBLE((1, 1), x, x)
    return module


@pytest.fixture
def torch(need, cupy):
    return need("torch")


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_are_read_and_written_in_place(comm, request, library, protocol, order):
    module, values = request.getfixturevalue(library), np.arange(24, dtype="int32").reshape(4, 6)
    place = {"device": "cuda"} if library == "torch" else {}
    x, y = (order(module.asarray(source, **place)) for source in (values, 0 * values))
    DOUBLE(x.shape, protocol(x), protocol(y))
    assert y.tolist() == (2 * order(values)).tolist()
    assert_array_equal(dg.to_numpy(protocol(y)), 2 * order(values))
    assert comm.asarray(protocol(y)).data.ptr == view(y).address


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_cupys_current_stream(cupy, protocol):
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.zeros((8, 8), "int32"), cupy.zeros((8, 8), "int32")
        SLOW_FILL(64, SPINS, 7, x)
        DOUBLE((8, 8), protocol(x), protocol(y))
        assert (y.get() == 14).all()


@pytest.mark.parametrize("protocol", [PROTOCOLS["itself"], only_dlpack], ids=["itself", "DLPack"])
def test_reading_waits_for_torchs_current_stream(torch, protocol):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(64, dtype=torch.int32, device="cuda")
        torch.cuda._sleep(20_000_000)
        x.fill_(7)
        assert_array_equal(dg.to_numpy(protocol(x)), 7)


def test_torchs_later_work_waits_for_ours(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(64, dtype=torch.int32, device="cuda")
        SLOW_FILL(64, SPINS, 7, x)
        assert x.tolist() == [7] * 64


@pytest.mark.parametrize("torch_first", [True, False])
@pytest.mark.parametrize("torch_default", [True, False])
def test_two_libraries_on_two_streams_in_one_call(cupy, torch, torch_first, torch_default):
    theirs = torch.cuda.default_stream() if torch_default else torch.cuda.Stream()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(theirs):
        arrays = [cupy.zeros((8, 8), "int32"), torch.zeros(8, 8, dtype=torch.int32, device="cuda")]
        x, y = arrays[::-1] if torch_first else arrays
        SLOW_FILL(64, SPINS, 7, x)
        DOUBLE((8, 8), x, y)
        assert y.tolist() == [[14] * 8] * 8
        SLOW_FILL(64, SPINS, 3, y)
        DOUBLE((8, 8), x, y)
        assert y.tolist() == [[14] * 8] * 8


def test_the_stream_that_a_cuda_interface_names(cupy):
    with (stream := cupy.cuda.Stream(non_blocking=True)):
        x = cupy.zeros(64, "int32")
        SLOW_FILL(64, SPINS, 7, x)
        stranger = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    assert stranger.__cuda_array_interface__["stream"] == stream.ptr
    assert_array_equal(dg.to_numpy(stranger), 7)


def test_a_read_only_cuda_interface_is_not_written(cupy):
    x = cupy.zeros(4, "int32")
    stranger = SimpleNamespace(
        __cuda_array_interface__=x.__cuda_array_interface__ | {"data": (x.data.ptr, True)}
    )
    with pytest.raises(ValueError, match="not a writable array"):
        SLOW_FILL(4, 1, 7, stranger)


def test_a_stream_chosen_with_use_stays_current(cupy, torch):
    stream = cupy.cuda.Stream().use()
    try:
        SLOW_FILL(1, 1, 7, torch.zeros(1, dtype=torch.int32, device="cuda"))
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_a_call_does_not_wait_for_the_device(cupy):
    with cupy.cuda.Stream() as stream:
        SLOW_FILL(1, 20 * SPINS, 7, cupy.zeros(1, "int32"))
        assert not stream.done
        stream.synchronize()


def test_a_thread_that_has_not_used_the_gpu_yet(cupy):
    x = cupy.zeros(4, "int32")
    thread = threading.Thread(target=SLOW_FILL, args=(4, 1, 7, x))
    thread.start()
    thread.join()
    assert x.tolist() == [7] * 4


def test_empty_and_bfloat16_tensors(comm, torch):
    empty = torch.zeros(0, 3, device="cuda")
    for protocol in PROTOCOLS.values():
        assert dg.to_numpy(protocol(empty)).shape == (0, 3)
    brains = torch.tensor([[1.5, -3], [2, 4]], dtype=torch.bfloat16, device="cuda").T
    assert dg.to_numpy(comm.asarray(brains)).tolist() == [[1.5, 2], [-3, 4]]


def test_events_and_waits_choose_our_gpu_when_another_is_current(comm, monkeypatch):
    from distgpu.backends import _cupy

    real, current, seen = _cupy.runtime, [comm.device + 1], []

    class TwoGpus:
        def getDevice(self):
            return current[0]

        def setDevice(self, ordinal):
            current[0] = ordinal

        def __getattr__(self, name):
            return lambda *arguments: seen.append(current[0]) or getattr(real, name)(*arguments)

    stream = comm._device.stream()
    with stream:
        pass
    monkeypatch.setattr(_cupy, "runtime", TwoGpus())
    stream.wait(stream.record())
    stream.synchronize()
    assert seen == [comm.device] * 3 and current == [comm.device + 1]


def test_a_new_thread_is_not_sent_back_to_a_gpu_that_it_never_chose(comm, monkeypatch):
    from distgpu.backends import _cupy

    chosen, stream = [], comm._device.stream()
    other = SimpleNamespace(getDevice=lambda: comm.device + 1, setDevice=chosen.append, is_hip=False)
    monkeypatch.setattr(_cupy, "runtime", other)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: stream.__enter__().__exit__()).result()
    assert chosen == [comm.device]


def test_the_device_number_of_managed_memory_is_not_an_ordinal(comm):
    import cupy

    x = cupy.ndarray(4, "float64", cupy.cuda.malloc_managed(32))
    x[...] = 2
    assert dg.sum(SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=lambda: (13, 99))) == 8
