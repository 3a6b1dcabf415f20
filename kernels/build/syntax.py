"""Rewrites the Python that Numba lacks, or would need its own runtime for, as calls of the dialect's functions.

A `try` works as C's `setjmp` does. `_lands(n)` is false when it is first passed. A call that fails while handler `n`
protects it jumps back to there, and it is then true.
"""

import ast
import copy
import sys
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from ringcoll.kernels.build.errors import BuildError, place
from ringcoll.kernels.dialect import builtins, exceptions
from ringcoll.kernels.dialect.functions import CHECKED, Function


# fmt: off
def null() -> Any: """What `None` becomes."""
def zero() -> Any: """A result that nobody reads."""
def c_string(text: str) -> Any: """What a literal string becomes."""
def part(span: Any, start: int, stop: int) -> Any: """What a slice becomes."""
def lands(handler: int) -> Any: """Whether a failure has jumped here."""
def protect(handler: int) -> Any: """Send failures to this handler from now on, or with zero, to the caller."""
def fail() -> Any: """Raise the exception that is set."""
def abort(message: str) -> Any: """End the process."""
# fmt: on


_SUPPORT: dict[str, Any] = {
    f"_{each.__name__}": each for each in (null, zero, c_string, part, lands, protect, fail, abort)
}
_SUPPORT |= {"_call": builtins.call}
_SUPPORT |= {f"_{name}": each for name, each in vars(exceptions).items() if isinstance(each, Function)}


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(function: str, *arguments: ast.expr | int) -> ast.Call:
    return ast.Call(
        _name(function), [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments], []
    )


def _do(function: str, *arguments: ast.expr | int) -> ast.stmt:
    return ast.Expr(_call(function, *arguments))


