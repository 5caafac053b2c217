"""Numba kernels that iterate over every rating.

Sparse arguments are in CSR form (`indptr`, `indices`, `data`). Rows are processed independently,
so no result depends on the thread count.
"""

from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.special import ndtri

from bookdim_pipeline.core.cache_directories import has_user_cache, is_writable
from bookdim_pipeline.core.simd import emit_broadcast

WIDTH = 16  # A row's factors, its bias and a constant 1 fill one 64-byte cache line.
# Blocks of rows are assigned to tasks round-robin, which balances long rows across threads.
TASK_COUNT = 64
BLOCK_ROWS = 32
NORMAL_QUANTILES = ndtri((np.arange(4096) + 0.5) / 4096).astype(np.float32)
PREFETCH_DISTANCE = 32
NARROW_ROWS_PER_PASS = 6  # Without AVX-512, the sums of more rows do not fit in the registers.
_BUFFER_SHAPE = (WIDTH + 1, WIDTH)
_VALUE, _GAIN, _SHIFT, _NOISE = range(4)  # Row indices in the sampler's state buffer.
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT32 = ir.IntType(32)
_FMA_FLAGS = ["contract"]

# Numba caches compiled code in __pycache__ or the user cache, and raises if neither is writable.
_CAN_CACHE = is_writable(Path(__file__).with_name("__pycache__")) or has_user_cache()
jit_serial = njit(cache=_CAN_CACHE, fastmath=True, error_model="numpy")
jit_parallel = njit(cache=_CAN_CACHE, fastmath=True, error_model="numpy", parallel=True, nogil=True)
# Numba optimizes a parallel loop's body a second time for its cache. Under fastmath the two copies
# can round differently, and MCMC amplifies any difference.
_jit_parallel_strict = njit(cache=_CAN_CACHE, error_model="numpy", parallel=True, nogil=True)


def _emit_scalar_multiply(builder: Any, vector: Any, scalar: Any) -> Any:
    return builder.fmul(vector, emit_broadcast(builder, scalar, WIDTH), flags=_FMA_FLAGS)


