"""What compiled code knows of Python: functions of CPython's stable ABI, and an object's type in its header."""

from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, compiled, external, global_record, inlined, rows, stack_words, words
from ringcoll.kernels.layouts import python, record

interpreter = global_record("interpreter_record", python.Interpreter)
array_at, job_at, method_at, tally_at = map(rows, (python.ArrayObject, python.Job, python.Method, python.Tally))
listed_at, meaning_at = rows(record.Listed), rows(record.Meaning)
_bucket_of = compiled(record.bucket_of)

_keep, _drop = external("Py_IncRef", 1), external("Py_DecRef", 1)
as_word, from_word = external("PyLong_AsLong", 1), external("PyLong_FromLong", 1)
hash_of = external("PyObject_Hash", 1)
call_alone, call_with = external("PyObject_CallNoArgs", 1), external("PyObject_Vectorcall", 4)
attribute_of, item_of = external("PyObject_GetAttr", 2), external("PyObject_GetItem", 2)
dict_item, allocate = external("PyDict_GetItem", 2), external("PyType_GenericAlloc", 2)
new_tuple, tuple_size = external("PyTuple_New", 1), external("PyTuple_Size", 1)
tuple_item, set_tuple_item = external("PyTuple_GetItem", 2), external("PyTuple_SetItem", 3)
new_list, list_size, as_list = external("PyList_New", 1), external("PyList_Size", 1), external("PySequence_List", 1)
list_item, set_list_item = external("PyList_GetItem", 2), external("PyList_SetItem", 3)
new_bytes, bytes_size = external("PyBytes_FromStringAndSize", 2), external("PyBytes_Size", 1)
bytes_data = external("PyBytes_AsString", 1)
release_buffer = external("PyBuffer_Release", 1)
error_occurred, clear_error = external("PyErr_Occurred", 0), external("PyErr_Clear", 0)
no_memory = external("PyErr_NoMemory", 0)
release_interpreter, acquire_interpreter = external("PyEval_SaveThread", 0), external("PyEval_RestoreThread", 1)
this_thread = external("pthread_self", 0)
_is_true, _is_subtype = external("PyObject_IsTrue", 1), external("PyType_IsSubtype", 2)
_in_set, _compare_text = external("PySet_Contains", 2), external("PyUnicode_Compare", 2)
_get_buffer, _check_signals = external("PyObject_GetBuffer", 3), external("PyErr_CheckSignals", 0)
_fetch, _normalise = external("PyErr_Fetch", 3), external("PyErr_NormalizeException", 3)
_length = external("PyObject_Size", 1)
_bind = external("PyMethod_New", 2)
_STACK_ARGUMENTS = 8
_restore = external("PyErr_Restore", 3)
_get_trace, _set_trace = external("PyException_GetTraceback", 1), external("PyException_SetTraceback", 2)


@compiled
def keep(value: int) -> None:
    if value:
        _keep(value)


@compiled
def drop(value: int) -> None:
    if value:
        _drop(value)


@compiled
def type_of(value: int) -> int:
    return words(value)[1]


@compiled
def kept(value: int) -> int:
    keep(value)
    return value


@compiled
def is_instance(value: int, kind: int) -> bool:
    return type_of(value) == kind or _is_subtype(type_of(value), kind) & C_INT != 0


@compiled
def in_set(members: int, value: int) -> bool:
    return _in_set(members, value) & C_INT == 1


@compiled
def is_same_text(a: int, b: int) -> bool:
    return _compare_text(a, b) & C_INT == 0


@compiled
def truth_of(value: int) -> int:
    """Of an argument that may be absent. It is above one if that raised."""
    return _is_true(value) & C_INT if value else 0


@compiled
def is_given(value: int) -> bool:
    return value != 0 and value != interpreter().none


@compiled
def get_buffer(value: int, export: int, flags: int) -> bool:
    if _get_buffer(value, export, flags) & C_INT:
        clear_error()
        return False
    return True


