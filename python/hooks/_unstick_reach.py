"""Whether some code may do harm if only some ranks run it.

Code can act only through the objects that it reaches. So this follows every reference from the variables that
the code names: containers, closures, bound methods, stored callbacks and the source of functions. In modules,
classes and their instances it follows the names that it has met. All that it meets must be known,
and it must change none of the training state, which the ranks keep equal.
"""

import ast
import functools
import gc
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from _unstick_code import (
    YIELDS,
    Routine,
    Scope,
    allowance,
    arguments_of,
    bases_of,
    bindings_in,
    fields_of,
    is_generated,
    is_programs,
    is_written,
    last_name,
    members_of,
    routine_of,
    source_of,
    value_of,
    walk,
)
from _unstick_known import CHANGES, HARMFUL, UNKNOWN, home_of, is_known, is_readable
from _unstick_program import OBJECTS_A_REFERENCE, holders_of, subclasses_of

# What PyTorch and tqdm use without the program naming it.
USED_UNNAMED = {"forward", "iterable", "_modules", "_parameters", "_buffers"}
HOOKS = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}
# Known classes that run nothing of what they hold, but for the above.
SEALED = re.compile(
    r"object|(Optimized)?Module|\w*(Tensor(Base)?|Namespace)|Parameter|traceback|OpOverload\w*"
)
LOGS = re.compile(r"logging|tqdm|_?io$|torch\.utils\.tensorboard")
CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
TRAINED = {"Parameter", "Optimizer", "GradScaler", "LRScheduler", "ReduceLROnPlateau"}
GIVES_TRAINED = re.compile(r"(named_|get_|_)?parameters?|param_groups|state_dict|grad")
# These give a new value, and no view of their operand.
COPIES = re.compile(r"clone|(deep)?copy|item|tolist|sum|mean|norm|abs|pow|numel|size|shape|len|scale|get_\w+")
CONVERTS = re.compile(r"to|type|half|bfloat16|float|double")


def pattern_of(name: ast.AST) -> str:
    """What an expression's text may be."""
    if isinstance(name, ast.JoinedStr):
        return "".join(map(pattern_of, name.values))
    return re.escape(str(name.value)) if isinstance(name, ast.Constant) else ".*"


def imports_of(nodes: Sequence[ast.AST], scope: Scope) -> Iterator[tuple[str, object]]:
    """The variables that the code's imports bind. A first import runs a module, which has no name here."""
    for node in walk(nodes):
        for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path, name = each.name, each.asname or each.name.partition(".")[0]
            value: object = sys.modules.get(path if each.asname else name, UNKNOWN)
            if isinstance(node, ast.ImportFrom):
                package = str(scope.get("__package__")).rsplit(".", node.level - 1)[:1] if node.level else []
                path = ".".join(filter(None, [*package, node.module]))
                value = fields_of(sys.modules.get(path)).get(each.name, UNKNOWN)
            is_inert = path in sys.modules or path.partition(".")[0] in sys.stdlib_module_names
            yield (name, value) if is_inert else ("", UNKNOWN)


