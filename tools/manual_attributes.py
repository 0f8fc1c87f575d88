"""A Griffe extension that makes the API reference show attributes as the source writes them."""

import ast
from itertools import takewhile
from typing import Any

from griffe import Attribute, Docstring, Extension, Visitor


class Attributes(Extension):
    def on_function_node(self, *, node: ast.FunctionDef, **_: Any) -> None:
        """Split `self.a, self.b = a, b` in two, because Griffe skips assignments to tuples."""
        for statement in list(node.body):
            match statement:
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    for target, value in zip(targets, values, strict=False):
                        node.body.append(ast.copy_location(ast.Assign([target], value), target))

    def on_attribute_instance(self, *, attr: Attribute, agent: Visitor, **_: Any) -> None:
        """Use the comment above an attribute as its docstring."""
        above = map(str.strip, reversed(agent.code.splitlines()[: attr.lineno - 1]))
        comment = [line[2:] for line in takewhile(lambda line: line.startswith("#"), above)]
        if comment and not attr.docstring:
            attr.docstring = Docstring("\n".join(reversed(comment)), parent=attr)
