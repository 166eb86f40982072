#ifndef DETMPI_KERNELS_H
#define DETMPI_KERNELS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>

/* Borrow a C-contiguous float64 array of exactly `count` items (any number if negative). */
int borrow_doubles(PyObject *array, Py_buffer *view, Py_ssize_t count, int writable);
int expect_arguments(Py_ssize_t given, Py_ssize_t wanted);

extern PyTypeObject GradientType, QuantiserType, StopwatchType;
int supported_sets(void); /* 1 for the baseline, 2 with AVX2, 3 with AVX-512 */
PyObject *instruction_sets(PyObject *module, PyObject *unused);
PyObject *child_key(PyObject *module, PyObject *const *args, Py_ssize_t nargs);
PyObject *scan_libsvm(PyObject *module, PyObject *args);
extern PyMethodDef sparse_functions[];
PyObject *innovation(PyObject *module, PyObject *const *args, Py_ssize_t nargs);
PyObject *pick(PyObject *module, PyObject *const *args, Py_ssize_t nargs);
PyObject *spread(PyObject *module, PyObject *const *args, Py_ssize_t nargs);

#endif
