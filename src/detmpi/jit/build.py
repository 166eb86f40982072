"""The compiler's process: it reads signatures, and answers each with an object file."""

import gc
import os
import pickle
import select
import sys
from contextlib import suppress
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, register_jitable, type_callable

from detmpi.jit import entry, language, machine
from detmpi.jit.signature import Signature

# Without Numba's runtime, the code needs nothing but Python and the C library.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_known: set[Any] = {language.stack, language.copy}  # to Numba
IDLE_SECONDS = 10  # after which it ends, to give back its memory


def object_file(signature: Signature, symbol: str, has_asserts: bool) -> bytes:
    """Under `python -O` a rank's functions have no asserts, and so another digest than here."""
    if has_asserts and not symbol.endswith(signature.digest(*machine.context())):
        sys.exit("its source has changed since this process imported it")
    kernel, *helpers = signature.functions()
    for helper in helpers:
        if helper not in _known:
            _known.add(register_jitable(**_options(helper))(helper))
    function = entry.c_function(numba.njit(**_options(kernel))(kernel), signature)

    module = llvm.parse_assembly(function.inspect_llvm())
    for value in *module.functions, *module.global_variables:
        if value.name == function.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    target, tuning = machine.target(), llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    # LLVM would end a rank that cannot find a symbol.
    for needed in module.functions:
        if needed.is_declaration and needed.name.startswith(("numba_", "NRT_", "_numba")):
            sys.exit(f"it needs {needed.name} of Numba's runtime, which ranks do not load")
    return target.emit_object(module)


def _options(function: Any) -> dict[str, Any]:
    return _OPTIONS | {"fastmath": set(vars(function).get("fastmath", ())) or False}


@type_callable(language.stack)
def _type_stack(_: Any) -> Any:
    def vector(length: Any, dtype: Any) -> Any:
        is_known = isinstance(length, types.IntegerLiteral)
        return types.Array(dtype.instance_type, 1, "C") if is_known else None

    return vector


@lower_builtin(language.stack, types.IntegerLiteral, types.NumberClass)
def _lower_stack(context: Any, builder: Any, form: Any, _: Any) -> Any:
    vector, length = form.return_type, cgutils.intp_t(form.args[0].literal_value)
    with builder.goto_entry_block():
        data = builder.alloca(context.get_data_type(vector.dtype), length)
    data.align = 64
    return entry.array_at(context, builder, vector, data, [length])


@type_callable(language.copy)
def _type_copy(_: Any) -> Any:
    return lambda source, out: types.none if source.dtype == out.dtype and out.mutable else None


@lower_builtin(language.copy, types.Array, types.Array)
def _lower_copy(context: Any, builder: Any, form: Any, arguments: Any) -> Any:
    """The C library's copy does not first read the memory that it overwrites, as a loop does."""
    each = zip(form.args, arguments, strict=True)
    source, out = (context.make_array(kind)(context, builder, value) for kind, value in each)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", source.nitems, out.nitems)):
        context.call_conv.return_user_exc(builder, ValueError)
    cgutils.raw_memmove(builder, out.data, source.data, out.nitems, out.itemsize)
    return context.get_dummy_value()


if __name__ == "__main__":
    gc.set_threshold(10**6)  # collecting would take a fifth of the time
    with suppress(EOFError), os.fdopen(int(sys.argv[1]), "wb") as answers:
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
            pickle.dump(object_file(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
