"""Whether some code may do harm if only one rank runs it, as by changing what the ranks train."""

import ast
import functools
import gc
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType

from _unstick_code import (
    YIELDS,
    Scope,
    allowance,
    arguments_of,
    bases_of,
    bindings_in,
    fields_of,
    is_programs,
    is_written,
    last_name,
    source_of,
    value_of,
    walk,
)
from _unstick_known import CHANGES, home_of, is_known
from _unstick_program import OBJECTS_A_REFERENCE, instances_of
from _unstick_reach import Search, search_from

TRAINED = {"Parameter", "Optimizer", "GradScaler", "LRScheduler", "ReduceLROnPlateau"}
GIVES_TRAINED = re.compile(r"(named_|get_|_)?parameters?|param_groups|state_dict|grad")
# These give a new value, and no view of their operand.
COPIES = re.compile(r"clone|(deep)?copy|item|tolist|sum|mean|norm|abs|pow|numel|size|shape|len|scale|get_\w+")
CONVERTS = re.compile(r"to|type|half|bfloat16|float|double")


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
        due = instances_of(*TRAINED)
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
        # For objects that have no value yet. With functions that return state.
        self.fields = {"weight", "bias"}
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
