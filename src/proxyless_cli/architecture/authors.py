"""The network files and parameter names of the ProxylessNAS and Once-for-All repositories."""

from pathlib import Path
from typing import Any

from proxyless_cli.architecture.network import DEFAULT_RESOLUTION, Architecture
from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Op, Shape
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual, expanded, round_channels
from proxyless_cli.ops.primitives import (
    Activation,
    Classifier,
    Convolution,
    GlobalPool,
    Identity,
    Norm,
    Pool,
)
from proxyless_cli.ops.tree import Separable, Sequence, TreeBlock
from proxyless_cli.storage import blaming

Layer = dict[str, Any]

_ACTIVATIONS: dict[str | None, Any] = {
    None: None,
    "relu": "relu",
    "relu6": "relu6",
    "h_swish": "hardswish",
}
# What a key means when a file leaves it out.
_DEFAULTS = {"dilation": 1, "groups": 1, "has_shuffle": False, "use_se": False, "bias": False}
_PLAIN_CONV = {"dilation": 1, "groups": 1, "has_shuffle": False, "use_se": False}
_PRE_ACTIVATED = {"use_bn": True, "ops_order": "bn_act_weight", "bias": False}
_BARE = {"use_bn": False, "act_func": None}


def _expect(layer: Layer, *names: str, **settings: Any) -> None:
    """Refuse a layer that would compute something other than what it is read as."""
    if layer["name"] not in names:
        raise ValueError(f"the layer {layer['name']} is not supported in place of {names[0]}")
    for key, wanted in settings.items():
        if (found := layer.get(key, _DEFAULTS.get(key, wanted))) != wanted:
            raise ValueError(f"{layer['name']} with {key}={found} is not supported")


def _activation(layer: Layer) -> Any:
    name = layer.get("act_func", "relu6")
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation {name} in {layer['name']} is not supported")
    return _ACTIVATIONS[name]


