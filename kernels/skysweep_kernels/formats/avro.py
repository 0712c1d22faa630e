"""Walking Avro records by a flat program made from their schema.

Most of an alert is its history, which is stepped over here without becoming Python objects.
"""

from typing import Any

import numpy as np

from skysweep_kernels.support.compilation import kernel

# A step is an operation, its argument, and the slot that takes its value, or -1. A UNION is followed by a JUMP for each
# of its branches. The argument of an ARRAY is the step after its NEXT, and that of a NEXT the first step of an item.
INTEGER, FLOAT, DOUBLE, BOOLEAN, BYTES, FIXED, UNION, JUMP, ARRAY, NEXT = range(10)
MAX_DEPTH = 32


@kernel
def _decode_integer(data: np.ndarray, offset: int) -> tuple[Any, int]:
    """The value, and the offset after it, which is past the end if it is cut short."""
    bits = np.uint64(0)
    for length in range(min(10, len(data) - offset)):
        bits |= np.uint64(data[offset + length] & 127) << np.uint64(7 * length)
        if data[offset + length] < 128:
            return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), offset + length + 1
    return 0, len(data) + 1


@kernel
def walk_record(program: np.ndarray, data: np.ndarray, offset: int, numbers: np.ndarray, integers: np.ndarray) -> int:
    """Decode the selected fields of one record.

    Parameters
    ----------
    program : int64 array (steps, 3)
        The flattened schema.
    data : uint8 array
        The decompressed block.
    offset : int
        The start of the record in `data`.
    numbers, integers : array
        Output, by slot. A number is written to `numbers`, and an integer exactly to `integers` too. For bytes they
        receive the length and the start.

    Returns
    -------
    int
        The offset after the record, or -1 if it is damaged.
    """
    items, depth, step, scratch = np.zeros(MAX_DEPTH + 1, np.int64), 0, 0, np.empty(8, np.uint8)
    as_float, as_double = scratch.view(np.float32), scratch.view(np.float64)
    # Items of no length could otherwise keep it here for ever.
    budget = len(data) - offset
    while step < len(program):
        operation, argument, slot = program[step, 0], program[step, 1], program[step, 2]
        step += 1
        integer, number = 0, 0.0
        if operation == JUMP:
            step = argument
        elif operation == UNION:
            branch, offset = _decode_integer(data, offset)
            if not 0 <= branch < argument:
                return -1
            step = program[step + branch, 1]
        elif operation >= ARRAY:
            depth += operation == ARRAY
            items[depth] = items[depth] - 1 if operation == NEXT else 0
            if items[depth] == 0:
                count, offset = _decode_integer(data, offset)
                offset = _decode_integer(data, offset)[1] if count < 0 else offset
                if not -budget <= count <= budget:
                    return -1
                items[depth], budget = abs(count), budget - abs(count)
            if (items[depth] > 0) == (operation == NEXT):
                step = argument
            depth -= items[depth] == 0
        elif operation == INTEGER:
            integer, offset = _decode_integer(data, offset)
            number = integer
        elif operation == BYTES:
            length, integer = _decode_integer(data, offset)
            if not 0 <= length <= len(data):
                return -1
            offset, number = integer + length, length
        else:
            if slot >= 0 and offset + argument <= len(data) and operation != FIXED:
                scratch[:argument] = data[offset : offset + argument]
                number = as_float[0] if operation == FLOAT else as_double[0] if operation == DOUBLE else scratch[0]
            offset += argument
        if offset > len(data):
            return -1
        if slot >= 0:
            numbers[slot], integers[slot] = number, integer
    return offset
