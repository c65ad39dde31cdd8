from distgpu.rows import _histogram, _local_sort, _merge, _sort_rows, _splitters


def programs():
    """Those of the sort and the histogram."""
    kernels = [
        *(_local_sort.encoding(2), _local_sort.decoding(8), _splitters.counting(4), _sort_rows.SHIFT),
        *(_histogram.BIN, _histogram.ADD_COPIES),
    ]
    return [*map(_merge.merge_program, (1, 8)), *(kernel._program(1) for kernel in kernels)]