class Search:
    """Runs none of the program's code, as `isinstance` and `getattr` might."""

    def __init__(self) -> None:
        self.mentioned = USED_UNNAMED | HOOKS
        self.patterns: set[str] = set()  # Of the names that are computed.
        self.namespaces: list[Scope] = []
        self.classes: set[int] = set()
        self.seen: dict[int, object] = {}
        self.routines: list[Routine] = []

    def behind(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind is FunctionType:
            return self.behind_function(value)
        if kind is BuiltinFunctionType:
            return () if issubclass(type(value.__self__), ModuleType) else [value.__self__]
        if issubclass(kind, ModuleType):
            self.namespaces.append(members_of(value))
            return [members_of(value).get("__getattr__")]
        if issubclass(kind, type):
            bases = [members_of(each) for each in bases_of(value) if is_readable(each)]
            made = (each.get(name) for each in bases for name in CONSTRUCTORS)
            return [*made, *self.behind_class(value), *self.behind_class(kind)]
        bases_unread = (each for each in bases_of(kind) if not is_programs(home_of(each)))
        is_sealed = all(SEALED.fullmatch(each.__name__) or LOGS.match(home_of(each)) for each in bases_unread)
        if is_sealed and not any(members_of(each).get("__slots__") for each in bases_of(kind)):
            self.namespaces.append(fields_of(value))
            return self.behind_class(kind)
        return [*(each for each in gc.get_referents(value) if each is not kind), *self.behind_class(kind)]

    def behind_class(self, kind: type) -> Iterator[object]:
        for base in (each for each in bases_of(kind) if id(each) not in self.classes):
            self.classes.add(id(base))
            members = {name: each for name, each in members_of(base).items() if name not in CONSTRUCTORS}
            if is_readable(base):
                self.namespaces.append(members)
                special = (each for name, each in members.items() if name.startswith("__"))
                yield from (each for each in special if callable(each) and not issubclass(type(each), type))
                # A skipped forward pass takes its part out of the backward pass too.
                if type(backward := members.get("backward")) is staticmethod:
                    yield from self.behind(backward.__func__)
            else:
                self.namespaces.append({name: UNKNOWN for name in members if HARMFUL.fullmatch(name)})
            if (home := home_of(base)) == "torch.nn.modules.module":
                yield from (vars(sys.modules[home]).get(f"_global{name}") for name in HOOKS)

    def behind_function(self, function: FunctionType) -> Iterator[object]:
        home = home_of(function)
        if home.startswith("torch._dynamo"):
            yield vars(function).get("__wrapped__", UNKNOWN)
        elif not is_programs(home) and not home.lstrip("_").startswith("unstick"):
            yield function.__closure__  # A decorator's wrapper holds the function there.
        if not is_programs(home):
            return
        self.namespaces.append(vars(function))
        yield from (function.__defaults__, function.__kwdefaults__)
        if tree := source_of(function.__code__):
            self.routines.append(routine := routine_of(function))
            bodies = [each.body for each in tree.body]  # type: ignore[attr-defined]
            code = [each for body in bodies for each in (body if type(body) is list else [body])]
            yield from self.behind_code(code, routine.scope)
        else:
            yield function.__closure__ if is_generated(function.__code__) else UNKNOWN

    def behind_code(self, nodes: Sequence[ast.AST], scope: Scope) -> list[object]:
        imported = dict(imports_of(nodes, scope))
        scope = ChainMap(imported, scope)  # type: ignore[arg-type]
        return [imported.get(""), *(each for node in nodes for each in self.behind_node(node, scope))]

    def behind_node(self, node: ast.AST, scope: Scope) -> Iterator[object]:
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            yield value_of(node, scope)
        elif isinstance(node, ast.Attribute):
            owner, name, is_read = value_of(node.value, scope), node.attr, not is_written(node)
            self.mentioned.add(name)
            # A `step` that is not called is usually a number.
            if HARMFUL.fullmatch(name) and name != "step" if is_read else name == "requires_grad":
                yield UNKNOWN
            if name == "__dict__":
                yield self.behind_fields(owner)
            elif issubclass(type(owner), ModuleType):
                is_own = is_read or is_programs(members_of(owner).get("__name__"))
                yield members_of(owner).get(name, UNKNOWN) if is_own else UNKNOWN
                return
            elif name in fields_of(owner) or name in fields_of(owner).get("_modules", ()):  # type: ignore[operator]
                # Code that uses only a field, as in `self.count += 1`, can't reach the rest of the object.
                yield value_of(node, scope)
                if not is_read:
                    setters = (members_of(each) for each in bases_of(type(owner)) if is_readable(each))
                    yield [each.get("__setattr__") for each in setters] if is_known(owner) else UNKNOWN
                return
        elif isinstance(node, ast.Call):
            function, arguments = value_of(node.func, scope), node.args
            is_to_file = (
                each.arg == "file" and value_of(each.value, scope) is None for each in node.keywords
            )
            if any(is_to_file) or re.fullmatch(r"type\(.*\)|.*\.(__class__|step)", ast.unparse(node.func)):
                yield UNKNOWN
            elif function is isinstance:
                parts = list(arguments[:1])
            elif function is getattr and len(arguments) > 1:
                self.patterns.add(pattern_of(arguments[1]))
                parts = list(arguments)
            elif function is vars and arguments:
                yield self.behind_fields(value_of(arguments[0], scope))
                parts = list(arguments)
        elif isinstance(node, ast.AnnAssign | ast.arg):
            parts = [each for each in parts if each is not node.annotation]
        for each in parts:
            yield from self.behind_node(each, scope)

    def behind_fields(self, owner: object) -> object:
        if owner is None or issubclass(type(owner), ModuleType | type):
            self.patterns.add(".*")
        return fields_of(owner)

    def reaches(self, due: list[object]) -> Iterator[object]:
        while due:
            for value in due:  # This grows meanwhile.
                if id(value) not in self.seen:
                    self.seen[id(value)] = value
                    yield value
                    behind = list(self.behind(value)) if is_known(value) else []
                    allowance.spend(1 + len(behind))
                    due += behind
            named = [each[name] for each in self.namespaces for name in self.mentioned.intersection(each)]
            computed = re.compile(f"(?!__)({'|'.join(self.patterns)})")
            for members in self.namespaces if self.patterns else ():
                named += (each for name, each in members.items() if computed.fullmatch(str(name)))
            due = [each for each in named if id(each) not in self.seen]


def search_from(nodes: Sequence[ast.AST], scope: Scope) -> tuple[Search, Iterator[object]]:
    search = Search()
    return search, search.reaches(search.behind_code(nodes, scope))


def is_a(value: object, *names: str) -> bool:
    return any(each.__name__ in names for each in bases_of(type(value)))


def storage_of(value: object) -> int:
    """Views of one tensor share this. Any other object has its own."""
    if not is_a(value, "TensorBase"):
        return id(value)
    native = sys.modules["torch"]._C
    with native.DisableTorchFunction(), suppress(RuntimeError):  # A sparse tensor has no storage.
        return int(native._storage_id(value))
    return id(value)


class TrainingState:
    """Weights, gradients, optimisers, scalers and schedulers, and the expressions that may give them."""

    @functools.cached_property
    def storages(self) -> set[int]:
        """Of their parts too, which a variable may hold directly."""
        kinds = {
            id(it): it
            for each in subclasses_of(object)
            if each.__name__ in TRAINED
            for it in subclasses_of(each)
        }
        due = [each for each in holders_of(*kinds.values()) if id(type(each)) in kinds]
        found: set[int] = set()
        for each in due:  # This grows meanwhile.
            if is_a(each, "TensorBase"):
                native = sys.modules["torch"]._C
                with native.DisableTorchFunction():
                    gradient = each.grad if each.is_leaf else None
                found |= {storage_of(each), storage_of(each if gradient is None else gradient)}
            elif is_a(each, "dict", "list", *TRAINED) and id(each) not in found:
                found.add(id(each))
                due += fields_of(each).values() or gc.get_referents(each)
        return found

    def holds(self, value: object, depth: int = 3) -> bool:
        if is_a(value, *TRAINED):
            return True
        if is_a(value, "dict", "list", "tuple") and depth:
            items = gc.get_referents(value)
            allowance.spend(len(items) // OBJECTS_A_REFERENCE)
            if any(self.holds(each, depth - 1) for each in items):
                return True
        return is_a(value, "TensorBase", "dict", "list") and storage_of(value) in self.storages


class Changes:
    """Whether some code, or a function that it reaches, may change training state."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.fields = {
            "weight",
            "bias",
        }  # For objects that have no value yet. With functions that return state.
        for members in search.namespaces:
            weights = members.get("_parameters")
            self.fields.update(weights if type(weights) is dict else ())
            self.fields.update(
                it for it in search.mentioned.intersection(members) if is_a(members[it], *TRAINED)
            )
        self.variables: dict[int, set[str]] = {}  # By their scope.
        self.is_passed = False  # Whether any function that is read may be given state.

    def gives(self, node: ast.AST, scope: Scope) -> bool:
        value, name = value_of(node, scope), last_name(node)
        if isinstance(node, ast.Name):
            return name in self.variables[id(scope)] or training_state().holds(value)
        if isinstance(node, ast.Attribute):
            is_named = GIVES_TRAINED.fullmatch(name) or (name in self.fields and value is None)
            return bool(is_named) or training_state().holds(value) or self.gives(node.value, scope)
        if isinstance(node, ast.Call):
            name, function = last_name(node.func), value_of(node.func, scope)
            if COPIES.fullmatch(name) and not GIVES_TRAINED.fullmatch(name):
                return False
            # An operator's result can be a view only of its first operand.
            is_operator = ast.unparse(node.func).startswith(("torch.", "F.", "nn."))
            given = node.args[:1] if is_operator else arguments_of(node)
            is_got = function is getattr and is_a(value_of(node.args[0], scope), "Module")
            return is_got or name in self.fields or any(self.gives(it, scope) for it in (node.func, *given))
        parts = [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node)
        is_new = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.JoinedStr)
        return not is_new and any(self.gives(each, scope) for each in parts)

    def follow(self, nodes: Sequence[ast.AST], scope: Scope) -> None:
        variables = self.variables.setdefault(id(scope), set())
        for target, source in bindings_in(nodes):
            if self.gives(source, scope):
                for each in filter(is_written, ast.walk(target)):
                    (self.fields if isinstance(each, ast.Attribute) else variables).add(last_name(each))
        for each in walk(nodes):
            if isinstance(each, ast.arg) and self.is_passed and each.arg != "self":
                variables.add(each.arg)
            elif isinstance(each, ast.FunctionDef):
                results = (it for it in ast.walk(each) if isinstance(it, (ast.Return, *YIELDS)))
                if each.name != "forward" and any(self.gives(it, scope) for it in results):
                    self.fields.add(each.name)
            elif isinstance(each, ast.Call) and any(self.gives(it, scope) for it in arguments_of(each)):
                function = value_of(each.func, scope)
                is_read = type(function) is FunctionType and is_programs(home_of(function))
                is_leaf = type(function) in (FunctionType, BuiltinFunctionType) and not is_read
                self.is_passed |= not is_leaf

    def is_change(self, node: ast.AST, scope: Scope) -> bool:
        changed: Sequence[ast.AST] = ()
        if isinstance(node, ast.Attribute | ast.Subscript) and is_written(node):
            if is_a(value_of(node, scope), "Module") or is_a(value_of(node.value, scope), "ModuleList"):
                return True
            changed = [node]
        elif isinstance(node, ast.AugAssign):
            changed = [node.target]
        elif isinstance(node, ast.keyword):
            changed = [node.value] if node.arg == "out" else ()
        elif isinstance(node, ast.Attribute) and CHANGES.fullmatch(node.attr):
            changed = [node.value]
        elif isinstance(node, ast.Attribute) and CONVERTS.fullmatch(node.attr):
            return is_a(value_of(node.value, scope), "Module")
        elif isinstance(node, ast.Call):
            owner = value_of(getattr(node.func, "value", None), scope)
            is_function = isinstance(node.func, ast.Name) or is_a(owner, "module", "type")
            if (is_function and last_name(node.func).endswith("_")) or any(
                it.arg == "inplace" for it in node.keywords
            ):
                changed = arguments_of(node)[:1]
        return any(self.gives(each, scope) for each in changed)

    def are_made(self, nodes: Sequence[ast.AST], scope: Scope, around: Sequence[ast.AST]) -> bool:
        for each in self.search.seen.values():
            if type(each) in (MethodType, BuiltinFunctionType):
                name, owner = getattr(each, "__name__", ""), each.__self__  # type: ignore[attr-defined]
                if CHANGES.fullmatch(name) and training_state().holds(owner):
                    return True
        read: list[tuple[Sequence[ast.AST], Scope]] = [
            ([tree], its) for code, its in self.search.routines if (tree := source_of(code))
        ]
        before = None
        while before != (now := (len(self.fields), self.is_passed, [*map(len, self.variables.values())])):
            before = now
            for code, its in [([*nodes, *around], scope), *read]:
                self.follow(code, its)
        return any(self.is_change(each, its) for code, its in ((nodes, scope), *read) for each in walk(code))


def training_state() -> TrainingState:
    """Found once for each error."""
    state: TrainingState = allowance.found.setdefault("training state", TrainingState())
    return state


def may_harm(nodes: Sequence[ast.AST], scope: Scope, around: Sequence[ast.AST] = ()) -> bool:
    """`around` is the code that may give the variables their values."""
    search, values = search_from(nodes, scope)
    return not all(map(is_known, values)) or Changes(search).are_made(nodes, scope, around)
