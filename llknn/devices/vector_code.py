"""The steps of `tiles` that numba cannot vectorise, in LLVM's vector types.

LLVM lowers these to whatever the CPU has. All arrays are contiguous.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile takes twelve registers: six rows of two.
TILE_ROWS = 6
REGISTER_VALUES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
PANEL_COLUMNS = 2 * REGISTER_VALUES

_INDEX, _INT16, _INT32 = ir.IntType(64), ir.IntType(16), ir.IntType(32)


@dataclass
class _Writer:
    """Writes the body of one intrinsic."""

    context: Any
    builder: Any
    signature: Any
    arguments: Any

    def array(self, place: int) -> Any:
        structure = self.context.make_array(self.signature.args[place])
        return structure(self.context, self.builder, self.arguments[place])

    def row(self, matrix: Any, number: Any) -> Any:
        width = self.builder.extract_value(matrix.shape, 1)
        return self.builder.gep(matrix.data, [self.builder.mul(number, width)])

    def listed_rows(self, matrix: Any, numbers: Any, first: Any, count: int) -> list[Any]:
        """Pointers to `matrix[numbers[first : first + count]]`. Past the end, the last again."""
        builder, rows = self.builder, []
        last = builder.sub(numbers.nitems, _INDEX(1))
        for step in range(count):
            place = builder.add(first, _INDEX(step))
            place = builder.select(builder.icmp_signed("<", place, last), place, last)
            rows.append(self.row(matrix, builder.load(builder.gep(numbers.data, [place]))))
        return rows

    def vector_at(self, pointer: Any, offset: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), kind.as_pointer())

    def pick(self, lanes: Any, first: Any, second: Any = None) -> Any:
        """These lanes of one vector, or of two that are joined."""
        mask = ir.VectorType(_INT32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def in_every_lane(self, value: Any, kind: Any) -> Any:
        one = self.builder.insert_element(kind(ir.Undefined), value, _INT32(0))
        return self.pick([0] * kind.count, one)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def add_product(self, total: Any, across: Any, value: Any) -> Any:
        if total.type.element == _INT32:
            return self._add_byte_products(total, across, value)
        name = f"llvm.fmuladd.v{total.type.count}{total.type.element.intrinsic_name}"
        return self.call(name, total.type, value, across, total)

    def _add_byte_products(self, total: Any, unsigned: Any, signed: Any) -> Any:
        """Each lane gains the four products of its bytes. Both ways are exact."""
        builder, n_lanes = self.builder, total.type.count
        if "+avx512vnni" in self.context.codegen().magic_tuple()[2] and n_lanes == 16:
            return self.call("llvm.x86.avx512.vpdpbusd.512", total.type, total, unsigned, signed)
        pairs, wide = ir.VectorType(_INT16, 2 * n_lanes), ir.VectorType(_INT32, 2 * n_lanes)
        unsigned, signed = builder.bitcast(unsigned, pairs), builder.bitcast(signed, pairs)
        eight = pairs([8] * pairs.count)
        for shift in (eight, pairs(None)):  # The low byte of each pair, then the high one.
            left = builder.lshr(builder.shl(unsigned, shift), eight)
            right = builder.ashr(builder.shl(signed, shift), eight)
            products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
            even, odd = (self.pick(range(start, wide.count, 2), products) for start in (0, 1))
            total = builder.add(total, builder.add(even, odd))
        return total


def _multiply_tile(_: Any, matrix: Any, numbers: Any, first: Any, panel: Any, tile: Any) -> Any:
    """`tile = matrix[numbers[first : first + TILE_ROWS]] @ panel`, summed in one fixed order.

    Past the end of `numbers`, the last row is taken again. An int32 stands for four bytes: signed
    ones in `matrix`, and unsigned ones in `panel`.
    """

    def generate(*parts: Any) -> None:
        write = _Writer(*parts)
        builder, source, columns, out = write.builder, *map(write.array, (0, 3, 4))
        vector = ir.VectorType(write.context.get_value_type(matrix.dtype), REGISTER_VALUES)
        rows = write.listed_rows(source, write.array(1), write.arguments[2], TILE_ROWS)
        halves = _INDEX(0), _INDEX(REGISTER_VALUES)
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in halves] for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(source.shape, 1)) as loop:
            line = builder.gep(columns.data, [builder.mul(loop.index, _INDEX(PANEL_COLUMNS))])
            across = [builder.load(write.vector_at(line, half, vector), align=1) for half in halves]
            for row, totals in zip(rows, sums, strict=True):
                value = write.in_every_lane(builder.load(builder.gep(row, [loop.index])), vector)
                for total, half in zip(totals, across, strict=True):
                    builder.store(write.add_product(builder.load(total), half, value), total)
        for place, total in enumerate(total for totals in sums for total in totals):
            target = write.vector_at(out.data, _INDEX(place * REGISTER_VALUES), vector)
            builder.store(builder.load(total), target, align=1)

    assert matrix.dtype == panel.dtype == tile.dtype and numbers.dtype == types.int64
    return types.void(matrix, numbers, types.intp, panel, tile), generate


def _transpose_squares(_: Any, matrix: Any, numbers: Any, first: Any, panel: Any) -> Any:
    """`REGISTER_VALUES` of the listed rows, from `first` on, become those columns of `panel`.

    Only whole squares are moved, so the rows' last few values may be left.
    """

    def generate(*parts: Any) -> None:
        write, side = _Writer(*parts), REGISTER_VALUES
        builder, source, start = write.builder, write.array(0), write.arguments[2]
        vector = ir.VectorType(write.context.get_value_type(matrix.dtype), side)
        rows, out = write.listed_rows(source, write.array(1), start, side), write.array(3)
        interleaved = [lane + offset for lane in range(side) for offset in (0, side)]
        n_squares = builder.sdiv(builder.extract_value(source.shape, 1), _INDEX(side))
        with cgutils.for_range(builder, n_squares) as loop:
            at = builder.mul(loop.index, _INDEX(side))
            square = [builder.load(write.vector_at(row, at, vector), align=1) for row in rows]
            for _ in range(side.bit_length() - 1):  # So many perfect shuffles transpose it.
                square = [
                    write.pick(lanes, upper, lower)
                    for upper, lower in zip(square[: side // 2], square[side // 2 :], strict=True)
                    for lanes in (interleaved[:side], interleaved[side:])
                ]
            for step, values in enumerate(square):
                line = write.row(out, builder.add(at, _INDEX(step)))
                builder.store(values, write.vector_at(line, start, vector), align=1)

    assert matrix.dtype == panel.dtype and numbers.dtype == types.int64
    return types.void(matrix, numbers, types.intp, panel), generate


def _prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to fetch the cache line of this entry."""

    def generate(*parts: Any) -> None:
        write = _Writer(*parts)
        entry = write.builder.gep(write.row(write.array(0), parts[3][1]), [parts[3][2]])
        address = write.builder.bitcast(entry, cgutils.voidptr_t)
        for_reading, kept_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        write.call("llvm.prefetch.p0", ir.VoidType(), address, for_reading, kept_close, is_data)

    return types.void(matrix, types.intp, types.intp), generate


multiply_tile: Any = intrinsic(_multiply_tile)
transpose_squares: Any = intrinsic(_transpose_squares)
prefetch: Any = intrinsic(_prefetch)
