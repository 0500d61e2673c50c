"""Whether a rank that has caught an error may then choose other collectives than the ranks that had none.

A flag is any name whose value may differ for the error: one that the skipped code or the handler sets, or
that is computed from a flag. It stops being one once the ranks have agreed on it.
"""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

from _unstick_reach import Scope, allowance, communicates, is_programs, mentioned_in

AGREES = re.compile(r"all_?reduce|broadcast\w*")
CHANGES = re.compile(r"(append|extend|insert|add|update|set|put|pop|remove|discard|clear)\w*|[a-z]\w*_")
JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
COST_OF_A_FUNCTION = 200  # In references.
LOOPS = (ast.For, ast.AsyncFor, ast.While)


def last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    return str(getattr(node, "id", getattr(node, "attr", "")))


def changed_by(nodes: Iterable[ast.AST]) -> set[str]:
    """What is assigned to, or changed by a method of a container or a tensor."""
    found = set()
    for each in (one for top in nodes for one in ast.walk(top)):
        if isinstance(getattr(each, "ctx", None), ast.Store | ast.Del):
            found.add(last_name(each))
        elif isinstance(each, ast.Attribute) and CHANGES.fullmatch(each.attr):
            found.add(last_name(each.value))
    return found - {"", "self"}


def condition_of(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.BoolOp):
        return list(node.values[:-1])
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return list(node.generators)
    if isinstance(node, ast.If | ast.IfExp | ast.While):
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


def function_named(node: ast.AST, scope: Scope) -> object:
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(function_named(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


@functools.cache
def source_of(code: CodeType) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return None


def callees(node: ast.AST, scope: Scope) -> Iterator[tuple[ast.AST, Scope]]:
    """The source of the program's function that a call or a property runs, if it can be had."""
    named = node.func if isinstance(node, ast.Call) else node
    function = function_named(named, scope)
    if named is node:
        function = function.fget if type(function) is property else None
    if type(function) is FunctionType and is_programs(function.__module__):
        function = inspect.unwrap(function)
        owner = {"self": function_named(named.value, scope)} if isinstance(named, ast.Attribute) else {}
        if type(function) is FunctionType and (tree := source_of(function.__code__)):
            allowance.spend(COST_OF_A_FUNCTION)
            yield tree, {**scope, **function.__globals__, **owner}


def is_flag(node: ast.AST, flags: set[str], scope: Scope) -> bool:
    """A function's result is one if the function reads one, unless it has the ranks agree."""
    for tree, _ in callees(node, scope) if last_name(getattr(node, "func", node)) not in flags else ():
        if any(map(AGREES.fullmatch, mentioned_in([tree]))):
            return False
        own = {each.arg for each in ast.walk(tree) if isinstance(each, ast.arg)} | changed_by([tree])
        if not flags.isdisjoint(mentioned_in([tree]) - own):
            return True
    return last_name(node) in flags or any(is_flag(each, flags, scope) for each in ast.iter_child_nodes(node))


def steers_collective(function: ast.AST, line: int, flags: set[str], scope: Scope, depth: int = 4) -> bool:
    """For the code after that line, and the functions that it calls to that depth. Updates `flags`."""
    for node in in_running_order(function, line):
        if isinstance(node, ast.Call):
            if steers_callee(node, flags, scope, depth):
                return True
            if AGREES.fullmatch(last_name(node.func)):
                flags -= set(map(last_name, node.args[:1]))
        elif isinstance(node, ast.Try):
            # Using a flag may raise, as when it is None, and the handler then skips the rest.
            used = next((at for at, each in enumerate(node.body) if flags & mentioned_in([each])), None)
            if used is not None and node.handlers and communicates(node.body[used:], scope):
                return True
        elif any(is_flag(each, flags, scope) for each in condition_of(node)):
            has_jump = any(isinstance(each, JUMPS) for each in ast.walk(node))
            if communicates([function] if has_jump else chosen_by_condition(node), scope):
                return True
            flags |= changed_by([node])
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            if is_flag(node.value, flags, scope):
                flags |= changed_by([node])
            elif not flags.isdisjoint(mentioned_in([node.value])):
                if any(steers_callee(each, flags, scope, depth) for each in ast.walk(node.value)):
                    return True
                flags -= changed_by([node])
    return False


def steers_callee(call: ast.AST, flags: set[str], scope: Scope, depth: int) -> bool:
    if not isinstance(call, ast.Call) or not flags:
        return False
    is_passed = not flags.isdisjoint(mentioned_in([*call.args, *call.keywords]))
    for tree, its_scope in callees(call, scope):
        parameters = {each.arg for each in ast.walk(tree) if isinstance(each, ast.arg)} - {"self"}
        its_flags = flags | parameters if is_passed else flags - parameters
        if depth == 0 and communicates([tree], its_scope):
            return True
        if depth > 0 and steers_collective(tree, 0, its_flags, its_scope, depth - 1):
            return True
    return False
