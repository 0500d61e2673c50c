"""Whether a rank that has caught an error may then choose other collectives than the ranks that had none.

A flag is any name whose value may differ for the error: one that the skipped code or the handler sets,
itself or by a function that it reaches, or that is computed from a flag. It stops being one once the ranks
have agreed on it. A flag that is no local variable is shared: any function may test it, on any thread.
"""

import ast
import builtins
import copy
import functools
import gc
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

from _unstick_code import (
    Routine,
    allowance,
    bases_of,
    fields_of,
    is_programs,
    last_name,
    mentioned_in,
    names_in,
    routine_of,
    source_of,
    value_of,
    walk,
)
from _unstick_program import Program, class_of, holders_of
from _unstick_reach import (
    CALLED_UNNAMED,
    code_communicates,
    communicates,
    search_from,
)

AGREES = re.compile(r"all_?reduce|broadcast\w*")
CHANGES = re.compile(
    r"(append|extend|insert|add|update|set|put|pop|remove|discard|clear|cancel|release)\w*|[a-z]\w*_"
)
YIELDS = (ast.Yield, ast.YieldFrom)
JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
UNCHANGING = (type(None), str, bytes, int, float, tuple, type, ModuleType, FunctionType, property)
MOST_DEPTH = 4


def changed_by(nodes: Sequence[ast.AST]) -> Iterator[tuple[ast.AST, bool]]:
    """What is assigned to, or changed by a method of a container or a tensor; and whether in place."""
    for each in walk(nodes):
        if isinstance(getattr(each, "ctx", None), ast.Store | ast.Del):
            yield (each.value, True) if isinstance(each, ast.Subscript) else (each, False)
        elif isinstance(each, ast.Call):
            if last_name(each.func) == "setattr" and len(each.args) > 1:
                yield from ((ast.Attribute(each.args[0], it), False) for it in mentioned_in(each.args[1:2]))
            elif last_name(each.func) == "next" and each.args:
                yield each.args[0], True
            elif isinstance(each.func, ast.Attribute) and CHANGES.fullmatch(each.func.attr):
                yield each.func.value, True


def condition_of(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.BoolOp):
        return list(node.values[:-1])
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return list(node.generators)
    if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
        return [node.test]
    if isinstance(node, ast.For | ast.AsyncFor):
        return [node.iter]
    return [node.subject] if isinstance(node, ast.Match) else []


def chosen_by_condition(node: ast.AST) -> list[ast.AST]:
    condition = condition_of(node)
    return [each for each in ast.iter_child_nodes(node) if each not in condition]


def in_running_order(function: ast.AST, line: int) -> list[ast.AST]:
    """The nodes that may run after that line. Those above it come last, and only by a loop."""
    spans: dict[ast.AST, tuple[int, int]] = {
        each: (each.lineno, each.end_lineno or 0)
        for each in ast.walk(function)
        if isinstance(each, ast.stmt | ast.expr)
    }
    start = min(
        [
            line,
            *(
                first
                for each, (first, last) in spans.items()
                if isinstance(each, LOOPS) and first <= line <= last
            ),
        ]
    )
    later = [each for each, (_, last) in spans.items() if last >= start]
    return sorted(later, key=lambda each: (spans[each][1] < line, spans[each][0]))


class Shared:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.names: set[str] = set()
        self.objects: dict[int, object] = {}  # Those changed in place, which may have any number of names.

    def fork(self) -> "Shared":
        other = copy.copy(self)
        other.names, other.objects = set(self.names), dict(self.objects)
        return other

    def aliases(self, objects: list[object]) -> Iterator[str]:
        for holder in holders_of(*objects):
            fields = holder if type(holder) is dict else fields_of(holder)
            yield from (key for key, each in fields.items() if type(key) is str and id(each) in self.objects)

    def steers_elsewhere(self) -> bool:
        """In any function that reads one of these flags, whoever calls it."""
        tested, flags = self.program.tested, self.fork()
        while new := {*flags.names, *flags.objects} - tested:
            tested |= new
            new |= set(flags.aliases([each for key, each in flags.objects.items() if key in new]))
            for function in self.program.functions:
                code = function.__code__
                held = map(id, gc.get_referents(*function.__closure__ or (), function.__defaults__))
                if new.isdisjoint([*names_in(code), *code.co_freevars, *held]):
                    continue
                its = flags.fork()
                its.names |= {each for each in new if isinstance(each, str)}
                reader = Flags(routine_of(function), its)
                if reader.steers_from_start():
                    tested.clear()  # Whoever asks next must get the same answer.
                    return True
                flags.names |= its.names
                flags.objects |= its.objects
                if reader.has_result:
                    is_unnamed = function.__name__ in CALLED_UNNAMED or function.__name__.startswith("__")
                    self.program.results.add(class_of(function) if is_unnamed else function.__name__)
                    flags.names |= self.program.results
            self.names |= flags.names
        return False


