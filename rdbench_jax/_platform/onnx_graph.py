"""Translates a JAX function into ONNX, one primitive at a time.

It knows the primitives of this package's models. jax2onnx knows more, but pins an Orbax that is too
old for our checkpoints.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from rdbench_jax.errors import UserError

_OPSET, _IR_VERSION = 18, 8
_ALIKE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs")},
    **{name: name.title() for name in ("exp", "log", "tanh", "erf", "sqrt", "and", "or", "not")},
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "gt": "Greater",
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
    **dict.fromkeys(("stop_gradient", "copy", "optimization_barrier"), "Identity"),
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)

Value = Any  # the name of a tensor in the graph, or an array that is known already


def _dtype(dtype: Any) -> Any:
    """Everything computes in float32, and indexes with int64."""
    kind = np.dtype(dtype).kind
    return np.dtype(bool if kind == "b" else np.int64 if kind in "iu" else np.float32)


def _type(like: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(_dtype(like.dtype))


def _declared(name: str, like: Any) -> Any:
    shape = [size if isinstance(size, int) else str(size) for size in like.shape]
    return helper.make_tensor_value_info(name, _type(like), shape)


class _Graph:
    def __init__(self, inputs: Mapping[str, jax.ShapeDtypeStruct]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        name, like = next(iter(inputs.items()))
        self._symbols = {
            str(size): self.add("Shape", name, start=axis, end=axis + 1)
            for axis, size in enumerate(like.shape)
            if not isinstance(size, int)
        }

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        names, output = list(map(self._name, inputs)), f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype(_dtype(array.dtype)), name))
        return name

    def _sizes(self, sizes: Sequence[Any]) -> Value:
        """A size that varies is a product, such as 196*batch."""
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, int)

        def product(size: Any) -> Value:
            factors = (self._symbols.get(f) or [int(f)] for f in str(size).split("*"))
            return functools.reduce(functools.partial(self.add, "Mul"), factors)

        return self.add("Concat", *map(product, sizes), axis=0)

    def _reshape(self, x: Value, shape: Sequence[Any]) -> str:
        return self.add("Reshape", x, self._sizes(shape))

    def _product(self, values: Sequence[Value], ranks: Sequence[int], numbers: Any) -> str:
        (x_summed, y_summed), (x_batch, y_batch) = numbers
        if not x_batch and (*x_summed, *y_summed, ranks[1]) == (ranks[0] - 1, 0, 2):
            return self.add("MatMul", *values)
        left, right = list("abcdefgh"[: ranks[0]]), list("stuvwxyz"[: ranks[1]])
        for own, other in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
            right[other] = left[own]
        both = left + right
        kept = [left[axis] for axis in x_batch] + [axis for axis in both if both.count(axis) == 1]
        equation = "{},{}->{}".format(*map("".join, (left, right, kept)))
        return self.add("Einsum", *values, equation=equation)

    def _on_images(self, operator: str, x: Value, *others: Value, pads: Any, **more: Any) -> str:
        pads = [int(side[end]) for end in (0, 1) for side in pads]
        x = self.add("Transpose", x, perm=_CHANNELS_FIRST)
        x = self.add(operator, x, *others, pads=pads, **more)
        return self.add("Transpose", x, perm=_CHANNELS_LAST)

    def _translate(self, equation: Any, values: list[Value]) -> Value | list[Value]:
        name, own, add = equation.primitive.name, equation.params, self.add
        x, out = values[0] if values else None, equation.outvars[0].aval
        shapes = [variable.aval.shape for variable in equation.invars]
        match name:
            case _ if name in _ALIKE:
                return add(_ALIKE[name], *values)
            case _ if name in _REDUCTIONS and own["axes"]:
                return add(_REDUCTIONS[name], x, list(own["axes"]), keepdims=0)
            case "ne":
                return add("Not", add("Equal", *values))
            case "rsqrt":
                return add("Reciprocal", add("Sqrt", x))
            case "erfc":
                return add("Sub", 1.0, add("Erf", x))
            case "square" | "integer_pow":
                return add("Pow", x, float(own.get("y", 2)))
            case "select_n":
                return add("Where", x, values[2], values[1])
            case "convert_element_type":
                return add("Cast", x, to=_type(out))
            case "reshape" | "squeeze":
                return self._reshape(x, out.shape)
            case "transpose":
                return add("Transpose", x, perm=own["permutation"])
            case "broadcast_in_dim":
                sizes = dict(zip(own["broadcast_dimensions"], shapes[0], strict=True))
                x = self._reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
                return add("Expand", x, self._sizes(out.shape))
            case "concatenate":
                return add("Concat", *values, axis=own["dimension"])
            case "stack":
                parts = (add("Unsqueeze", value, [own["axis"]]) for value in values)
                return add("Concat", *parts, axis=own["axis"])
            case "unstack":
                return [add("Gather", x, i, axis=own["axis"]) for i in range(len(equation.outvars))]
            case "split":
                edges = np.cumsum([0, *own["sizes"]])
                return [add("Slice", x, [a], [b], [own["axis"]]) for a, b in pairwise(edges)]
            case "slice" if set(own["strides"] or [1]) == {1}:
                return add(
                    "Slice", x, *map(self._sizes, (own["start_indices"], own["limit_indices"]))
                )
            case "gather" if len(shapes[1]) == 1:  # how JAX slices when a size varies
                axes = list(own["dimension_numbers"].start_index_map)
                ends = add("Add", values[1], self._sizes([own["slice_sizes"][a] for a in axes]))
                return self._reshape(add("Slice", x, values[1], ends, axes), out.shape)
            case "gather" if own["dimension_numbers"][1:3] == ((0,), (0,)):  # rows of a table
                return add("GatherND", *values)
            case "dot_general":
                return self._product(values, list(map(len, shapes)), own["dimension_numbers"])
            case "conv_general_dilated" if own["dimension_numbers"].lhs_spec == _CHANNELS_FIRST:
                kernel = add("Transpose", values[1], perm=own["dimension_numbers"].rhs_spec)
                more = {"dilations": own["rhs_dilation"], "group": own["feature_group_count"]}
                strides, pads = own["window_strides"], own["padding"]
                return self._on_images("Conv", x, kernel, pads=pads, strides=strides, **more)
            case "reduce_window_max":
                more = {"kernel_shape": own["window_dimensions"][1:3], "pads": own["padding"][1:3]}
                return self._on_images("MaxPool", x, strides=own["window_strides"][1:3], **more)
        raise UserError(f"This model computes {name}, for which we have no ONNX form.")

    def run(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        given = [*closed.consts, *arguments]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(variable: Any) -> Value:
            return variable.val if isinstance(variable, Literal) else known[variable]

        for equation in jaxpr.eqns:
            values = list(map(read, equation.invars))
            if equation.primitive.name in ("jit", "custom_jvp_call", "custom_vjp_call"):
                results = self.run(
                    equation.params.get("jaxpr") or equation.params["call_jaxpr"], values
                )
            else:
                results = self._translate(equation, values)
            results = results if isinstance(results, list) else [results]
            known |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))


def to_onnx(
    function: Callable[..., jax.Array], inputs: Mapping[str, jax.ShapeDtypeStruct], output: str
) -> bytes:
    """Sizes may be symbolic, if the first input has them all."""
    closed, graph = jax.make_jaxpr(function)(*inputs.values()), _Graph(inputs)
    (result,) = graph.run(closed, list(inputs))
    nodes = [*graph.nodes, helper.make_node("Identity", [result], [output])]
    ends = [_declared(*each) for each in inputs.items()], [_declared(output, closed.out_avals[0])]
    whole = helper.make_graph(nodes, "classifier", *ends, graph.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(
        whole, opset_imports=opsets, ir_version=_IR_VERSION
    ).SerializeToString()
