"""Typed settings, checked on construction. Nothing here imports torch, so `--help` is quick.

Each field's description is what `--help` and the config reference print.
"""

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from omegaconf import MISSING

from proxyless_cli.errors import UserError, suggestion

# A group is None where a command does not take it. As in typeshed, its users need not check.
if TYPE_CHECKING:
    MaybeNone = Any
else:
    MaybeNone = None

MAX_RESOLUTION = 2048
FORMAT_NAMES = ("onnx", "litert", "torch")
PRECISIONS = ("float32", "int8")
# timm's names, and the weights that each stands for.
BACKBONES = {
    "mobilenetv2_100": "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100": "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100": "mobilenetv3_large_100.ra_in1k",
    "mobilenetv4_conv_small": "mobilenetv4_conv_small.e2400_r224_in1k",
}


def setting(
    default: Any,
    description: str,
    *,
    least: float | None = None,
    most: float | None = None,
    above: float | None = None,
    options: tuple[str, ...] = (),
    path: bool = False,
    text: bool = False,
) -> Any:
    """`text` may hold any character. A `path` is text that names a place on this machine."""
    rules = {"least": least, "most": most, "above": above, "options": options}
    metadata = {"description": description, "path": path, "text": text or path, **rules}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def _check(key: str, value: Any, rules: Any) -> None:
    if rules["options"] and value not in rules["options"]:
        raise UserError(f"{key}={value} is not known. {suggestion(value, rules['options'])}")
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{key} must be a finite number, not {value}.")
    if rules["least"] is not None and value < rules["least"]:
        raise UserError(f"{key} must be at least {rules['least']}, not {value}.")
    if rules["above"] is not None and value <= rules["above"]:
        raise UserError(f"{key} must be above {rules['above']}, not {value}.")
    if rules["most"] is not None and value > rules["most"]:
        raise UserError(f"{key} must be at most {rules['most']}, not {value}.")


@dataclass
class Checked:
    def __post_init__(self) -> None:
        prefix = _PREFIXES.get(type(self), "")
        for item in fields(self):
            value = getattr(self, item.name)
            for element in value if isinstance(value, list) else [value]:
                if element is not None:
                    _check(prefix + item.name, element, item.metadata)


DATA_SETS = ("digits", "folder", "fashion_mnist", "cifar10", "cifar100", "imagenet", "synthetic")


@dataclass
class DataConfig(Checked):
    name: str = setting(MISSING, "Which loader reads the images", options=DATA_SETS)
    root: str | None = setting(None, "The folder that holds the images", path=True)
    resolution: int | None = setting(
        None,
        "Input size in pixels; null takes the space's or network's, or the images' if smaller",
        least=4,
        most=MAX_RESOLUTION,
    )
    batch_size: int = setting(64, "Images in a training step", least=2)
    samples: int | None = setting(None, "Use at most this many training images", least=2)
    classes: int | None = setting(None, "How many classes `synthetic` makes", least=2, most=100_000)
    val_fraction: float = setting(
        0.1, "Share of each class held out for a split that the data lacks", above=0, most=0.4
    )
    split_seed: int = setting(0, "Seeds those splits, apart from `seed`", least=0)
    augment: str = setting(
        "auto",
        "Random `shift` or resized `crop`; `auto` shifts images of up to 64 px and crops others",
        options=("auto", "shift", "crop", "none"),
    )
    min_crop_area: float = setting(0.35, "Smallest share of an image in a crop", above=0, most=1)
    flip: bool = setting(True, "Mirror half of the training images")
    cutout: float = setting(
        0.0, "Side of the square blanked in retraining, 0 to 1", least=0, most=1
    )
    crop_pct: float | None = setting(
        None,
        "Central share of the short side kept for inference; null is 0.875 with `crop`, else 1",
        least=0.1,
        most=1,
    )
    mean: list[float] = setting([0.485, 0.456, 0.406], "Subtracted from RGB on a 0 to 1 scale")
    std: list[float] = setting([0.229, 0.224, 0.225], "Divides RGB after that", above=0)
    warmup_epochs: int = setting(4, "Default `warmup_epochs` for this data", least=0)
    search_epochs: int = setting(8, "Default `epochs` of a search", least=1)
    retrain_epochs: int = setting(30, "Default `epochs` of a retraining", least=1)
    stretch_below: int = setting(
        0, "With fewer training images, those defaults grow in proportion, up to 4 times", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.mean) == len(self.std) == 3:
            raise UserError("data.mean and data.std each take three numbers: red, green and blue.")


