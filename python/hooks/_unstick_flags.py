"""Whether a rank that has caught an error may then choose other collectives than the ranks that had none.

A flag is any name whose value may differ for the error: one that the skipped code or the handler sets,
itself or by a function that it reaches, or that is computed from a flag. It stops being one once the ranks
have agreed on it. A flag that is no local variable is shared: any function may test it, on any thread.
"""

import ast
import copy
import gc
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

from _unstick_code import (
    LOOPS,
    SUPPRESSES,
    YIELDS,
    Routine,
    allowance,
    arguments_of,
    bases_of,
    bindings_in,
    fields_of,
    has_line,
    is_generated,
    is_installed,
    is_programs,
    is_written,
    jumps_out_of,
    last_name,
    mentioned_in,
    names_in,
    routine_of,
    source_of,
    value_of,
    walk,
)
from _unstick_harm import Changes, is_a, may_harm
from _unstick_known import CHANGES, COLLECTIVE, home_of, is_known, is_readable
from _unstick_program import Program, class_of, holders_of
from _unstick_reach import Search, search_from
from _unstick_shapes import KEEPS_SHAPE, RESHAPES, shape_of, shape_of_value

AGREES = re.compile(r"all_reduce|broadcast(_object_list)?")
WORLD = re.compile(r"group=(None|([\w.]+\.)?group\.WORLD)|(op|src|device)=.*|async_op=False")
# What some methods of PyTorch's set, since its source is not read.
SET_BY = {"train": "training", "eval": "training", "zero_grad": "grad"}
JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
UNCHANGING = (type(None), str, bytes, int, float, tuple, type, ModuleType, FunctionType, property)
MOST_DEPTH = 4
COPY = "<copy>"  # Marks a scope that was made here.
TAKES_DATA = re.compile(rf"{AGREES.pattern}|{COLLECTIVE.pattern}|reduce|gather(_object)?")


def frame_variables() -> dict[int, object]:
    """The dictionaries in which Python shows a function's variables. Their keys name no fields."""
    found: dict[int, object] = allowance.found.setdefault("frame variables", {})
    return found


def changed_by(nodes: Sequence[ast.AST]) -> Iterator[tuple[ast.AST, bool]]:
    """What is assigned to, or changed by a method of a container or a tensor; and whether in place."""
    for each in walk(nodes):
        if is_written(each):
            yield (each.value, True) if isinstance(each, ast.Subscript) else (each, False)
        elif isinstance(each, ast.AugAssign):
            yield each.target, True
        elif isinstance(each, ast.keyword) and each.arg == "out":
            yield each.value, True
        elif isinstance(each, ast.Call) and isinstance(method := each.func, ast.Attribute):
            if CHANGES.fullmatch(method.attr):
                yield method.value, True
            elif method.attr in SET_BY:
                yield ast.Attribute(method.value, SET_BY[method.attr]), False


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


def in_running_order(function: ast.AST, line: int) -> list[ast.stmt | ast.expr]:
    """The nodes that may run after that line. A loop around it is gone round before it is left."""
    nodes = [each for each in ast.walk(function) if isinstance(each, ast.stmt | ast.expr)]
    loops = [each for each in nodes if isinstance(each, LOOPS) and has_line([each], line)]
    start = min([line, *(each.lineno for each in loops)])

    def place(node: ast.stmt | ast.expr) -> tuple[int, bool, int]:
        left = sum(not has_line([each], node.lineno) for each in loops)
        return left, (node.end_lineno or 0) < line, node.lineno

    return sorted((each for each in nodes if (each.end_lineno or 0) >= start), key=place)


