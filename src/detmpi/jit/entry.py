"""A kernel's entry: a C function that CPython calls, and that unpacks its arguments.

It takes the place of Numba's dispatcher, which lives in Numba's own extension modules.
"""

import ctypes
import sys
from collections.abc import Iterator
from functools import reduce
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from detmpi.jit.language import ArrayType
from detmpi.jit.signature import Record, Signature

_POINTER, _INT, _CHAR = cgutils.voidptr_t, cgutils.int32_t, cgutils.int8_t
_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400
# For each kind of number: its type in Numba, and the function of CPython that reads it.
_NUMBERS = {
    bool: (types.boolean, "PyObject_IsTrue", _INT),
    int: (types.int64, "PyLong_AsLongLong", ir.IntType(64)),
    float: (types.float64, "PyFloat_AsDouble", ir.DoubleType()),
    np.uint64: (types.uint64, "PyLong_AsUnsignedLongLongMask", ir.IntType(64)),
}


class _Dtype(ctypes.Structure):
    """The start of PyArray_Descr in NumPy 2's C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("scalar", ctypes.c_void_p),
        ("kind", ctypes.c_char),
        ("code", ctypes.c_char),
        ("byteorder", ctypes.c_char),
        ("number", ctypes.c_int),
        ("flags", ctypes.c_uint64),
        ("itemsize", ctypes.c_ssize_t),
    )


class _Ndarray(ctypes.Structure):
    """Likewise of PyArrayObject."""

    _fields_ = (
        ("head", ctypes.c_char * (object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


def c_function(kernel: Any, signature: Signature) -> Any:
    """Of the form METH_FASTCALL. Its `self` holds np.ndarray, and then the bound leaves."""
    kinds = *signature.bound, *signature.free
    kernel.compile(tuple(_numba_type(kernel.typingctx, kind) for kind in kinds))
    [result] = kernel.overloads.values()
    form = types.voidptr(types.voidptr, types.CPointer(types.voidptr), types.intp)

    @intrinsic
    def call(_: Any, bound: Any, arguments: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
            context.add_linking_libs([result.library])
            return _Entry(context, builder, signature).generate(result, *given)

        return form, generate

    return numba.cfunc(form, _nrt=False)(lambda bound, given, count: call(bound, given, count))


def _numba_type(typing: Any, kind: Any) -> Any:
    if isinstance(kind, ArrayType):
        item = numba.from_dtype(np.dtype(kind.dtype))
        return types.Array(item, kind.ndim, "C", readonly=not kind.writable)
    if isinstance(kind, Record):
        fields = [_numba_type(typing, field) for field in kind.fields]
        return types.BaseTuple.from_types(fields, kind.kind)
    if kind is None or isinstance(kind, FunctionType):
        typing.refresh()
        return typing.resolve_value_type(kind)
    return _NUMBERS[kind][0]


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [cgutils.intp_t(kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


class _Entry:
    """Writes the function's instructions."""

    def __init__(self, context: Any, builder: Any, signature: Signature) -> None:
        self._context, self._builder, self._signature = context, builder, signature
        self._python, self._name = context.get_python_api(builder), signature.kernel.__name__

    def generate(self, kernel: Any, bound: Any, given: Any, count: Any) -> Any:
        context, builder, python = self._context, self._builder, self._python
        free = self._signature.free
        self._require(self._equals(count, len(free)), f"takes {len(free)} arguments")
        self._ndarray = python.tuple_getitem(bound, 0)
        leaves = (python.tuple_getitem(bound, place) for place in range(1, 2**31))
        arguments, types_of = [], iter(kernel.signature.args)
        for kind in self._signature.bound:  # the signature was read from these, so they fit
            arguments.append(self._unpack(kind, next(types_of), leaves))
        names = self._signature.kernel.__code__.co_varnames[len(arguments) :]
        for place, (name, kind) in enumerate(zip(names, free, strict=False)):
            value = builder.load(cgutils.gep(builder, given, place))
            if isinstance(kind, ArrayType):
                self._check_array(name, kind, value)
            arguments.append(self._unpack(kind, next(types_of), iter([value])))

        thread = python.save_thread()
        status, value = context.call_internal_no_propagate(
            builder, kernel.fndesc, kernel.signature, arguments
        )
        python.restore_thread(thread)
        self._require(status.is_ok, "was given sizes or indices that do not fit", "ValueError")
        if (returned := types.unliteral(kernel.signature.return_type)) == types.none:
            return python.make_none()
        return python.from_native_value(returned, value)  # a number

    def _unpack(self, kind: Any, numba_type: Any, objects: Iterator[Any]) -> Any:
        context, builder, python = self._context, self._builder, self._python
        if isinstance(kind, Record):
            each = zip(kind.fields, numba_type, strict=True)
            fields = [self._unpack(*field, objects) for field in each]
            return context.make_tuple(builder, numba_type, fields)
        if kind is None or isinstance(kind, FunctionType):
            return context.get_dummy_value()
        if isinstance(kind, ArrayType):
            return self._array(kind, numba_type, next(objects))
        number = self._call(*_NUMBERS[kind][1:], next(objects))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, python.err_occurred())):
            self._fail()
        return cgutils.is_true(builder, number) if kind is bool else number

    def _check_array(self, name: str, kind: ArrayType, array: Any) -> None:
        builder, wanted = self._builder, np.dtype(kind.dtype)
        adjectives = "writable contiguous" if kind.writable else "contiguous"
        fault = f"needs a {adjectives} {kind.ndim}-dimensional array of {wanted} for `{name}`"
        of_type = self._read(array, _Ndarray.type, _POINTER)
        is_array = self._call("PyType_IsSubtype", _INT, of_type, self._ndarray)
        self._require(self._equals(is_array, 1), fault)
        dtype = self._read(array, _Ndarray.dtype, _POINTER)
        flags = _CONTIGUOUS | _ALIGNED | _WRITABLE * kind.writable
        swapped = ord(">" if sys.byteorder == "little" else "<")
        conditions = (
            self._equals(self._read(array, _Ndarray.ndim, _INT), kind.ndim),
            self._equals(builder.and_(self._read(array, _Ndarray.flags, _INT), _INT(flags)), flags),
            self._equals(self._read(dtype, _Dtype.kind, _CHAR), ord(wanted.kind)),
            self._equals(self._read(dtype, _Dtype.itemsize, cgutils.intp_t), wanted.itemsize),
            builder.not_(self._equals(self._read(dtype, _Dtype.byteorder, _CHAR), swapped)),
        )
        self._require(reduce(builder.and_, conditions), fault)

    def _array(self, kind: ArrayType, numba_type: Any, array: Any) -> Any:
        builder = self._builder
        lengths = self._read(array, _Ndarray.shape, cgutils.intp_t.as_pointer())
        shape = [builder.load(cgutils.gep(builder, lengths, axis)) for axis in range(kind.ndim)]
        data = self._read(array, _Ndarray.data, _POINTER)
        return array_at(self._context, builder, numba_type, data, shape)

    def _call(self, name: str, returns: ir.Type, *objects: Any) -> Any:
        form = ir.FunctionType(returns, [_POINTER] * len(objects))
        function = cgutils.get_or_insert_function(self._builder.module, form, name)
        return self._builder.call(function, objects)

    def _read(self, structure: Any, field: Any, kind: ir.Type) -> Any:
        place = cgutils.gep(self._builder, structure, field.offset)
        return self._builder.load(self._builder.bitcast(place, kind.as_pointer()))

    def _equals(self, value: Any, number: int) -> Any:
        return self._builder.icmp_signed("==", value, value.type(number))

    def _require(self, holds: Any, fault: str, error: str = "TypeError") -> None:
        with cgutils.if_unlikely(self._builder, self._builder.not_(holds)):
            variable = self._python.get_c_object(f"PyExc_{error}")
            kind = self._builder.load(self._builder.bitcast(variable, _POINTER.as_pointer()))
            self._python.err_set_string(kind, f"the kernel {self._name} {fault}")
            self._fail()

    def _fail(self) -> None:
        """Return NULL to CPython, with the exception that is set."""
        self._context.call_conv.return_value(self._builder, _POINTER(None))
