"""Which lines of a source file lie in loops, branches and blocks that catch errors."""

import ast
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

CATCHES = re.compile(r"(Base)?Exception|(Runtime|Accelerator|Cuda)?Error|Fault|Timeout|[^a-z]+|[^A-Z]+")
CHOICES = (ast.If, ast.match_case, ast.ExceptHandler)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)


@dataclass
class Outline:
    """The lines of one file."""

    guards: list[range] = field(default_factory=list)  # Blocks whose error the program survives.
    attempts: list[range] = field(default_factory=list)
    loops: list[range] = field(default_factory=list)
    branches: list[range] = field(default_factory=list)  # Lines that a condition may skip.
    sums: list[range] = field(default_factory=list)  # Statements that add to something.


outlines: dict[str, tuple[list[str], Outline | None]] = {}


def name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def lines_of(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> range:
    return range(first.lineno, (last.end_lineno or last.lineno) + 1)


def may_catch(kinds: list[ast.expr]) -> bool:
    """A variable may hold any class."""
    names = [name_of(each) for kind in kinds for each in getattr(kind, "elts", [kind])]
    return not names or any(not each or CATCHES.fullmatch(each) for each in names)


def calls_of(node: ast.With) -> list[ast.Call]:
    return [each.context_expr for each in node.items if isinstance(each.context_expr, ast.Call)]


def is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any(name_of(each.func) == "suppress" and may_catch(each.args) for each in calls_of(node))
    return any(
        may_catch([each.type] if each.type else []) and not isinstance(each.body[-1], ast.Raise)
        for each in getattr(node, "handlers", ())
    )


def may_leave(node: ast.AST, exits: tuple[type, ...], is_under_if: bool = False) -> bool:
    """Whether a condition within `node` may skip what follows it."""
    if isinstance(node, exits):
        return is_under_if
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    exits = (ast.Return,) if isinstance(node, LOOPS) else exits
    is_under_if |= isinstance(node, CHOICES)
    return any(may_leave(each, exits, is_under_if) for each in ast.iter_child_nodes(node))


def may_have_no_turn(node: ast.AST) -> bool:
    """A loop that counts up to a setting, as one that decodes tokens does, is taken to have a turn."""
    if isinstance(node, ast.While):
        return not isinstance(node.test, ast.Constant)
    if not isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
        return False
    return bool(getattr(node, "ifs", None)) or not re.fullmatch(r"range\([\w., ]+\)", ast.unparse(node.iter))


def branches_of(node: ast.AST) -> Iterator[range]:
    blocks = [
        each
        for _, each in ast.iter_fields(node)
        if isinstance(each, list) and each and isinstance(each[0], ast.stmt)
    ]
    for block in blocks:
        if isinstance(node, CHOICES) or may_have_no_turn(node):
            yield lines_of(block[0], block[-1])
        for statement, following in pairwise(block):
            if may_leave(statement, (ast.Return, ast.Continue, ast.Break)):
                yield lines_of(following, block[-1])
    if isinstance(node, ast.IfExp | ast.BoolOp):
        chosen = node.values[1:] if isinstance(node, ast.BoolOp) else [node.body, node.orelse]
        yield from (lines_of(each, each) for each in chosen)
    elif isinstance(node, COMPREHENSIONS) and any(map(may_have_no_turn, node.generators)):
        yield lines_of(node, node)


def read_outline(source: str) -> Outline | None:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed.
        return None
    outline = Outline()
    for node in ast.walk(tree):
        outline.branches += branches_of(node)
        if isinstance(node, ast.With) and "attempt" in (name_of(each.func) for each in calls_of(node)):
            outline.attempts.append(lines_of(node, node))
        if is_guard(node):
            outline.guards.append(lines_of(node, vars(node)["body"][-1]))  # type: ignore[arg-type]
        elif isinstance(node, LOOPS):
            outline.loops.append(lines_of(node, node))
        elif isinstance(node, ast.AugAssign) or (
            isinstance(node, ast.Call) and re.fullmatch(r"append|extend|(add|sub)\w*_", name_of(node.func))
        ):
            outline.sums.append(lines_of(node, node))
    return outline if source else None


def outline_of(file: str) -> Outline | None:
    lines = linecache.getlines(file)
    if file not in outlines or outlines[file][0] is not lines:
        outlines[file] = lines, read_outline("".join(lines))
    return outlines[file][1]