def _let(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _text(text: str) -> ast.expr:
    return _call("_c_string", ast.Constant(text))


def _throw(error: ast.expr) -> list[ast.stmt]:
    return [_do("_set_error", error), _do("_fail"), ast.Return(_call("_zero"))]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: Function) -> None:
        self._function, self._path = function, function.source.__code__.co_filename
        self._numbers, self._handler, self._loops = count(1), 0, 0
        self._finals: list[tuple[int, list[ast.stmt]]] = []  # each open `finally`, with the handler outside it

    def visit(self, node: Any) -> Any:
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            if hasattr(node, "lineno") and not hasattr(new, "lineno"):
                ast.copy_location(new, node)
        return result

    def body(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = [self.visit(copy.deepcopy(each)) for each in statements]
        return [new for result in results for new in (result if isinstance(result, list) else [result])]

    def _refuse(self, node: Any, reason: str) -> BuildError:
        return BuildError(self._path, node.lineno, reason)

    def visit_Expr(self, node: ast.Expr) -> Any:
        return ast.Pass() if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _call("_null") if node.value is None else _text(node.value) if isinstance(node.value, str) else node

    def visit_Name(self, node: ast.Name) -> Any:
        """Numba would fix a variable that starts as a named number at that one value."""
        source = self._function.source
        value = None if node.id in source.__code__.co_varnames else source.__globals__.get(node.id)
        return ast.Constant(value) if type(value) in (int, bool, float) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        template, values = "", list[ast.expr]()
        for piece in node.values:
            if isinstance(piece, ast.FormattedValue):
                conversion = f"!{chr(piece.conversion)}" if piece.conversion > 0 else ""
                spec = f":{ast.unparse(piece.format_spec)[2:-1]}" if piece.format_spec else ""
                template, values = f"{template}{{{conversion}{spec}}}", [*values, self.visit(piece.value)]
            else:
                template += ast.literal_eval(piece).replace("{", "{{").replace("}", "}}")
        return _call("_call", _call("_formatter", _text(template)), *values)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.In | ast.NotIn) and isinstance(options := node.comparators[0], ast.Tuple):
            found = ast.BoolOp(ast.Or(), [ast.Compare(node.left, [ast.Eq()], [each]) for each in options.elts])
            return found if isinstance(node.ops[0], ast.In) else ast.UnaryOp(ast.Not(), found)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(bounds := node.slice, ast.Slice):
            return _call("_part", node.value, bounds.lower or 0, bounds.upper or _call("len", node.value))
        return node

    def visit_While(self, node: ast.While) -> Any:
        self._loops += 1
        self.generic_visit(node)
        self._loops -= 1
        return node

    def visit_For(self, node: ast.For) -> Any:
        """A loop over a span, or over `enumerate` of one, counts its indices."""
        self.visit_While(node)  # type: ignore[arg-type]
        source: Any = node.iter
        maker = source.func.id if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) else ""
        if maker == "range":
            return node
        number = next(self._numbers)
        span, index = f"_span{number}", f"_index{number}"
        item: ast.expr = ast.Subscript(_name(span), _name(index), ast.Load())
        if maker == "enumerate":
            source, item = source.args[0], ast.Tuple([_name(index), item], ast.Load())
        indices, body = _call("range", _call("len", _name(span))), [ast.Assign([node.target], item), *node.body]
        return [_let(span, source), ast.For(ast.Name(index, ast.Store()), indices, body, node.orelse)]

    def visit_Break(self, node: ast.stmt) -> Any:
        if not self._loops:
            raise self._refuse(node, "`break` and `continue` cannot leave the body of a `try`")
        return node

    visit_Continue = visit_Break

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not CHECKED:
            return ast.Pass()
        message = ast.Constant(f"{place(self._path, node.lineno)}: assertion failed: {ast.unparse(node.test)}")
        return ast.If(ast.UnaryOp(ast.Not(), self.visit(node.test)), [_do("_abort", message)], [])

    def _class_name(self, node: ast.expr) -> str | None:
        name = node.id if isinstance(node, ast.Name) else ""
        found = self._function.source.__globals__.get(name) or __builtins__.get(name)  # type: ignore[attr-defined]
        return found.__name__ if isinstance(found, type) and issubclass(found, BaseException) else None

    def visit_Raise(self, node: ast.Raise) -> Any:
        if node.exc is None:
            raise self._refuse(node, "`raise` must name its exception")
        error = self.visit(node.exc)
        if isinstance(error, ast.Call) and (name := self._class_name(error.func)):
            error = _call("_call", _call("_exception_class", _text(name)), *error.args)
        return _throw(error)

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else None
        if not self._finals:
            return ast.Return(value)
        result = f"_result{next(self._numbers)}"
        statements = [_let(result, value)] if value else []
        for outer, final in reversed(self._finals):
            statements += [_do("_protect", outer), *copy.deepcopy(final)]
        return [*statements, ast.Return(_name(result) if value else None)]

    def _protected(self, body: list[ast.stmt], recover: Callable[[str], list[ast.stmt]]) -> ast.If:
        outer, loops, number = self._handler, self._loops, next(self._numbers)
        self._handler, self._loops = number, 0
        protected = [_do("_protect", number), *self.body(body), _do("_protect", outer)]
        self._handler, self._loops, error = outer, loops, f"_error{number}"
        taking = [_do("_protect", outer), _let(error, _call("_take_error"))]
        return ast.If(_call("_lands", number), [*taking, *recover(error)], protected)

    def _handlers(self, handlers: list[ast.ExceptHandler], error: str) -> list[ast.stmt]:
        if not handlers:
            return _throw(_name(error))
        first: Any = handlers[0]
        names = [self._class_name(each) for each in getattr(first.type, "elts", [first.type])]
        body = [*([_let(first.name, _name(error))] if first.name else []), *self.body(first.body)]
        if names == ["Raised"]:
            return body
        tests: list[ast.expr] = [_call("_is_exception", _name(error), _text(str(name))) for name in names]
        test = ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else tests[0]
        return [ast.If(test, body, self._handlers(handlers[1:], error))]

    def visit_Try(self, node: ast.Try) -> Any:
        if not node.finalbody:
            attempt = self._protected(node.body, lambda error: self._handlers(node.handlers, error))
            attempt.orelse += self.body(node.orelse)
            return attempt
        final = self.body(node.finalbody)
        inner = [ast.copy_location(ast.Try(node.body, node.handlers, node.orelse, []), node)]
        self._finals.append((self._handler, final))
        attempt = self._protected(
            inner if node.handlers else node.body,  # type: ignore[arg-type]
            lambda error: [*copy.deepcopy(final), *_throw(_name(error))],
        )
        self._finals.pop()
        attempt.orelse += final
        return attempt


@cache
def _definitions(path: str) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(Path(path).read_text()).body if isinstance(node, ast.FunctionDef)}


def rewritten(function: Function) -> Any:
    """A Python function with the same lines, in which Numba finds only what it can compile."""
    path, name = function.source.__code__.co_filename, function.source.__name__
    node = copy.deepcopy(_definitions(path)[name])
    node.body, node.decorator_list, node.returns = _Rewriter(function).body(node.body), [], None
    scope = vars(sys.modules[function.source.__module__]) | _SUPPORT
    made: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(ast.Module([node], [])), path, "exec"), scope, made)
    return made[name]