class Flags:
    """Those of one run of a function."""

    def __init__(self, routine: Routine, shared: Shared, depth: int = MOST_DEPTH) -> None:
        self.code, self.scope = routine
        self.shared, self.depth = shared, depth
        inner = (each for each in self.code.co_consts if isinstance(each, CodeType) and "<" in each.co_name)
        self.variables = {name for each in (self.code, *inner) for name in each.co_varnames}
        self.variables -= {
            *self.code.co_cellvars,
            *(() if self.code.co_flags & inspect.CO_OPTIMIZED else self.code.co_names),
        }
        self.local: set[str] = set()
        self.tree: list[ast.AST] = []
        self.given: tuple[int, ...] = ()  # What its arguments name.
        self.called: set[str] = set()  # The calls that are under way, if their results are flags.
        self.has_result = False  # Whether what it returns or raises is a flag.

    def is_local(self, node: ast.AST) -> bool:
        while isinstance(node, ast.Subscript | ast.Starred):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.variables

    def mark(self, node: ast.AST, is_in_place: bool = False) -> None:
        value = value_of(node, self.scope) if is_in_place else None
        if last_name(node) not in ("", "self") and not issubclass(type(value), ModuleType):
            (self.local if self.is_local(node) else self.shared.names).add(last_name(node))
            if not issubclass(type(value), UNCHANGING):
                self.shared.objects[id(value)] = value

    def unmark(self, node: ast.AST) -> None:
        (self.local if self.is_local(node) else self.shared.names).discard(last_name(node))
        self.shared.objects.pop(id(value_of(node, self.scope)), None)

    def mark_written(self, nodes: Sequence[ast.AST]) -> set[str]:
        """Returns the names of what is changed in place."""
        changes = list(changed_by(nodes))
        for node, is_in_place in changes:
            if self.code.co_name != "__init__" or last_name(getattr(node, "value", node)) != "self":
                self.mark(node, is_in_place)
        in_place = {last_name(node) for node, is_in_place in changes if is_in_place}
        for each in (one for one in walk(nodes) if isinstance(one, ast.Assign)):
            if isinstance(each.targets[0], ast.Name) and each.targets[0].id in in_place:
                self.mark(each.value, is_in_place=True)  # The variable is another name for this.
        return in_place

    def mark_changes(self, nodes: Sequence[ast.AST]) -> None:
        """All that may differ if this code runs on some ranks only."""
        self.mark_written(nodes)
        calls = [each for each in walk(nodes) if isinstance(each, ast.Call)]
        if not calls:
            return
        search, values = search_from(calls, self.scope)
        for each in (one for one in values if type(one) is BuiltinFunctionType):
            if CHANGES.fullmatch(each.__name__) and not issubclass(type(each.__self__), UNCHANGING):
                self.shared.objects[id(each.__self__)] = each.__self__
        called = {last_name(each.func) for each in calls}
        for routine in search.routines:
            code = routine.code
            is_read = code.co_name in called or self.shared.program.has(routine.scope)
            tree = source_of(code) if is_read else None
            if tree and Flags(routine, self.shared).mark_written([tree]) & parameters_of(code):
                for call in (each for each in calls if last_name(each.func) == code.co_name):
                    for argument in arguments_of(call):
                        self.mark(argument, is_in_place=True)

    def names_flag(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute):
            return isinstance(node, ast.Constant) and node.value in self.shared.names  # As for getattr.
        if last_name(node) in self.called or last_name(node) in (
            self.local if self.is_local(node) else self.shared.names
        ):
            return True
        value = value_of(node, self.scope)
        return id(value) in self.shared.objects or (
            last_name(node) != "self"
            and any(it.__name__ in self.shared.names for it in bases_of(type(value)))
        )

    def parts_of(self, node: ast.AST) -> list[ast.AST]:
        """Without the name of a method such as `sum`, which is no use of a flag of that name."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            kinds = (dict, list, str, vars(sys.modules.get("torch", sys)).get("Tensor"))
            name = node.func.attr
            if name not in {*self.called, *self.shared.program.results} and any(
                hasattr(each, name) for each in kinds
            ):
                return [node.func.value, *arguments_of(node)]
        return list(ast.iter_child_nodes(node))

    def uses_flag(self, node: ast.AST) -> bool:
        return self.names_flag(node) or any(map(self.uses_flag, self.parts_of(node)))

    def is_flag(self, node: ast.AST) -> bool:
        """A function's result is one if the function reads one, unless it has the ranks agree."""
        parts = self.parts_of(node)
        if self.names_flag(node) or (
            isinstance(node, ast.Call) and node.func in parts and self.names_flag(node.func)
        ):
            return True
        for routine in self.callees(node):
            if any(map(AGREES.fullmatch, names_in(routine.code))):
                return False
            if self.depth and self.is_readable(routine):
                callee = Flags(routine, self.shared.fork(), self.depth - 1)
                if callee.steers_from_start() or callee.has_result:
                    return True
        return any(map(self.is_flag, parts))

    def is_readable(self, routine: Routine) -> bool:
        """Whether the function may learn of a flag that is not passed to it."""
        return not self.shared.names.isdisjoint([*names_in(routine.code), *routine.code.co_freevars])

    def callees(self, node: ast.AST) -> list[Routine]:
        """The program's function that a call or a property runs, if its name tells which."""
        named = node.func if isinstance(node, ast.Call) else node
        function = value_of(named, self.scope)
        owner = value_of(named.value, self.scope) if isinstance(named, ast.Attribute) else None
        if named is node:
            function = function.fget if type(function) is property else None
        elif type(function) in (MethodType, staticmethod, classmethod):
            function, owner = function.__func__, getattr(function, "__self__", owner)
        elif type(function) is not FunctionType and function is not None:
            names = ("__init__",) if issubclass(type(function), type) else ("forward", "__call__")
            methods = (inspect.getattr_static(function, each, None) for each in names)
            function, owner = next((each for each in methods if each is not None), None), function
        while type(function) is FunctionType and "__wrapped__" in vars(function):
            allowance.spend(1)
            function = vars(function)["__wrapped__"]
        if type(function) is FunctionType and is_programs(function.__module__):
            code, scope = routine_of(function)
            return [Routine(code, {**scope, "self": owner} if "self" in code.co_varnames else scope)]
        return []

    def is_opaque(self, call: ast.Call) -> bool:
        """Whether a call that has no callees may yet run the program's code."""
        if (value := value_of(call.func, self.scope)) is not None:
            return type(value) is functools.partial
        if isinstance(call.func, ast.Attribute):
            return bool(self.shared.program.named({call.func.attr}))
        return not isinstance(call.func, ast.Name) or call.func.id not in vars(builtins)

    def sources_of(self, nodes: Sequence[ast.AST]) -> list[ast.AST]:
        """The expressions that give this code's variables their values, for those that have none yet."""
        sources: list[ast.AST] = []
        wanted = {
            each.id for each in walk(nodes) if isinstance(each, ast.Name) and self.scope.get(each.id) is None
        }
        for each in walk(self.tree) if wanted else ():
            if isinstance(each, ast.For | ast.comprehension) and wanted & mentioned_in([each.target]):
                sources.append(each.iter)
            elif isinstance(each, ast.Assign) and wanted & mentioned_in(each.targets):
                # A call's result is seldom the function, and a loss would stand for its model.
                sources += [] if isinstance(each.value, ast.Call) else [each.value]
        return sources

    def communicates(self, nodes: Sequence[ast.AST]) -> bool:
        """Allows for variables that have no value yet."""
        unknown = [
            each.func
            for each in walk(nodes)
            if isinstance(each, ast.Call) and value_of(each.func, self.scope) is None and self.is_opaque(each)
        ]
        methods = self.shared.program.named(set(map(last_name, unknown))) if unknown else []
        bound = {last_name(each) for each, _ in changed_by(nodes)}
        if any(isinstance(each, ast.Name) and each.id not in bound for each in unknown):
            return True
        lacks_self = self.scope.get("self") is None and "self" in mentioned_in(nodes)
        owners = self.shared.program.owners_of(self.code) if lacks_self else []
        code = [*nodes, *self.sources_of(nodes), ast.Name("<methods>")]
        return any(
            communicates(code, {**self.scope, "self": each, "<methods>": methods})
            for each in owners or [self.scope.get("self")]
        )

    def steers_from_start(self) -> bool:
        """A function is read once for the same flags and the same `self`."""
        shared, read = self.shared, self.shared.program.read
        flags = frozenset([*shared.names, *shared.objects]), frozenset(self.local)
        key = id(self.code), id(self.scope.get("self")), flags, self.given
        if key not in read:
            tree = source_of(self.code)
            steers = self.steers(tree, 0) if tree else code_communicates(self.code, self.scope)
            read[key] = steers, self.has_result, shared.fork()
        steers, self.has_result, after = read[key]
        shared.names, shared.objects = set(after.names), dict(after.objects)
        return steers

    def steers(self, function: ast.AST, line: int) -> bool:
        """For the code after that line, and the functions that it calls. Updates the flags."""
        self.tree = [function]
        for node in in_running_order(function, line):
            allowance.spend(1)
            if isinstance(node, ast.Call):
                if self.steers_call(node):
                    return True
            elif isinstance(node, ast.Try | ast.With):
                if self.may_skip_rest(node):
                    return True
            elif any(map(self.is_flag, condition_of(node))):
                chosen = chosen_by_condition(node)
                jumps = {type(each) for each in ast.walk(node)} & {*JUMPS, ast.Assert}
                self.has_result |= bool(jumps - {ast.Break, ast.Continue})
                affected = [function] if jumps - {ast.Assert} else chosen
                # A generator that leaves an item out has its consumer skip a step.
                if any(isinstance(each, YIELDS) for each in walk(affected)) or self.communicates(affected):
                    return True
                self.mark_changes(chosen)
            elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value:
                self.has_result |= self.is_flag(node.value)
            elif isinstance(node, ast.Lambda) and self.code.co_name == "<lambda>":
                self.has_result |= self.is_flag(node.body)
            elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if self.is_flag(node.value):
                    self.mark_written(targets)
                elif self.uses_flag(node.value):
                    if any(self.steers_call(it) for it in ast.walk(node.value) if isinstance(it, ast.Call)):
                        return True
                    for each, _ in changed_by(targets):
                        self.unmark(each)
        return False

    def may_skip_rest(self, node: ast.Try | ast.With) -> bool:
        """Using a flag may raise, as when it is None, and a handler then skips the rest."""
        catches = node.handlers if isinstance(node, ast.Try) else "suppress" in mentioned_in(node.items)
        used = (at for at, each in enumerate(node.body) if self.uses_flag(each))
        return bool(catches) and self.communicates(node.body[next(used, len(node.body)) :])

    def steers_call(self, call: ast.Call) -> bool:
        if AGREES.fullmatch(last_name(call.func)):
            for each in arguments_of(call)[:1]:
                self.unmark(each)
            return False
        arguments = arguments_of(call)
        is_passed = any(map(self.uses_flag, arguments))
        # A flag may be the function itself, or pick it from a table.
        is_returned = last_name(call.func) in {*self.called, *self.shared.program.results}
        test = self.is_flag if isinstance(call.func, ast.Subscript) else self.names_flag
        if (
            not is_returned
            and call.func in self.parts_of(call)
            and test(call.func)
            and self.communicates([call.func])
        ):
            return True
        if not (is_passed or self.shared.names or self.shared.objects):
            return False
        if is_passed:
            self.mark_written([call])
        callees = self.callees(call)
        if not callees and self.is_opaque(call):
            if self.shared.steers_elsewhere():
                return True
            callees = self.candidates(call) if is_passed else []
        # A function that comes with a flag, as in `map`, may be called as often as the flag says.
        passed = [each for each in arguments if type(value_of(each, self.scope)) is FunctionType]
        if is_passed and not callees and passed and communicates(passed, self.scope):
            return True
        given = [it for each in walk(arguments) if (it := value_of(each, self.scope)) is not None]
        for code, scope in callees:
            if not (is_passed or self.is_readable(Routine(code, scope)) or self.shared.program.has(scope)):
                continue
            callee = Flags(
                Routine(code, {**scope, **dict.fromkeys(parameters_of(code), given)}),
                self.shared,
                self.depth - 1,
            )
            callee.local = parameters_of(code) if is_passed else set()
            callee.given = tuple(map(id, given))
            if self.depth == 0:
                if is_passed and code_communicates(code, callee.scope):
                    return True
            elif callee.steers_from_start():
                return True
        return False

    def candidates(self, call: ast.Call) -> list[Routine]:
        """What an opaque call may run: any method of that name, or else what its variable may be given."""
        if isinstance(call.func, ast.Attribute) and value_of(call.func, self.scope) is None:
            return list(map(routine_of, self.shared.program.named({call.func.attr})))
        values = search_from([call.func, *self.sources_of([call.func])], self.scope)[1]
        program = self.shared.program
        return [
            routine_of(each)
            for each in values
            if type(each) is FunctionType and program.has(each.__globals__)
        ]


def parameters_of(code: CodeType) -> set[str]:
    packs = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + packs]) - {"self"}


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]
