"""Send what a kernel is still computing. Nothing here waits: the send is ordered after the kernel.

mpiexec -n 2 python examples/send_recv_after_kernel.py
"""

import distgpu as dg


@dg.jit
def collatz(i, first, steps):
    n, count = first + i, 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    steps[i] = count


comm, n = dg.init(), 100_000
after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
mine, theirs = comm.zeros(n, "int32"), comm.empty(n, "int32")

collatz(n, 1 + n * comm.rank, mine)
comm.sendrecv(mine, after, theirs, before)

steps = dg.to_numpy(theirs)
start = 1 + n * before + steps.argmax()
print(f"rank {comm.rank}: the longest path of rank {before} starts at {start} and has {steps.max()} steps")
