"""Removing what a strategy's author said about it, so that the Analyzer judges what it does."""

import ast

from ade.errors import StrategyError


class _WithoutRemarks(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for block in ("body", "orelse", "finalbody"):
            statements = getattr(node, block, None)
            if isinstance(statements, list) and statements:
                setattr(node, block, [each for each in statements if not _is_remark(each)] or [ast.Pass()])
        return node


def _is_remark(statement: ast.AST) -> bool:
    """A docstring, or any other string that stands alone and so does nothing."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.JoinedStr)


def blind(source: str) -> str:
    try:
        return ast.unparse(_WithoutRemarks().visit(ast.parse(source))) + "\n"
    except RecursionError as error:
        raise StrategyError("The strategy is nested too deeply to be read. Split its longest expression.") from error