@compiled
def handlers_raised() -> bool:
    """Run the handlers of the signals that have come."""
    return _check_signals() & C_INT != 0


@compiled
def has_length(value: int) -> bool:
    if _length(value) < 0:
        clear_error()
        return False
    return True


@compiled
def length_of(sequence: int) -> int:
    """Of a list or a tuple."""
    return list_size(sequence) if is_instance(sequence, interpreter().list_type) else tuple_size(sequence)


@compiled
def member_of(sequence: int, index: int) -> int:
    is_tuple = type_of(sequence) == interpreter().tuple_type or not is_instance(sequence, interpreter().list_type)
    return tuple_item(sequence, index) if is_tuple else list_item(sequence, index)


@compiled
def call_objects(function: int, first: int, second: int) -> int:
    """Call with one object, or two."""
    vector = stack_words(2)
    words(vector)[0], words(vector)[1] = first, second
    return call_with(function, vector, 2 if second else 1, 0)


@compiled
def call_word(function: int, word: int, value: int) -> int:
    """Call with a number, and an object if there is one."""
    number = from_word(word)
    result = call_objects(function, number, value) if number else 0
    drop(number)
    return result


@compiled
def taken_word(number: int) -> int:
    """The value of an integer, whose reference this takes over. Null gives zero."""
    word = as_word(number) if number else 0
    drop(number)
    return word


@compiled
def take_error() -> int:
    """The exception that is being raised, which then no longer is."""
    parts = stack_words(3)
    _fetch(parts, parts + 8, parts + 16)
    _normalise(parts, parts + 8, parts + 16)
    if words(parts)[2]:
        _set_trace(words(parts)[1], words(parts)[2])
    drop(words(parts)[0])
    drop(words(parts)[2])
    return words(parts)[1]


@compiled
def raise_error(error: int) -> int:
    """Takes over the reference. Returns null."""
    _restore(kept(type_of(error)), error, _get_trace(error))
    return 0


@compiled
def set_slot(owner: int, offset: int, value: int) -> None:
    """Takes over the reference."""
    before = words(owner + offset)[0]
    words(owner + offset)[0] = value
    drop(before)


@compiled
def first_listed(index: int, key: int) -> int:
    return words(index)[_bucket_of(key)]


@compiled
def find(index: int, key: int) -> int:
    """The address of a record with this key, or zero."""
    address = first_listed(index, key)
    while address and listed_at(address, 0).key != key:
        address = listed_at(address, 0).next
    return address


@inlined
def bind_arguments(method: Any, vector: int, count: int, names: int, values: int) -> bool:
    """Put a vectorcall's arguments in their places among `values`. Returns False if they do not fit the signature."""
    given = 0
    if count > method.positional_count:
        return False
    for index in range(count + (tuple_size(names) if names else 0)):
        parameter = index
        if index >= count:
            name, parameter = tuple_item(names, index - count), 0
            while parameter < method.parameter_count and words(method.names)[parameter] != name:
                parameter += 1
            if parameter == method.parameter_count:  # a name that was made at run time is not interned
                parameter = 0
                while parameter < method.parameter_count and not is_same_text(words(method.names)[parameter], name):
                    parameter += 1
        if parameter == method.parameter_count or given >> words(method.places)[parameter] & 1:
            return False
        words(values)[words(method.places)[parameter]] = words(vector)[index]
        given |= 1 << words(method.places)[parameter]
    return given & method.required == method.required


@compiled
def call_on(function: int, owner: int, vector: int, count: int, names: int) -> int:
    """Call a function as a method of `owner`, with a vectorcall's arguments."""
    total, room = count + (tuple_size(names) if names else 0), stack_words(_STACK_ARGUMENTS)
    if total >= _STACK_ARGUMENTS:
        bound = _bind(function, owner)
        result = call_with(bound, vector, count, names) if bound else 0
        drop(bound)
        return result
    words(room)[0] = owner
    for index in range(total):
        words(room)[index + 1] = words(vector)[index]
    return call_with(function, room, count + 1, names)