def sure_to_run(block: Sequence[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """The simple statements that lie on every path from that line."""
    for each in (one for one in block if (one.end_lineno or 0) >= line):
        if isinstance(each, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return):
            if not any(condition_of(it) or isinstance(it, ast.Lambda) for it in ast.walk(each)):
                yield each
        elif isinstance(each, ast.With):
            if not any(SUPPRESSES.search(ast.unparse(it)) for it in each.items):
                yield from sure_to_run(each.body, line)
        elif not getattr(each, "handlers", ()):
            for part in (getattr(each, "body", ()), getattr(each, "orelse", ())):
                yield from sure_to_run(part, line) if has_line(part, line) else ()
        if jumps_out_of([each]) or any(isinstance(it, ast.Raise) and it.exc for it in ast.walk(each)):
            return


def early_steps(node: ast.AST, line: int) -> Iterator[ast.Attribute]:
    """The steps that may come after that line with no backward pass between, which makes gradients equal."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "step":
        yield node.func
    for _, field in ast.iter_fields(node):
        is_renewed = False
        for each in field if type(field) is list else [field]:
            is_renewed &= not (isinstance(each, ast.stmt) and has_line([each], line))
            if isinstance(each, ast.AST) and not is_renewed:
                yield from early_steps(each, line)
                sure = sure_to_run([each], 0) if isinstance(each, ast.stmt) else ()
                is_renewed = "backward" in mentioned_in(sure)


def is_plain_method(name: str) -> bool:
    kinds = (dict, list, set, str, vars(sys.modules.get("torch", sys)).get("Tensor"))
    return any(hasattr(each, name) for each in kinds)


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
            if COPY in fields or id(holder) in frame_variables():
                continue
            for key in [key for key, each in fields.items() if type(key) is str and id(each) in self.objects]:
                self.program.owners.setdefault(key, set()).add(fields.get("__name__", id(None)))
                yield key

    def steers_elsewhere(self) -> bool:
        """In any function that reads one of these flags, whoever calls it."""
        tested, flags = self.program.tested, self.fork()
        while new := {*flags.names, *flags.objects} - tested:
            tested |= new
            new |= set(flags.aliases([each for key, each in flags.objects.items() if key in new]))
            # Installed packages don't see the script's own variables.
            public = {each for each in new if self.program.owners.get(str(each)) != {"__main__"}}
            for function in self.program.functions:
                code = function.__code__
                held = map(id, gc.get_referents(*function.__closure__ or (), function.__defaults__))
                visible = public if is_installed(code) else new
                if not visible or visible.isdisjoint([*names_in(code), *code.co_freevars, *held]):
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
                    is_unnamed = function.__name__ == "forward" or function.__name__.startswith("__")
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
        self.local_shapes = shared.program.local_shapes.setdefault(self.code, {})
        self.tree: list[ast.AST] = []
        self.given: tuple[int, ...] = ()  # What its arguments name.
        self.has_varying = False  # Whether an argument's shape may depend on the error.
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
            if not self.is_local(node):
                owner = id(value_of(node.value, self.scope)) if isinstance(node, ast.Attribute) else None
                owners = self.shared.program.owners.setdefault(last_name(node), set())
                owners.add(owner or self.scope.get("__name__"))
            if not issubclass(type(value), UNCHANGING):
                self.shared.objects[id(value)] = value

    def unmark(self, node: ast.AST) -> None:
        """Agreement on one item, or on one object's field, says nothing of the others."""
        owners = self.shared.program.owners.get(last_name(node), set()) - {id(None)}
        if not isinstance(node, ast.Name | ast.Attribute) or (len(owners) > 1 and not self.is_local(node)):
            return
        (self.local if self.is_local(node) else self.shared.names).discard(last_name(node))
        self.shared.objects.pop(id(value_of(node, self.scope)), None)

    def shapes(self, node: ast.AST) -> set[object]:
        shapes = self.local_shapes if self.is_local(node) else self.shared.program.shapes
        return shapes.setdefault(last_name(node), set())

    def mark_shapes(self, nodes: Sequence[ast.AST]) -> None:
        """For code that runs on some ranks only."""
        for target, source in bindings_in(nodes):
            for each in (it for it in ast.walk(target) if is_written(it) and last_name(it)):
                before = value_of(each, self.scope)
                if not isinstance(each, ast.Subscript):
                    self.shapes(each).add(shape_of(source, nodes) if each is target else None)
                    self.shapes(each).update(() if before is None else [shape_of_value(before)])
                elif (
                    not is_a(value_of(each.value, self.scope), "TensorBase") and shape_of(source, nodes) != ()
                ):
                    self.mark_resized(each.value)
        for node in walk(nodes):
            if isinstance(node, ast.AugAssign) and shape_of(node.value, nodes) != ():
                changed = node.target.value if isinstance(node.target, ast.Subscript) else node.target
                if not is_a(value_of(changed, self.scope), "TensorBase"):
                    self.mark_resized(changed)
            elif (
                isinstance(node, ast.Attribute)
                and CHANGES.fullmatch(node.attr)
                and RESHAPES.fullmatch(node.attr)
            ):
                self.mark_resized(node.value)
            elif isinstance(node, ast.Subscript) and is_written(node):
                held, key = value_of(node.value, self.scope), getattr(node.slice, "value", None)
                if isinstance(node.ctx, ast.Del) or (is_a(held, "dict") and not dict.__contains__(held, key)):
                    self.mark_resized(node.value)

    def mark_resized(self, node: ast.AST) -> None:
        self.shapes(node).add(None)
        if not issubclass(type(value := value_of(node, self.scope)), UNCHANGING):
            self.shared.program.shapes[id(value)] = {None}

    def may_vary(self, node: ast.AST) -> bool:
        """Whether its shape may depend on the error, so that a collective would mix unlike buffers."""
        if not self.uses_flag(node) or shape_of(node) is not None:
            return False
        parts = [each for each in self.parts_of(node) if isinstance(each, ast.expr)]
        if isinstance(node, ast.Name | ast.Attribute):
            shapes = self.shapes(node) | self.shared.program.shapes.get(id(value_of(node, self.scope)), set())
            return len(shapes) > 1 or None in shapes or any(map(self.may_vary, parts))
        if isinstance(node, ast.Call):
            if callees := self.callees(node):
                shapes = self.shared.program.shapes.get(callees[0].code, set())
                return len(shapes) > 1 or None in shapes or any(map(self.may_vary, arguments_of(node)))
            function = value_of(node.func, self.scope)
            is_ours = type(function) is FunctionType and home_of(function).startswith("unstick")
            is_kept = is_ours or KEEPS_SHAPE.fullmatch(last_name(node.func))
            return not is_kept or any(map(self.may_vary, [*parts, *arguments_of(node)]))
        if isinstance(node, ast.Subscript):
            return self.uses_flag(node.slice) or self.may_vary(node.value)
        if isinstance(node, ast.IfExp) and self.uses_flag(node.test):
            return shape_of(node.body) is None or shape_of(node.body) != shape_of(node.orelse)
        is_repeated = isinstance(node, ast.BinOp) and any(
            isinstance(it, ast.List | ast.Tuple) for it in parts
        )
        return (
            is_repeated
            or any(map(self.uses_flag, getattr(node, "generators", ())))
            or any(map(self.may_vary, parts))
        )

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
        self.mark_shapes(nodes)
        results = (each.value for each in walk(nodes) if isinstance(each, ast.Return) and each.value)
        if self.has_result:
            self.shared.program.shapes.setdefault(self.code, set()).update(map(shape_of, results))
        calls = [each for each in walk(nodes) if isinstance(each, ast.Call)]
        search, values = search_from(nodes, self.scope)
        for each in (one for one in values if type(one) is BuiltinFunctionType):
            if CHANGES.fullmatch(each.__name__) and not issubclass(type(each.__self__), UNCHANGING):
                self.shared.objects[id(each.__self__)] = each.__self__
                self.shared.program.shapes[id(each.__self__)] = {None}
        for routine in search.routines:
            code = routine.code
            tree = source_of(code)
            trees, its = [tree] if tree else [], Flags(routine, self.shared)
            its.local_shapes = {}  # Its variables are gone when it returns.
            its.mark_shapes(trees)
            if changed := its.mark_written(trees) & parameters_of(code):
                for argument in (each for call in calls for each in arguments_of(call)):
                    self.mark(argument, is_in_place=True)
                    if any(map(its.local_shapes.get, changed)):
                        self.mark_resized(argument)

    def names_flag(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and last_name(node.func) in ("getattr", "vars") and node.args:
            is_computed = not any(isinstance(each, ast.Constant) for each in node.args[1:2])
            return is_computed and self.holds_flag(node.args[0])
        if isinstance(node, ast.Attribute) and node.attr == "__dict__":
            return self.holds_flag(node.value)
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

    def holds_flag(self, node: ast.AST) -> bool:
        value = value_of(node, self.scope)
        parts = [fields_of(value), *(vars(each) for each in bases_of(type(value)) if is_readable(each))]
        fields = {each for each in self.shared.names if self.shared.program.owners.get(each) != {"__main__"}}
        return not issubclass(type(value), UNCHANGING) and not all(map(fields.isdisjoint, parts))

    def parts_of(self, node: ast.AST) -> list[ast.AST]:
        """Without the name of a method such as `sum`, which is no use of a flag of that name."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            name = node.func.attr
            if name not in {*self.called, *self.shared.program.results} and is_plain_method(name):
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
        for routine in self.callees(node) if self.depth else ():
            may_agree = any(map(AGREES.fullmatch, names_in(routine.code)))
            if may_agree or self.may_read_flag(routine):
                callee = Flags(routine, self.shared.fork(), self.depth - 1)
                callee.local = parameters_of(routine.code) if any(map(self.is_flag, parts)) else set()
                if callee.steers_from_start() or callee.has_result:
                    return True
                if may_agree:
                    return False
        return any(map(self.is_flag, parts))

    def may_read_flag(self, routine: Routine) -> bool:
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
        if type(function) is FunctionType and is_programs(home_of(function)):
            code, scope = routine_of(function)
            return [Routine(code, {**scope, "self": owner} if "self" in code.co_varnames else scope)]
        return []

    def sources_of(self, node: ast.AST) -> list[ast.AST]:
        """The expressions that give this code's variables their values, for those that have none yet."""
        sources: list[ast.AST] = []
        wanted = {
            it.id for it in ast.walk(node) if isinstance(it, ast.Name) and self.scope.get(it.id) is None
        }
        for each in walk(self.tree) if wanted else ():
            if isinstance(each, ast.For | ast.comprehension) and wanted & mentioned_in([each.target]):
                sources.append(each.iter)
            elif isinstance(each, ast.withitem) and last_name(each.optional_vars or each) in wanted:
                sources.append(each.context_expr)
            elif isinstance(each, ast.Assign) and wanted & set(map(last_name, each.targets)):
                sources.append(each.value)
        return sources

    def is_arithmetic(self, function: ast.AST) -> bool:
        """A method of a variable that has no value yet is taken for a tensor's if it is named like one."""
        name = function.attr if isinstance(function, ast.Attribute) else ""
        if not is_plain_method(name) or CHANGES.fullmatch(name) or value_of(function, self.scope) is not None:
            return False
        return not may_harm([ast.Name("<methods>")], {"<methods>": self.methods_named(name)})

    def methods_named(self, name: str) -> list[FunctionType]:
        """Installed packages give a tensor's or a container's names to too much for all to be read."""
        named = self.shared.program.named({name})
        if not is_plain_method(name):
            return named
        return [
            each
            for each in named
            if class_of(each) not in ("", "<locals>") and not is_installed(each.__code__)
        ]

    def may_harm(self, nodes: Sequence[ast.AST]) -> bool:
        """Allows for variables that have no value yet."""
        code, methods = [*nodes, ast.Name("<methods>")], []
        for function in (each.func for each in walk(nodes) if isinstance(each, ast.Call)):
            if value_of(function, self.scope) is None and not self.is_arithmetic(function):
                name, sources = last_name(function), self.sources_of(function)
                is_method = isinstance(function, ast.Attribute)
                named = self.methods_named(name) if is_method else []
                if not (named or (is_plain_method(name) if is_method else sources or not name)):
                    return True
                code += sources
                methods += named
        lacks_self = self.scope.get("self") is None and "self" in mentioned_in(nodes)
        owners = self.shared.program.owners_of(self.code) if lacks_self else []
        return any(
            may_harm(code, {**self.scope, "self": each, "<methods>": methods}, self.tree)
            for each in owners or [self.scope.get("self")]
        )

    def steers_from_start(self) -> bool:
        """A function is read once for the same flags and the same `self`."""
        shared, read = self.shared, self.shared.program.read
        flags = frozenset([*shared.names, *shared.objects]), frozenset(self.local)
        key = id(self.code), id(self.scope.get("self")), flags, self.given, self.has_varying
        if key not in read:
            for name in parameters_of(self.code) if self.has_varying else ():
                self.shapes(ast.Name(name)).add(None)
            tree = source_of(self.code)
            steers = self.steers(tree, 0) if tree else not is_generated(self.code)
            read[key] = steers, self.has_result, shared.fork()
        steers, self.has_result, after = read[key]
        shared.names, shared.objects = set(after.names), dict(after.objects)
        return steers

    def steers(self, function: ast.AST, line: int) -> bool:
        """For the code after that line, and the functions that it calls. Updates the flags."""
        self.tree = [function]
        body = getattr(function, "body", [])
        if line == 0:  # A call of a generator or a coroutine runs none of it.
            is_run = isinstance(body[0], ast.FunctionDef) and not self.code.co_flags & inspect.CO_GENERATOR
            body = body[0].body if is_run else []
        sure = set(walk(sure_to_run(body, line)))
        early = set(early_steps(function, line))
        for node in in_running_order(function, line):
            allowance.spend(1)
            if isinstance(node, ast.Attribute) and node in early and "grad" in self.shared.names:
                owner = value_of(node.value, self.scope)
                if owner is None or is_a(owner, "Optimizer", "GradScaler"):
                    return True
            local, before = set(self.local), self.shared.fork()
            if self.steers_node(node):
                return True
            if node not in sure:  # An agreement that may not take place clears no flag.
                self.local |= local
                self.shared.names |= before.names
                self.shared.objects |= before.objects
        return False

    def steers_node(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return self.steers_call(node)
        if isinstance(node, ast.Try | ast.With):
            return self.may_skip_rest(node)
        if any(map(self.is_flag, condition_of(node))):
            chosen = chosen_by_condition(node)
            jumps = {type(each) for each in ast.walk(node)} & {*JUMPS, ast.Assert}
            self.has_result |= bool(jumps - {ast.Break, ast.Continue})
            affected = self.tree if jumps - {ast.Assert} else chosen
            # A generator that leaves an item out has its consumer skip a step.
            if any(isinstance(each, YIELDS) for each in walk(affected)) or self.may_harm(affected):
                return True
            self.mark_changes(affected)
        elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value:
            self.has_result |= self.is_flag(node.value)
            if self.may_vary(node.value):
                self.shared.program.shapes.setdefault(self.code, set()).add(None)
        elif isinstance(node, ast.Lambda) and self.code.co_name == "<lambda>":
            self.has_result |= self.is_flag(node.body)
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if self.is_flag(node.value) or any(
                self.is_flag(getattr(it, "slice", node.value)) for it in targets
            ):
                for each in filter(is_written, walk(targets)) if self.may_vary(node.value) else ():
                    is_in_place = isinstance(each, ast.Subscript) or isinstance(node, ast.AugAssign)
                    held = value_of(each.value if isinstance(each, ast.Subscript) else each, self.scope)
                    if not (is_in_place and is_a(held, "TensorBase")):
                        self.shapes(each).add(None)
                self.mark_written(targets)
                stores = [
                    it for it in targets if isinstance(node, ast.AugAssign) or not isinstance(it, ast.Name)
                ]
                changes = [ast.AugAssign(it, ast.Add(), ast.Constant(0)) for it in stores]  # type: ignore[arg-type]
                if changes and Changes(Search()).are_made(changes, self.scope, self.tree):
                    return True
                # A store may be I/O, as in `os.environ` or a mapped file.
                return not all(is_known(value_of(getattr(it, "value", None), self.scope)) for it in targets)
            if self.uses_flag(node.value) and not isinstance(node, ast.AugAssign):
                if any(self.steers_call(it) for it in ast.walk(node.value) if isinstance(it, ast.Call)):
                    return True
                for each in targets:
                    self.unmark(each)
        return False

    def may_skip_rest(self, node: ast.Try | ast.With) -> bool:
        """Using a flag may raise, as when it is None, and a handler then skips the rest."""
        catches = node.handlers if isinstance(node, ast.Try) else "suppress" in mentioned_in(node.items)
        used = (at for at, each in enumerate(node.body) if self.uses_flag(each))
        return bool(catches) and self.may_harm(node.body[next(used, len(node.body)) :])

    def pass_through_collective(self, call: ast.Call, function: object) -> None:
        """A collective of all ranks makes its first argument the same on each. Any other spreads the flag."""
        is_world = len(call.args) <= 2 and all(WORLD.fullmatch(ast.unparse(each)) for each in call.keywords)
        is_plain = not any(isinstance(each, ast.Starred) for each in call.args)
        name = getattr(function, "__name__", "")
        if is_world and is_plain and call.args and (AGREES.fullmatch(name) or name.startswith("all_gather")):
            self.unmark(call.args[0])
        elif any(map(self.uses_flag, arguments_of(call))):
            for each in call.args[:2]:
                self.mark(each, is_in_place=True)

    def steers_call(self, call: ast.Call) -> bool:
        if not (self.local or self.called or self.shared.names or self.shared.objects):
            return False
        name, function = last_name(call.func), value_of(call.func, self.scope)
        if type(function).__name__ == "DistributedDataParallel":  # Its collectives don't depend on its input.
            return self.steers_call(ast.Call(ast.Attribute(call.func, "module"), call.args, call.keywords))
        is_torchs = type(function) is FunctionType and home_of(function).startswith("torch.distributed")
        if is_torchs and TAKES_DATA.fullmatch(name):
            data = call.args[: 1 if AGREES.fullmatch(name) or name == "reduce" else 2]
            data += [each.value for each in call.keywords if re.search("tensor|obj|put$", each.arg or "")]
            if any(self.uses_flag(each) for each in arguments_of(call) if each not in data):
                return True
            if "object" not in name and any(map(self.may_vary, data)):  # Objects go with their sizes.
                return True
            self.pass_through_collective(call, function)
            return False
        arguments, callees = arguments_of(call), self.callees(call)
        # A flag may be the function itself, or pick it from a table.
        is_returned = (name or last_name(getattr(call.func, "func", call))) in self.called
        is_returned |= name in self.shared.program.results
        is_picked = not is_returned and call.func in self.parts_of(call) and self.is_flag(call.func)
        if is_picked and not COLLECTIVE.fullmatch(name) and self.may_harm([ast.Call(call.func, [], [])]):
            return True
        is_passed = any(map(self.uses_flag, arguments))
        if is_passed or (not callees and any(map(self.holds_flag, arguments))):
            self.mark_written([call])
            if any(map(self.may_vary, arguments)):
                self.mark_shapes([call])
            if self.is_arithmetic(call.func) or (name == "backward" and not callees):
                return False
            # The calls among its arguments are read in their turn.
            plain = [it for it in call.args if not any(isinstance(one, ast.Call) for one in ast.walk(it))]
            alone = ast.Call(call.func, plain, call.keywords)
            if not self.may_harm([alone]):
                self.mark_changes([alone])
                return False
            if not (callees and self.depth):
                return True
        if not (is_passed or self.shared.names or self.shared.objects):
            return False
        if not (callees and self.depth):
            is_leaf = (
                type(function) in (FunctionType, BuiltinFunctionType) and not callees and is_known(function)
            )
            return not (is_leaf or is_plain_method(name)) and self.shared.steers_elsewhere()
        given = [it for each in walk(arguments) if (it := value_of(each, self.scope)) is not None]
        code, scope = callees[0]
        routine = Routine(code, {**scope, **dict.fromkeys(parameters_of(code), given)})
        callee = Flags(routine, self.shared, self.depth - 1)
        callee.local = parameters_of(code) if is_passed else set()
        callee.has_varying = any(map(self.may_vary, arguments))
        callee.given = tuple(map(id, given))
        return callee.steers_from_start()


def parameters_of(code: CodeType) -> set[str]:
    packs = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + packs]) - {"self"}