class AuthorsNetwork:
    """`weight_names` gives the authors' name for each module with state, in our modules' order."""

    def __init__(self, document: Layer, path: Path) -> None:
        self.weight_names: list[str] = []
        self._layers: list[Op] = []
        self._shape = Shape(3, 1, 1)
        try:
            with blaming(path):
                self._eps = (document.get("bn") or {}).get("eps", 1e-5)
                if document["name"] == "PyramidTreeNet":
                    resolution = self._read_tree(document)
                else:
                    _expect(document, "ProxylessNASNets", "MobileNetV2", "MobileNetV3")
                    resolution = self._read_mobile(document)
                self._read_classifier(document["classifier"])
                self.architecture = Architecture.checked(self._layers, resolution)
        except KeyError as error:
            raise UserError(f"{path}: a layer lacks the key {error}.") from error
        except (TypeError, AttributeError, IndexError) as error:
            raise UserError(f"{path} is not laid out like the authors' files: {error}") from error

    def _add(self, op: Op, inputs: int) -> None:
        if inputs != self._shape.channels:
            raise ValueError(
                f"layer {len(self._layers)} takes {inputs} channels "
                f"but is given {self._shape.channels}"
            )
        self._layers.append(op)
        self._shape = op.output_shape(self._shape)

    def _name(self, prefix: str, *modules: str) -> None:
        self.weight_names += [f"{prefix}.{module}" for module in modules]

    def _read_classifier(self, layer: Layer) -> None:
        _expect(layer, "LinearLayer", **_BARE)
        if not layer.get("bias", True):
            raise ValueError("LinearLayer with bias=False is not supported")
        classifier = Classifier(layer["out_features"], layer.get("dropout_rate", 0))
        self._add(classifier, layer["in_features"])
        self._name("classifier", "linear")

    def _read_mobile(self, document: Layer) -> int:
        self._read_conv(document["first_conv"], "first_conv")
        for index, block in enumerate(document["blocks"]):
            self._read_mbconv(block, f"blocks.{index}.mobile_inverted_conv")
        if document.get("final_expand_layer"):
            self._read_conv(document["final_expand_layer"], "final_expand_layer")
            self._add(GlobalPool(), self._shape.channels)
        if document.get("feature_mix_layer"):
            self._read_conv(document["feature_mix_layer"], "feature_mix_layer")
        return document.get("resolution", DEFAULT_RESOLUTION)

    def _read_conv(self, layer: Layer, prefix: str) -> None:
        _expect(layer, "ConvLayer", ops_order="weight_bn_act", dropout_rate=0, **_PLAIN_CONV)
        geometry = layer["out_channels"], layer["kernel_size"], layer["stride"]
        eps = self._eps if layer["use_bn"] else None
        conv = ConvBlock(*geometry, _activation(layer), eps, layer.get("bias", False))
        self._add(conv, layer["in_channels"])
        self._name(prefix, "conv", *(["bn"] if eps else []))

    def _read_mbconv(self, block: Layer, prefix: str) -> None:
        _expect(block, "MobileInvertedResidualBlock", "ResidualBlock")
        layer = block["conv"] if "conv" in block else block["mobile_inverted_conv"]
        if layer is None or layer["name"] == "ZeroLayer":
            return
        _expect(layer, "MBInvertedConvLayer", "MBConvLayer")
        if layer.get("groups") is not None:
            raise ValueError(f"{layer['name']} with groups={layer['groups']} is not supported")
        middle = expanded(self._shape, layer["expand_ratio"])
        middle = middle and (layer.get("mid_channels") or middle)
        squeezed = round_channels((middle or self._shape.channels) // 4) * layer.get("use_se", 0)
        geometry = layer["out_channels"], middle, layer["kernel_size"], layer["stride"]
        op: Op = MBConv(*geometry, _activation(layer), squeezed, self._eps)
        if block["shortcut"] and block["shortcut"]["name"] != "ZeroLayer":
            _expect(block["shortcut"], "IdentityLayer", **_BARE)
            op = Residual(op)
        self._add(op, layer["in_channels"])
        if middle:
            self._name(f"{prefix}.inverted_bottleneck", "conv", "bn")
        self._name(f"{prefix}.depth_conv", "conv", "bn")
        if squeezed:
            self._name(f"{prefix}.depth_conv.se.fc", "reduce", "expand")
        self._name(f"{prefix}.point_linear", "conv", "bn")

    def _read_tree(self, document: Layer) -> int:
        if self._eps != Norm().eps:
            raise ValueError(f"PyramidTreeNet with eps={self._eps} is not supported")
        first, *blocks, last = document["blocks"]
        for transition in (first, last):
            _expect(transition, "TransitionBlock")
        conv, norm = first["layers"]
        _expect(conv, "ConvLayer", bias=False, **_BARE, **_PLAIN_CONV)
        _expect(norm, "IdentityLayer", use_bn=True, act_func=None)
        stem = Convolution(conv["out_channels"], conv["kernel_size"], conv["stride"])
        self._add(Sequence((stem, Norm())), conv["in_channels"])
        self._name("blocks.0.layers", "0.conv", "1.bn")
        reduction = stem.stride
        for index, block in enumerate(blocks, start=1):
            reduction *= self._read_tree_block(block, f"blocks.{index}").stride
        (pool,) = last["layers"]
        _expect(pool, "PoolingLayer", pool_type="avg", act_func="relu", **_PRE_ACTIVATED)
        self._add(Sequence((Norm(), Activation("relu"))), pool["in_channels"])
        self._name(f"blocks.{len(blocks) + 1}.layers", "0.bn")
        # The last pooling window covers the whole map, which fixes the input size.
        return document.get("resolution", pool["kernel_size"] * reduction)

    def _read_tree_block(self, block: Layer, prefix: str) -> TreeBlock:
        _expect(block, "ResidualTreeBlock", final_bn=True)
        pointwise = {"kernel_size": 1, "stride": 1, **_PRE_ACTIVATED, **_PLAIN_CONV}
        width = block["in_bottle"]["out_channels"]
        _expect(block["in_bottle"], "ConvLayer", act_func=None, **pointwise)
        exit_settings = {"act_func": "relu", "out_channels": 4 * width}
        _expect(block["out_bottle"], "ConvLayer", **exit_settings, **pointwise)
        (grouped,), (halves,) = block["cell"]["edges"], block["cell"]["child_nodes"]
        shuffled = {"kernel_size": 3, "groups": 2, "has_shuffle": True, "out_channels": 2 * width}
        _expect(grouped, "ConvLayer", act_func="relu", dilation=1, **shuffled, **_PRE_ACTIVATED)
        _expect(halves, "TreeNode", split_type="split", merge_type="add", has_branch_bn=True)
        for edge in halves["edges"]:
            _expect(edge, "IdentityLayer", **_BARE)
        stride = grouped["stride"]
        if stride == 1:
            _expect(block["shortcut"], "IdentityLayer", **_BARE)
        else:
            window = {"pool_type": "avg", "kernel_size": stride, "stride": stride}
            _expect(block["shortcut"], "PoolingLayer", **window, **_BARE)
        self._name(prefix, "in_bottle.bn", "in_bottle.conv", "cell.edges.0.bn", "cell.edges.0.conv")
        root = f"{prefix}.cell.child_nodes.0"
        edges = [
            edge
            for half, subtree in enumerate(halves["child_nodes"])
            for edge in self._read_subtree(subtree, f"{root}.child_nodes.{half}", levels=2)
        ]
        self._name(root, "branch_bns.0", "branch_bns.1")
        self._name(prefix, "out_bottle.bn", "out_bottle.conv", "final_bn")
        op = TreeBlock(width, stride, tuple(edges))
        self._add(op, block["in_bottle"]["in_channels"])
        return op

    def _read_subtree(self, node: Layer | None, prefix: str, levels: int) -> list[Op]:
        if node is None and not levels:
            return []
        if node is None or not levels or len(node["edges"]) != 2:
            raise ValueError("TreeNode is supported in trees of depth 3 with two branches a node")
        _expect(node, "TreeNode", split_type="copy", merge_type="add", has_branch_bn=False)
        edges = []
        for branch, edge in enumerate(node["edges"]):
            edges.append(self._read_edge(edge, f"{prefix}.edges.{branch}"))
            child = node["child_nodes"][branch]
            edges += self._read_subtree(child, f"{prefix}.child_nodes.{branch}", levels - 1)
        return edges

    def _read_edge(self, layer: Layer, prefix: str) -> Op:
        if layer["name"] == "IdentityLayer":
            _expect(layer, "IdentityLayer", **_BARE)
            return Identity()
        if layer["name"] == "PoolingLayer":
            _expect(layer, "PoolingLayer", **_BARE)
            return Pool(layer["pool_type"], layer["kernel_size"], layer["stride"])
        settings = {"act_func": "relu", "stride": 1, "groups": 1, "has_shuffle": False}
        _expect(layer, "DepthConvLayer", **settings, **_PRE_ACTIVATED)
        self._name(prefix, "bn", "depth_conv", "point_conv")
        return Separable(layer["kernel_size"], layer.get("dilation", 1))
