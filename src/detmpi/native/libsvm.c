/* LIBSVM lines in their usual form. Anything else, a fault included, is left to data/readers/libsvm.py. */
#include "kernels.h"

#include <math.h>

static int is_digit(char c) { return c >= '0' && c <= '9'; }

static const char *past_blanks(const char *at)
{
    while (*at == ' ' || *at == '\t' || *at == '\n')
        at++;
    return at;
}

/* Where the next token starts; NULL if this one is no number of at most that size. */
static const char *read_number(const char *at, double largest, double *value)
{
    char *end = (char *)at + 1;
    if (is_digit(*at) && (*end == ' ' || !*end)) {
        *value = *at - '0'; /* most values are a lone 1 */
    } else if ((*value = PyOS_string_to_double(at, &end, NULL)) == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return NULL;
    }
    const char *next = past_blanks(end);
    return fabs(*value) <= largest && (next > end || !*end) ? next : NULL;
}

PyObject *scan_libsvm(PyObject *module, PyObject *args)
{
    PyObject *lines, *result = NULL;
    long long first, most_index;
    double largest;
    if (!PyArg_ParseTuple(args, "O!LLd", &PyList_Type, &lines, &first, &most_index, &largest))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(lines), room = 1, rows = 0, pairs = 0, size;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyUnicode_AsUTF8AndSize(PyList_GET_ITEM(lines, i), &size))
            return NULL;
        room += size / 4 + 1; /* a pair and its blank take four characters */
    }
    double *labels = malloc(8 * room), *values = malloc(8 * room);
    int64_t *lengths = malloc(8 * room), *numbers = malloc(8 * room);
    int32_t *indices = malloc(4 * room);
    if (!(labels && values && lengths && numbers && indices)) {
        PyErr_NoMemory();
        goto done;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *line = PyUnicode_AsUTF8AndSize(PyList_GET_ITEM(lines, i), &size);
        const char *at = past_blanks(line), *end = line + size;
        if (at == end || *at == '#')
            continue;
        Py_ssize_t start = pairs;
        long long previous = -1;
        at = read_number(at, largest, labels + rows);
        while (at && is_digit(*at)) {
            long long index = 0;
            while (is_digit(*at) && index <= most_index)
                index = 10 * index + *at++ - '0';
            int sound = *at == ':' && previous < index && index <= most_index;
            at = sound ? read_number(at + 1, largest, values + pairs) : NULL;
            indices[pairs++] = previous = index;
        }
        if (!at || (at != end && *at != '#')) {
            result = Py_NewRef(Py_None);
            goto done;
        }
        lengths[rows] = pairs - start;
        numbers[rows++] = first + i;
    }
    result = Py_BuildValue("y#y#y#y#y#", labels, 8 * rows, indices, 4 * pairs, values, 8 * pairs,
                           lengths, 8 * rows, numbers, 8 * rows);
done:
    free(labels), free(values), free(lengths), free(numbers), free(indices);
    return result;
}
