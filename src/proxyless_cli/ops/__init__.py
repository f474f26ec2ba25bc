"""Operations. A plugin needs only `Op`, `Shape` and `register_op`."""

from proxyless_cli.ops import mobile, primitives, tree
from proxyless_cli.ops.base import Op, Shape, register_op

__all__ = ["Op", "Shape", "mobile", "primitives", "register_op", "tree"]