@dataclass
class SpaceConfig(Checked):
    resolution: int = setting(
        MISSING, "The input size it is made for", least=4, most=MAX_RESOLUTION
    )
    share_weights: bool = setting(False, "A slot's MBConv candidates use parts of the largest one")


_KERNELS = "Kernel sizes to choose from; by default [3,5,7] outside the pretrained space"


@dataclass
class MobileSpaceConfig(SpaceConfig):
    stem: int = setting(MISSING, "Channels of the first convolution", least=1)
    stem_stride: int = setting(MISSING, "Its stride", least=1, most=4)
    first_block: int | None = setting(MISSING, "Channels of a fixed block after it", least=1)
    widths: list[int] = setting(MISSING, "Channels of each stage", least=1)
    depths: list[int] = setting(MISSING, "Slots in each stage", least=1, most=1000)
    strides: list[int] = setting(MISSING, "Stride of each stage's first slot", least=1, most=2)
    head: int = setting(MISSING, "Channels before the classifier", least=1)
    width_multiplier: float = setting(1.0, "Scales the stem and the stages", above=0, most=16)
    kernels: list[int] = setting([3, 5, 7], _KERNELS, least=1)
    expansions: list[float] = setting([3, 6], "MBConv expansion ratios to choose from", above=0)
    skip: bool = setting(True, "A slot with a residual connection may be left out")
    activation: str = setting("relu6", "Used throughout", options=("relu", "relu6", "hardswish"))
    extra: list[Any] = setting([], "More candidates, such as a plugin's: [{op: NAME, ...}]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.widths) == len(self.depths) == len(self.strides) > 0:
            raise UserError("space.widths, space.depths and space.strides need one entry a stage.")
        if not (self.kernels and self.expansions) and not self.extra:
            raise UserError("The space has no candidates: fill space.kernels and space.expansions.")


@dataclass
class TreeSpaceConfig(SpaceConfig):
    blocks: int = setting(MISSING, "B: blocks in each of the three stages", least=1, most=200)
    features: int = setting(MISSING, "F: channels after the last block", least=64)
    candidates: list[Any] = setting(MISSING, "Operations for each edge: [{op: NAME, ...}]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features % 8:
            raise UserError(f"space.features must be a multiple of 8, not {self.features}.")


@dataclass
class PretrainedSpaceConfig(SpaceConfig):
    backbone: str | None = setting(
        None, "A timm name; null chooses one when there is a limit", options=tuple(BACKBONES)
    )
    weights: str | None = setting(None, "That backbone's weights, in place of the hub's", path=True)
    stages: int | None = setting(None, "Stages of the backbone to keep; null chooses", least=1)
    width: float | None = setting(
        None, "Share of the channels between blocks to keep; null chooses", above=0, most=1
    )
    resolutions: list[int] = setting(
        [64, 80, 96, 112, 128, 160],
        "Input sizes to choose from, unless `data.resolution` is set",
        least=4,
        most=MAX_RESOLUTION,
    )
    shares: list[float] = setting(
        [0.75, 0.5, 0.375, 0.25],
        "Shares of a block's middle channels to choose from",
        above=0,
        most=1,
    )
    kernels: list[int] = setting([3], _KERNELS, least=1)
    heads: list[int] = setting([96, 192, 384], "Widths of the head to choose from", least=1)
    audition_steps: int = setting(
        30, "Steps in the shortest trial of a backbone, input size and cut", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and not self.backbone:
            raise UserError("space.weights needs space.backbone, the network that they are for.")
        if not (self.resolutions and self.heads):
            raise UserError("space.resolutions and space.heads each need an entry.")


@dataclass
class HardwareConfig(Checked):
    name: str = setting(
        MISSING, "The kind of target", options=("cpu", "gpu", "mobile", "board", "flops", "none")
    )
    profile: str | None = setting(
        None, "A built-in name, a file from `profile`, or a table in the authors' format", path=True
    )
    runtime: str = setting("onnx", "What runs the model", options=FORMAT_NAMES)
    precision: str = setting("float32", "What the model computes in", options=PRECISIONS)
    threads: int = setting(1, "Threads that the runtime may use", least=1, most=1024)
    batch: int = setting(1, "Images in the timed call", least=1, most=4096)
    rounds: int = setting(10, "Times that each model is loaded and timed in a profile", least=1)
    networks: int = setting(
        50, "Whole networks timed in a profile: 3 in 5 calibrate it, the rest test it", least=10
    )
    host: str | None = setting(
        None, "The board, as ssh names it: user@address, or an alias", text=True
    )
    python: str = setting(
        "python3", "The board's interpreter; a path may start in its home folder", text=True
    )
    benchmark: str | None = setting(
        None, "LiteRT's benchmark_model for the phone; without it, none is measured", path=True
    )
    serial: str | None = setting(None, "Which phone, as `adb devices` lists it", text=True)
    cores: list[int] = setting([], "Cores of the phone or board to pin to", least=0, most=1023)
    timeout_seconds: float = setting(
        120, "Longest wait for a phone or board to time a model", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        runtimes = {"gpu": ["torch"], "mobile": ["litert"]}.get(self.name, ["onnx", "litert"])
        if self.runtime not in runtimes:
            raise UserError(f"The runtime of {self.name} is {' or '.join(runtimes)}.")
        if self.name == "gpu" and self.precision != "float32":
            raise UserError("A gpu is timed in float32 only.")


@dataclass
class AlgorithmConfig(Checked):
    name: str = setting(MISSING, "Which algorithm runs")
    every: int = setting(2, "Weight steps per architecture step", least=1)
    lr: float | None = setting(
        None, "Adam's rate for the alphas; null scales it to the number of steps", above=0
    )
    weight_lr_factor: float = setting(
        0.5, "The weights' rate after the warm-up, as a share of `optimizer.lr`", above=0
    )
    finalists: int = setting(6, "Networks compared at the end when there is a limit", least=1)


@dataclass
class GradientConfig(AlgorithmConfig):
    paths: str = setting("two", "Paths run in an architecture step", options=("two", "all"))


# Keys that schemas share are listed once, so they share their description.
_SAMPLES = "Networks that One-Shot ranks; for REINFORCE, M in each step, by default 10"


@dataclass
class ReinforceConfig(AlgorithmConfig):
    samples: int = setting(10, _SAMPLES, least=1)
    beta: float = setting(0.9, "Memory of the reward baseline; near 1 is long", least=0, most=1)
    latency: str = setting(
        "model", "Predict each sampled network's latency, or time it", options=("model", "measure")
    )


@dataclass
class OneShotConfig(AlgorithmConfig):
    samples: int = setting(24, _SAMPLES, least=1)
    path_dropout: float = setting(0.7, "Final chance that a path is dropped", least=0, most=1)


@dataclass
class OptimizerConfig(Checked):
    name: str = setting(MISSING, "Updates the weights", options=("sgd", "adamw"))
    lr: float | None = setting(None, "Peak of the cosine schedule; null is one of these", above=0)
    scratch_lr: float = setting(0.1, "Default `lr` from random weights", above=0)
    finetune_lr: float = setting(0.003, "Base of the default `lr` from trained weights", above=0)
    classifier_lr_factor: float | None = setting(
        None, "The classifier's rate over `lr`; null is 10 from trained weights, else 1", above=0
    )
    momentum: float = setting(0.9, "Nesterov momentum, or AdamW's first beta", above=0, most=0.999)
    weight_decay: float = setting(MISSING, "lambda1; not applied to BatchNorm or biases", least=0)
    ramp: float = setting(0.05, "Share of the steps over which the rate rises", least=0, most=1)
    label_smoothing: float = setting(0.1, "For the weights' loss", least=0, most=1)
    average: float = setting(
        0.0,
        "Decay of a moving average of the weights, kept in retraining; 0 is off",
        least=0,
        most=0.99999,
    )
    drop_path: float = setting(
        0.2, "Final DropPath rate in tree cells, in retraining", least=0, most=0.9
    )


@dataclass
class TrainerConfig(Checked):
    accelerator: str = setting(
        "auto", "Where this run computes", options=("auto", "cpu", "cuda", "mps")
    )
    processes: int = setting(
        1, "Local processes that share each batch; on CUDA, one a GPU", least=1, most=256
    )
    precision: str = setting("float32", "bf16 is for CUDA", options=("float32", "bf16"))
    kernels: bool = setting(True, "Use the fused CPU kernels")
    checkpoint_seconds: float = setting(300, "Longest time between checkpoints", least=0)
    tensorboard: bool = setting(False, "Also log the metrics for TensorBoard")


@dataclass
class Settings(Checked):
    """Every command's keys. `commands.catalog` says which command takes which."""

    out: str = setting(MISSING, "The run's folder; by default a new one in outputs/", path=True)
    resume: str | None = setting(None, "A run folder to continue, with its settings", path=True)
    plugin: str | None = setting(None, "A Python file that registers operations", path=True)
    seed: int = setting(0, "Seeds weights, data order and sampling", least=0, most=2**32 - 1)
    epochs: int | None = setting(None, "Not counting the warm-up; null suits the data", least=1)
    warmup_epochs: int | None = setting(None, "With uniform paths; null suits the data", least=0)
    lambda2: float = setting(0.05, "Weight of latency in the loss", least=0)
    budget_ms: float | None = setting(None, "A hard limit on latency; steers lambda2", above=0)
    max_params: int | None = setting(None, "A hard limit on parameters", least=1)
    max_macs: int | None = setting(None, "A hard limit on multiply-accumulates", least=1)
    arch: str | None = setting(
        None, "A run's folder, an architecture file or a built-in name", path=True
    )
    width: float = setting(1.0, "Scales the channels of a built-in network", above=0, most=16)
    start: str = setting(
        "auto",
        "Retrain from `inherited` weights or from `scratch`; `auto` inherits pretrained ones",
        options=("auto", "inherited", "scratch"),
    )
    teacher: str | None = setting(
        "auto",
        "Distil a retraining's folder, or the `backbone`; `auto` is that after a pretrained search",
        path=True,
    )
    model: str | None = setting(None, "A retraining's folder", path=True)
    weights: str | None = setting(
        None, "A weights file for `arch`: ours or the authors'", path=True
    )
    images: str | None = setting(None, "An image, or a folder of them", path=True)
    format: str | None = setting(
        None, "The file to write; null is what the target was timed on", options=FORMAT_NAMES
    )
    precision: str | None = setting(
        None, "What that file computes in; null is what was timed", options=PRECISIONS
    )
    run: str | None = setting(None, "A run, a sweep, or a folder that holds several", path=True)
    compare: str | None = setting(None, "More runs to show beside those", path=True)
    table: str | None = setting(
        None, "Fit latency tables in the authors' format instead: a file or a pattern", path=True
    )
    credit: str | None = setting(None, "Where those tables come from", text=True)
    data: DataConfig | MaybeNone = setting(None, "The images")
    space: SpaceConfig | MaybeNone = setting(None, "The networks to choose from")
    hardware: HardwareConfig | MaybeNone = setting(None, "The latency target")
    device: HardwareConfig | MaybeNone = setting(None, "What to measure")
    algorithm: AlgorithmConfig | MaybeNone = setting(None, "How to search")
    optimizer: OptimizerConfig | MaybeNone = setting(None, "How to train the weights")
    trainer: TrainerConfig | MaybeNone = setting(None, "Where and how to compute")


# Group name to its schemas, by the names that the YAML files extend.
SCHEMAS: dict[str, dict[str, type]] = {
    "data": {"data": DataConfig},
    "space": {
        "mobile_space": MobileSpaceConfig,
        "tree_space": TreeSpaceConfig,
        "pretrained_space": PretrainedSpaceConfig,
    },
    "hardware": {"hardware": HardwareConfig},
    "algorithm": {
        "algorithm": AlgorithmConfig,
        "gradient": GradientConfig,
        "reinforce": ReinforceConfig,
        "one_shot": OneShotConfig,
    },
    "optimizer": {"optimizer": OptimizerConfig},
    "trainer": {"trainer": TrainerConfig},
}
_PREFIXES = {cls: f"{group}." for group, named in SCHEMAS.items() for cls in named.values()}
