// Prints what an interpreter's headers say for each name in stanch-abi's `cpython` module.

#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <structmember.h>

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

#include <pycore_gc.h>
#include <pycore_moduleobject.h>
#if SINCE(11)
#include <pycore_code.h>
#include <pycore_frame.h>
#endif
#if SINCE(14)
#include <pycore_interpframe.h>
#include <pycore_stackref.h>
#endif

#define NUMBER(name, number) printf("%s %zu\n", name, (size_t)(number))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))
#define ABSENT(name) printf("%s absent\n", name)
#define END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

static void objects(void) {
    FIELD("offset::OBJECT_REFCOUNT", PyObject, ob_refcnt);
    FIELD("offset::OBJECT_TYPE", PyObject, ob_type);
    NUMBER("size::OBJECT_HEADER", sizeof(PyObject));
    NUMBER("size::GC_HEADER", sizeof(PyGC_Head));
    FIELD("offset::LIST_ITEMS", PyListObject, ob_item);
    FIELD("tuple_items", PyTupleObject, ob_item);
    FIELD("offset::DICT_KEYS", PyDictObject, ma_keys);
    FIELD("offset::DICT_VALUES", PyDictObject, ma_values);
    FIELD("offset::SET_LENGTH", PySetObject, used);
    FIELD("offset::SET_TABLE", PySetObject, table);
    FIELD("offset::TEXT_STATE", PyASCIIObject, state);
    NUMBER("ascii_characters", sizeof(PyASCIIObject));
    PyASCIIObject compact = {.state.compact = 1}, ascii = {.state.ascii = 1};
    NUMBER("value::TEXT_COMPACT", *(unsigned char *)&compact.state);
    NUMBER("value::TEXT_ASCII", *(unsigned char *)&ascii.state);
    NUMBER("offset::TEXT_BUFFERS", END_OF(PyASCIIObject, hash) + sizeof(void *));
    FIELD("offset::FUNCTION_GLOBALS", PyFunctionObject, func_globals);
    FIELD("offset::FUNCTION_CODE", PyFunctionObject, func_code);
    FIELD("offset::METHOD_FUNCTION", PyMethodObject, im_func);
    FIELD("offset::MODULE_DICT", PyModuleObject, md_dict);
    FIELD("offset::TRACEBACK_NEXT", PyTracebackObject, tb_next);
    FIELD("offset::EXCEPTION_ARGS", PyBaseExceptionObject, args);
    FIELD("exception_traceback", PyBaseExceptionObject, traceback);
    FIELD("exception_context", PyBaseExceptionObject, context);
    FIELD("exception_cause", PyBaseExceptionObject, cause);
    NUMBER("value::ALLOCATOR_MEMORY", PYMEM_DOMAIN_MEM);
    NUMBER("value::ALLOCATOR_OBJECT", PYMEM_DOMAIN_OBJ);
}

static void types(void) {
    FIELD("offset::TYPE_NAME", PyTypeObject, tp_name);
    FIELD("offset::TYPE_BASIC_SIZE", PyTypeObject, tp_basicsize);
    FIELD("offset::TYPE_ITEM_SIZE", PyTypeObject, tp_itemsize);
    FIELD("offset::TYPE_DEALLOC", PyTypeObject, tp_dealloc);
    FIELD("offset::TYPE_AS_BUFFER", PyTypeObject, tp_as_buffer);
    FIELD("offset::TYPE_FLAGS", PyTypeObject, tp_flags);
    FIELD("offset::TYPE_TRAVERSE", PyTypeObject, tp_traverse);
    FIELD("offset::TYPE_WEAKLIST_OFFSET", PyTypeObject, tp_weaklistoffset);
    FIELD("offset::TYPE_ITER_NEXT", PyTypeObject, tp_iternext);
    FIELD("offset::TYPE_MEMBERS", PyTypeObject, tp_members);
    FIELD("offset::TYPE_BASE", PyTypeObject, tp_base);
    FIELD("offset::TYPE_DICT", PyTypeObject, tp_dict);
    FIELD("offset::TYPE_DICT_OFFSET", PyTypeObject, tp_dictoffset);
    FIELD("offset::BUFFER_PROCS_GET", PyBufferProcs, bf_getbuffer);
    FIELD("offset::MEMBER_NAME", PyMemberDef, name);
    FIELD("offset::MEMBER_TYPE", PyMemberDef, type);
    FIELD("offset::MEMBER_OFFSET", PyMemberDef, offset);
    NUMBER("size::MEMBER", sizeof(PyMemberDef));
    NUMBER("value::MEMBER_OBJECT", T_OBJECT);
    NUMBER("value::MEMBER_OBJECT_EX", T_OBJECT_EX);
    NUMBER("flag::HEAP_TYPE", Py_TPFLAGS_HEAPTYPE);
    NUMBER("flag::HAS_GC", Py_TPFLAGS_HAVE_GC);
    NUMBER("flag::LONG", Py_TPFLAGS_LONG_SUBCLASS);
    NUMBER("flag::LIST", Py_TPFLAGS_LIST_SUBCLASS);
    NUMBER("flag::TUPLE", Py_TPFLAGS_TUPLE_SUBCLASS);
    NUMBER("flag::UNICODE", Py_TPFLAGS_UNICODE_SUBCLASS);
    NUMBER("flag::DICT", Py_TPFLAGS_DICT_SUBCLASS);
    NUMBER("flag::EXCEPTION", Py_TPFLAGS_BASE_EXC_SUBCLASS);
    NUMBER("flag::TYPE", Py_TPFLAGS_TYPE_SUBCLASS);
#if SINCE(12)
    NUMBER("flag::MANAGED_DICT", Py_TPFLAGS_MANAGED_DICT);
    NUMBER("flag::MANAGED_WEAKREF", Py_TPFLAGS_MANAGED_WEAKREF);
    NUMBER("preheader_flags", Py_TPFLAGS_PREHEADER);
#elif SINCE(11)
    NUMBER("flag::MANAGED_DICT", Py_TPFLAGS_MANAGED_DICT);
    ABSENT("flag::MANAGED_WEAKREF");
    NUMBER("preheader_flags", Py_TPFLAGS_MANAGED_DICT);
#else
    ABSENT("flag::MANAGED_DICT");
    ABSENT("flag::MANAGED_WEAKREF");
    NUMBER("preheader_flags", 0);
#endif
}

