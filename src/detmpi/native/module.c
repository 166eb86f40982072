/* The extension module. Each kernel has a NumPy or SciPy twin that the tests compare it with. */
#include "kernels.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

int borrow_doubles(PyObject *array, Py_buffer *view, Py_ssize_t count, int writable)
{
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    if (PyObject_GetBuffer(array, view, flags) < 0)
        return -1;
    if (strcmp(view->format, "d") == 0 && (count < 0 || view->len == count * 8))
        return 0;
    PyErr_Format(PyExc_ValueError, "expected %zd float64 values, got %zd of type '%s'",
                 count < 0 ? view->len / view->itemsize : count, view->len / view->itemsize,
                 view->format);
    PyBuffer_Release(view);
    return -1;
}

int expect_arguments(Py_ssize_t given, Py_ssize_t wanted)
{
    if (given == wanted)
        return 0;
    PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", wanted, given);
    return -1;
}

/* By default glibc hands a round's large temporaries back to the kernel, which must then fault
 * them in again. */
static PyObject *keep_freed_memory(PyObject *module, PyObject *unused)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"keep_freed_memory", keep_freed_memory, METH_NOARGS, "Let malloc reuse large buffers."},
    {"instruction_sets", instruction_sets, METH_NOARGS, "What this CPU runs, best last."},
    {"child", (PyCFunction)(void (*)(void))child_key, METH_FASTCALL, "randomness.child of integers."},
    {"scan_libsvm", scan_libsvm, METH_VARARGS,
     "scan_libsvm(lines, first_number, most_index, largest_value): five arrays, or None."},
    {"innovation", (PyCFunction)(void (*)(void))innovation, METH_FASTCALL,
     "innovation(now, before, believed, a): sketches.innovation, into `before`."},
    {"pick", (PyCFunction)(void (*)(void))pick, METH_FASTCALL,
     "pick(key, first_client, tau, d, vectors, out): each client's Rand-tau values."},
    {"spread", (PyCFunction)(void (*)(void))spread, METH_FASTCALL,
     "spread(key, first_client, tau, d, values, out, scale): add them back in place."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__kernels(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, sparse_functions) ||
                   PyModule_AddType(module, &GradientType) || PyModule_AddType(module, &QuantiserType) ||
                   PyModule_AddType(module, &StopwatchType)))
        Py_CLEAR(module);
    return module;
}
