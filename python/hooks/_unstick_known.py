"""What is known to be harmless if only some ranks run it. All else that can't be read counts as harmful."""

import builtins
import re
import sys
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

from _unstick_code import bases_of, fields_of, is_programs, members_of

# Functions and classes, by the module that defines them. What they hold or are given is judged apart.
KNOWN = re.compile(
    r"""
    builtins\.(NoneType|ellipsis|NotImplementedType|method|cell|mappingproxy|dict_(keys|values|items)
        |traceback|(getset|member)_descriptor) | namedtuple_\w+\.<lambda>
    | (c?math|time|_?datetime|re|string|textwrap|pprint|reprlib|statistics|itertools|_?collections(\.abc)?
        |enum|_?abc|typing|numbers|copy|_?functools|(_|_py_)?warnings|traceback|logging|_?unstick\w*)\.\w+
    | contextlib\.(suppress|nullcontext|helper|inner|\w*ContextManager|ContextDecorator) | posix\.getpid
    | dataclasses\.(wrapper|replace) | json\.(dumps|loads) | gc\.collect | sys\.(exit|exc_info|exception)
    | types\.(SimpleNamespace|GenericAlias) | argparse\.(Namespace|_AttributeHolder) | _thread\.(lock|RLock)
    | tqdm\.(std|auto|asyncio|utils)\.\w+ | torch\.utils\.tensorboard\.writer\.SummaryWriter
    | numpy\.(ndarray|dtype|ufunc|generic|number|inexact|bool_?|(un)?(signed)?integer|floating
        |(u?int|float)\d+|(as)?array|zeros|ones|arange|concatenate|stack|where|mean|std|sum|min|max|argm(in|ax))
    | torch\.(Tensor|Size|dtype|device|layout|memory_format|[fi]info|is_tensor|_assert|\w+Error
        |(is|get)_\w+(enabled|dtype)|(functional|_tensor|return_types|_C\._(nn|linalg|fft|special))\.\w+
        |_C\.(TensorBase|_FunctionBase|(_Cuda)?(Stream|Event)(Base)?)|_jit_internal\.(fn|is_scripting)
        |jit\._trace\.is_tracing|compiler\.is_\w+|_dynamo\.eval_frame\.(OptimizedModule|compile_wrapper|_fn)
        |(amp\.\w+|autograd\.function|utils\.(_contextlib|checkpoint)|optim\.\w+)\.\w+)
    | torch\.nn\.(functional|parameter|utils\.rnn|modules\.\w+)\.(?!SyncBatchNorm)\w+
    | torch\.autograd\.(grad_mode\.(no_grad|enable_grad|inference_mode)|profiler\.record_function)
    | torch\.(cuda|accelerator)\.(synchronize|is_available|current_\w+|device(_count)?|get_device_\w+
        |ipc_collect|stream|StreamContext|(memory|nvtx|streams|amp\.autocast_mode)\.[a-zA-Z]\w+)
    | torch\.distributed\.(distributed_c10d\.)?(get_rank|get_world_size|is_initialized|is_available)
    """,
    re.VERBOSE,
)
# The other builtins are pure. A plain call of `getattr` or `vars` is judged by what it may give.
OPEN_BUILTINS = {"open", "input", "eval", "exec", "compile", "breakpoint", "memoryview", "__import__"}
OPEN_BUILTINS |= {"getattr", "setattr", "delattr", "vars", "globals", "locals"}
COLLECTIVE = re.compile(r"_?(all_?(reduce|gather|to_all)|reduce_scatter)\w*|backward|step|barrier")
# The members of known things that are not harmless.
HARMFUL = re.compile(
    COLLECTIVE.pattern + r"|requires_grad_|register_\w*hook|tofile|dump|from_file|ctypes"
    r"|_?load_(from_)?state_dict|_?reset_(parameters|running_stats)|add_(param_group|module)|to_empty"
    r"|tb_frame|f_(globals|locals)|__(subclasses|globals|builtins|getattribute)__"
)
CHANGES = re.compile(
    r"(append|extend|insert|add|set|put|pop|remove|discard|clear|release|acquire|move_to)\w*|[a-z]\w*_"
    r"|\w*update|sort|reverse|rotate|subtract|fill|resize|__(set|del|i)\w+__"
)
NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType)
UNKNOWN = object()  # Stands for code that can't be found.


def home_of(value: Any) -> str:
    """A wrapper takes on the `__module__` of what it wraps, so a function's globals are asked."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(type.__getattribute__(value, "__module__"))


def is_listed(value: object, module: object, name: str) -> bool:
    if vars(builtins).get(name) is value:
        return name not in OPEN_BUILTINS
    return bool(KNOWN.fullmatch(f"{module}.{name}"))


def is_readable(kind: type) -> bool:
    """Whether the class is the program's or an installed package's, and written in Python."""
    return is_programs(home_of(kind)) and not any(
        (type(each) in NATIVE_METHODS and each.__objclass__ is kind)  # type: ignore[attr-defined]
        or (type(each) is BuiltinFunctionType and each.__self__ is kind)
        for each in members_of(kind).values()
    )


def is_known_class(kind: type) -> bool:
    return all(is_listed(each, home_of(each), each.__name__) or is_readable(each) for each in bases_of(kind))


def is_known(value: Any) -> bool:
    """Of the value itself. The code of a function that can be read is judged apart."""
    kind = type(value)
    if value is UNKNOWN:
        return False
    if kind is FunctionType:
        home, name = home_of(value), value.__code__.co_name
        return not HARMFUL.fullmatch(name) and (is_programs(home) or is_listed(value, home, name))
    if kind is BuiltinFunctionType:
        if not issubclass(type(value.__self__), ModuleType | None):  # A method is as known as its object.
            return not HARMFUL.fullmatch(value.__name__) and is_known(value.__self__)
        is_operator = value.__qualname__.startswith("_VariableFunctionsClass.")
        name = value.__name__
        return not HARMFUL.fullmatch(name) if is_operator else is_listed(value, value.__module__, name)
    if kind in NATIVE_METHODS:
        return not HARMFUL.fullmatch(value.__name__) and is_known_class(value.__objclass__)
    if kind.__name__ in ("OpOverloadPacket", "OpOverload"):
        name = vars(value).get("_qualified_op_name") or vars(value).get("_name")
        return str(name).startswith(("aten::", "prims::"))
    if kind.__name__ == "_ArrayFunctionDispatcher":
        return is_listed(value, "numpy", str(fields_of(value).get("__name__")))
    if issubclass(kind, ModuleType) or value is sys.stdout or value is sys.stderr:
        return True
    if issubclass(kind, type):
        return is_known_class(value)
    # An iterator that only some ranks advance ends at different steps.
    is_iterator = any("__next__" in members_of(each) and not is_readable(each) for each in bases_of(kind))
    return is_known_class(kind) and not is_iterator