@intrinsic
def _build_normal_equations(typing: Any, fixed: Any, indices: Any, data: Any, out: Any) -> Any:
    """Write X'X to out[:WIDTH] and X'y to out[WIDTH], for X = fixed[indices[:len(data)]], y = data.

    The further `indices` belong to the next calls, and their rows are prefetched. This is LLVM
    vector code because Numba does not keep the accumulators in registers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, columns, targets, result = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args, arguments, strict=True)
        )
        last_index = builder.sub(columns.nitems, columns.nitems.type(1))

        def get_row_pointer(entry: Any) -> Any:
            column = builder.sext(builder.load(builder.gep(columns.data, [entry])), entry.type)
            return builder.gep(matrix.data, [builder.mul(column, entry.type(WIDTH))])

        byte_pointer = ir.IntType(8).as_pointer()
        prefetch_type = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], prefetch_type)
        has_wide_registers = "+avx512f" in context.codegen().magic_tuple()[2]
        rows_per_pass = WIDTH + 1 if has_wide_registers else NARROW_ROWS_PER_PASS
        for rows in batched(range(WIDTH + 1), rows_per_pass):
            accumulators = {k: cgutils.alloca_once_value(builder, _VECTOR(None)) for k in rows}
            with cgutils.for_range(builder, targets.nitems) as loop:
                if 0 in rows:  # Later passes find the same rows in the cache.
                    entry = builder.add(loop.index, last_index.type(PREFETCH_DISTANCE))
                    entry = builder.select(
                        builder.icmp_signed("<", entry, last_index), entry, last_index
                    )
                    address = builder.bitcast(get_row_pointer(entry), byte_pointer)
                    # The flags request a read, with maximum locality, into the data cache.
                    builder.call(prefetch, [address, _INT32(0), _INT32(3), _INT32(1)])
                row_pointer = get_row_pointer(loop.index)
                x = builder.load(builder.bitcast(row_pointer, _VECTOR.as_pointer()), align=4)
                pointers = [builder.gep(row_pointer, [_INT32(k)]) for k in range(WIDTH)]
                pointers.append(builder.gep(targets.data, [loop.index]))
                for k, accumulator in accumulators.items():
                    term = _emit_scalar_multiply(builder, x, builder.load(pointers[k]))
                    builder.store(
                        builder.fadd(builder.load(accumulator), term, flags=_FMA_FLAGS), accumulator
                    )
            for k, accumulator in accumulators.items():
                pointer = builder.gep(result.data, [_INT32(k * WIDTH)])
                pointer = builder.bitcast(pointer, _VECTOR.as_pointer())
                builder.store(builder.load(accumulator), pointer, align=4)
        return context.get_dummy_value()

    return types.void(fixed, indices, data, out), generate_code


@jit_serial
def _hash_splitmix64(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit_serial
def derive_row_seed(seed: Any, row: int) -> Any:
    """Return a 64-bit seed that depends only on `seed` and `row`, and so not on the thread."""
    return _hash_splitmix64(seed + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15))


@jit_serial
def sample_standard_normal(row_seed: Any, coordinate: int) -> Any:
    """Index the quantile table with the top 12 bits of a hash of `row_seed` and `coordinate`."""
    return NORMAL_QUANTILES[_hash_splitmix64(row_seed + np.uint64(coordinate)) >> np.uint64(52)]


@_jit_parallel_strict
def sample_rows(
    indptr: Any,
    indices: Any,
    data: Any,
    factors: Any,
    fixed: Any,
    constant_column: int,
    prior_mean: Any,
    precision: Any,
    noise_precision: float,
    noise_scale: float,
    seed: Any,
    conditional_mean: Any,
) -> Any:
    """Run `reference_kernel.sample_rows` for rows of WIDTH values, using vector registers."""
    row_count = len(factors)
    errors = np.zeros(row_count)
    alpha = np.float32(noise_precision)
    for task_index in prange(TASK_COUNT):
        equations = carray(_allocate_stack_buffer(), _BUFFER_SHAPE)
        state = carray(_allocate_stack_buffer(), _BUFFER_SHAPE)
        for block_start in range(task_index * BLOCK_ROWS, row_count, TASK_COUNT * BLOCK_ROWS):
            for row in range(block_start, min(block_start + BLOCK_ROWS, row_count)):
                start, end = indptr[row], indptr[row + 1]
                _build_normal_equations(fixed, indices[start:], data[start:end], equations)
                row_seed = derive_row_seed(seed, row)
                for k in range(WIDTH):
                    state[_NOISE, k] = sample_standard_normal(row_seed, k)
                    state[_GAIN, k] = equations[k, k]
                for k in range(WIDTH):
                    is_free = np.float32(k != constant_column)
                    variance = is_free / (precision[k] + alpha * state[_GAIN, k])
                    state[_VALUE, k] = factors[row, k]
                    state[_GAIN, k] = alpha * variance
                    state[_NOISE, k] *= np.float32(noise_scale) * np.sqrt(variance)
                    prior_term = precision[k] * (prior_mean[row, k] - factors[row, k]) * variance
                    state[_SHIFT, k] = prior_term + state[_NOISE, k]
                errors[row] = _update_coordinates(equations, state)
                for k in range(WIDTH):
                    factors[row, k] = state[_VALUE, k]
                    conditional_mean[row, k] = state[_VALUE, k] - state[_NOISE, k]
    return errors


@intrinsic
def _allocate_stack_buffer(typing: Any) -> Any:
    """Return a pointer to an aligned stack buffer that the compiler knows to be unaliased."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        buffer = cgutils.alloca_once(builder, ir.ArrayType(_VECTOR, _BUFFER_SHAPE[0]))
        return builder.bitcast(buffer, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(), generate_code


@intrinsic
def _update_coordinates(typing: Any, equations: Any, state: Any) -> Any:
    """Apply value[k] += gain[k] * (X'y - X'X value)[k] + shift[k] for each k in order.

    `equations` holds X'X and X'y, and `state` holds value, gain and shift. The result is the
    squared error of the updated value, minus y'y.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        equations, state = (
            builder.bitcast(
                context.make_array(array_type)(context, builder, value).data, _VECTOR.as_pointer()
            )
            for array_type, value in zip(signature.args, arguments, strict=True)
        )

        def load_row(buffer: Any, index: int) -> Any:
            return builder.load(builder.gep(buffer, [_INT32(index)]))

        def subtract_scaled_row(residual: Any, k: int, scales: Any) -> Any:
            row = load_row(equations, k)
            term = _emit_scalar_multiply(builder, row, builder.extract_element(scales, _INT32(k)))
            return builder.fsub(residual, term, flags=_FMA_FLAGS)

        value, gain, shift = (load_row(state, index) for index in (_VALUE, _GAIN, _SHIFT))
        residual = load_row(equations, WIDTH)
        steps = _VECTOR(None)
        for k in range(WIDTH):
            residual = subtract_scaled_row(residual, k, value)
        for k in range(WIDTH):
            step = builder.fmul(gain, residual, flags=_FMA_FLAGS)
            step = builder.fadd(step, shift, flags=_FMA_FLAGS)
            element = builder.extract_element(step, _INT32(k))
            steps = builder.insert_element(steps, element, _INT32(k))
            residual = subtract_scaled_row(residual, k, step)
        value = builder.fadd(value, steps)
        builder.store(value, builder.gep(state, [_INT32(_VALUE)]))
        reduce_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(
            builder.module, reduce_type, f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        )
        terms = builder.fmul(value, builder.fadd(residual, load_row(equations, WIDTH)))
        return builder.fneg(builder.call(reduce, [ir.FloatType()(0), terms]))

    return types.float32(equations, state), generate_code


@jit_parallel
def multiply_binary_csr(indptr: Any, indices: Any, dense: Any) -> Any:
    """Return A @ dense, where A is the CSR matrix with a 1 at each stored entry."""
    row_count = len(indptr) - 1
    product = np.zeros((row_count, dense.shape[1]), np.float32)
    for task_index in prange(TASK_COUNT):
        for block_start in range(task_index * BLOCK_ROWS, row_count, TASK_COUNT * BLOCK_ROWS):
            for row in range(block_start, min(block_start + BLOCK_ROWS, row_count)):
                row_sum = product[row]
                for entry_index in range(indptr[row], indptr[row + 1]):
                    dense_row = dense[indices[entry_index]]
                    for k in range(len(row_sum)):
                        row_sum[k] += dense_row[k]
    return product


@jit_serial
def convert_coo_to_csr(rows: Any, columns: Any, values: Any, row_count: int) -> Any:
    """Return (indptr, indices, data). A stable counting sort preserves the order within a row."""
    indptr = np.zeros(row_count + 1, np.int64)
    for row in rows:
        indptr[row + 1] += 1
    indptr = np.cumsum(indptr)
    offsets = indptr[:-1].copy()
    indices = np.empty_like(columns)
    data = np.empty_like(values)
    for entry_index, row in enumerate(rows):
        offset = offsets[row]
        indices[offset] = columns[entry_index]
        data[offset] = values[entry_index]
        offsets[row] += 1
    return indptr, indices, data


@jit_serial
def predict_pairs(
    reader_bias: Any,
    reader_factors: Any,
    book_bias: Any,
    book_factors: Any,
    readers: Any,
    books: Any,
) -> Any:
    """Return both biases plus the dot product of the factors, for each (reader, book) pair."""
    predictions = np.empty(len(readers), np.float32)
    for pair_index in range(len(readers)):
        prediction = reader_bias[readers[pair_index]] + book_bias[books[pair_index]]
        for k in range(reader_factors.shape[1]):
            prediction += (
                reader_factors[readers[pair_index], k] * book_factors[books[pair_index], k]
            )
        predictions[pair_index] = prediction
    return predictions


@jit_serial
def mark_fans(indptr: Any, books: Any, authors: Any) -> Any:
    """Flag each entry of a reader-by-book matrix whose reader rated its author more than once."""
    is_fan = np.empty(len(books), np.bool_)
    author_counts = np.zeros(authors.max() + 1, np.int32)
    for reader_index in range(len(indptr) - 1):
        entry_indices = range(indptr[reader_index], indptr[reader_index + 1])
        for entry_index in entry_indices:
            author_counts[authors[books[entry_index]]] += 1
        for entry_index in entry_indices:
            is_fan[entry_index] = author_counts[authors[books[entry_index]]] > 1
        for entry_index in entry_indices:
            author_counts[authors[books[entry_index]]] = 0
    return is_fan