#if SINCE(11)
static void frames(void) {
    FIELD("frame_previous", _PyInterpreterFrame, previous);
    FIELD("frame_globals", _PyInterpreterFrame, f_globals);
    FIELD("frame_locals", _PyInterpreterFrame, localsplus);
    FIELD("frame_owner[0]", _PyInterpreterFrame, owner);
    FIELD("code_start", PyCodeObject, co_code_adaptive);
    FIELD("code_slot_names[0]", PyCodeObject, co_localsplusnames);
    FIELD("offset::FRAME_OBJECT_FRAME", PyFrameObject, f_frame);
    ABSENT("offset::FRAME_OBJECT_STATE");
    ABSENT("value::FRAME_SUSPENDED");
    FIELD("offset::FRAME_CHUNK_PREVIOUS", _PyStackChunk, previous);
    FIELD("offset::FRAME_CHUNK_SIZE", _PyStackChunk, size);
    FIELD("thread_chunk", PyThreadState, datastack_chunk);
    NUMBER("value::FIRST_SHIM_OWNER", FRAME_OWNED_BY_FRAME_OBJECT + 1);
#if SINCE(13)
    FIELD("current_frame[0]", PyThreadState, current_frame);
    FIELD("frame_code", _PyInterpreterFrame, f_executable);
    FIELD("instruction_pointer", _PyInterpreterFrame, instr_ptr);
    NUMBER("size::FRAME_POINTERS", END_OF(_PyInterpreterFrame, instr_ptr));
#else
    FIELD("current_frame[0]", PyThreadState, cframe);
    FIELD("current_frame[1]", _PyCFrame, current_frame);
    FIELD("frame_code", _PyInterpreterFrame, f_code);
    FIELD("instruction_pointer", _PyInterpreterFrame, prev_instr);
    NUMBER("size::FRAME_POINTERS", END_OF(_PyInterpreterFrame, prev_instr));
#endif
}
#else
static void frames(void) {
    FIELD("current_frame[0]", PyThreadState, frame);
    FIELD("frame_previous", PyFrameObject, f_back);
    FIELD("frame_code", PyFrameObject, f_code);
    FIELD("frame_globals", PyFrameObject, f_globals);
    FIELD("frame_locals", PyFrameObject, f_localsplus);
    FIELD("instruction_index", PyFrameObject, f_lasti);
    FIELD("code_slot_names[0]", PyCodeObject, co_varnames);
    FIELD("code_slot_names[1]", PyCodeObject, co_cellvars);
    FIELD("code_slot_names[2]", PyCodeObject, co_freevars);
    NUMBER("size::FRAME_POINTERS", END_OF(PyFrameObject, f_locals));
    ABSENT("offset::FRAME_OBJECT_FRAME");
    FIELD("offset::FRAME_OBJECT_STATE", PyFrameObject, f_state);
    NUMBER("value::FRAME_SUSPENDED", (unsigned char)FRAME_SUSPENDED);
    ABSENT("offset::FRAME_CHUNK_PREVIOUS");
    ABSENT("offset::FRAME_CHUNK_SIZE");
    ABSENT("size::FRAME_CHUNK");
    ABSENT("thread_chunk");
    ABSENT("value::FIRST_SHIM_OWNER");
}
#endif

int main(void) {
    objects();
    types();
    frames();
    FIELD("thread_id", PyThreadState, thread_id);
#if !SINCE(12)
    FIELD("thread_tracer[0]", PyThreadState, c_tracefunc);
    FIELD("thread_tracer[1]", PyThreadState, c_traceobj);
    NUMBER("value::YIELD_OPCODE", YIELD_VALUE);
#else
    ABSENT("value::YIELD_OPCODE");
#endif
    NUMBER("size::CODE_UNIT", sizeof(_Py_CODEUNIT));
    NUMBER("value::TRACE_CALL", PyTrace_CALL);
    NUMBER("value::TRACE_LINE", PyTrace_LINE);
    NUMBER("value::TRACE_RETURN", PyTrace_RETURN);
#if SINCE(14)
    NUMBER("slot_tags", Py_TAG_BITS);
#else
    NUMBER("slot_tags", 0);
#endif
}
