"""What the source shows of a value's shape. Ranks can give a collective different data, but not shapes."""

import ast
import re
import sys
from collections.abc import Sequence

from _unstick_code import (
    arguments_of,
    bindings_in,
    last_name,
    mentioned_in,
)
from _unstick_harm import is_a

GIVES_NUMBER = re.compile(r"item|len|int|float|bool|numel|get_rank")
KEEPS_SHAPE = re.compile(
    r"(as_)?tensor|(zeros|ones|empty)_like|stack|to|cuda|cpu|clone|detach|double|long|tolist"
)
RESHAPES = re.compile(r"(resize\w*|(un)?squeeze|t|transpose|set|as_strided)_|.*[^_]|__\w+")
Shape = tuple[int, ...] | None  # None if it is not known.


def stacked(shapes: list[Shape]) -> Shape:
    first = shapes[0] if shapes else ()
    return (len(shapes), *first) if first is not None and len(set(shapes)) <= 1 else None


def shape_of_value(value: object) -> Shape:
    if is_a(value, "TensorBase"):
        native = sys.modules["torch"]._C
        with native.DisableTorchFunction():
            return tuple(native.TensorBase.size(value))
    if type(value) is list:
        return stacked([shape_of_value(each) for each in value])
    return () if type(value) in (bool, int, float) else None


def shape_of(node: ast.AST, code: Sequence[ast.AST] = ()) -> Shape:
    """As far as the text tells. A variable is looked up in that code."""
    if isinstance(node, ast.List | ast.Tuple):
        return stacked([shape_of(each, code) for each in node.elts])
    if isinstance(node, ast.Name):
        shapes = {shape_of(it) for target, it in bindings_in(code) if node.id in mentioned_in([target])}
        return shapes.pop() if len(shapes) == 1 else None
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        return () if all(shape_of(each, code) == () for each in parts) else None
    if isinstance(node, ast.Subscript):
        return () if last_name(node) == "shape" and isinstance(node.slice, ast.Constant) else None
    if not isinstance(node, ast.Call):
        return shape_of_value(node.value) if isinstance(node, ast.Constant) else None
    name, first = last_name(node.func), node.args[0] if node.args else None
    if name == "tensor" and first:
        return shape_of(first, code)
    if name in ("zeros", "ones"):
        sizes = [getattr(each, "value", None) for each in getattr(first, "elts", node.args)]
        return (
            tuple(each for each in sizes if type(each) is int)
            if all(type(each) is int for each in sizes)
            else None
        )
    if name == "float" and not first:  # The method of a tensor.
        return None
    is_whole = name in ("sum", "mean") and not arguments_of(node)
    return () if GIVES_NUMBER.fullmatch(name) or is_whole or (name == "size" and first) else None
