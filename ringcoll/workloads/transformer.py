"""A transformer's training step as a workload. docs/workloads.md states the formulas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ringcoll.workloads.model import MAX_CALLS, Call, Groups

_NUMBER_BYTES = 2

Ring = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """Each layer has attention and `experts` networks of the width `feed_forward`, of which a token takes `top_k`."""

    layers: int
    hidden: int
    feed_forward: int
    sequence: int
    experts: int = 1
    top_k: int = 1

    @property
    def attention_weights(self) -> int:
        return 4 * self.hidden**2

    @property
    def expert_weights(self) -> int:
        return 2 * self.hidden * self.feed_forward


@dataclass(frozen=True)
class Training:
    """`batch` and `microbatch` count sequences. `flops` is what one device really does in a second."""

    batch: int
    flops: float
    pipeline: int = 1
    expert_parallel: int = 1
    microbatch: int = 1
    tensor_algorithm: str = "auto"
    other_algorithm: str = "auto"


def training_step(model: Model, training: Training, rings: Sequence[Ring]) -> list[Call]:
    """`rings` are the tensor-parallel groups, stage after stage. Those of a stage are data-parallel replicas."""
    stages, experts, replicas = training.pipeline, training.expert_parallel, len(rings) // training.pipeline
    if not replicas or stages > model.layers:
        raise ValueError(f"{stages} stages need as many layers and rings; there are {model.layers} and {len(rings)}")
    if replicas % experts or model.experts % experts:
        raise ValueError(
            f"the expert-parallel size {experts} must divide {replicas} replicas and {model.experts} experts"
        )
    if model.top_k > model.experts:
        raise ValueError(f"a token cannot take {model.top_k} of {model.experts} experts")
    microbatches = math.ceil(training.batch / replicas / training.microbatch)
    if (count := microbatches * (model.layers * (8 + 4 * (experts > 1)) + 2 * stages) + 2 * model.layers) > MAX_CALLS:
        raise ValueError(
            f"about {count:,} calls pass the limit of {MAX_CALLS:,}; use a smaller batch, or larger microbatches"
        )
    by_stage = [rings[stage * replicas : (stage + 1) * replicas] for stage in range(stages)]
    return [call for stage in range(stages) for call in _Stage(model, training, by_stage, stage).calls(microbatches)]


def _peers(rings: Sequence[Ring]) -> Groups:
    """The ranks in the same place in each of these rings."""
    return tuple(zip(*rings))


class _Stage:
    def __init__(self, model: Model, training: Training, by_stage: list[Sequence[Ring]], stage: int) -> None:
        self._model, self._training, self._by_stage, self._stage = model, training, by_stage, stage
        self._rings, size = tuple(by_stage[stage]), training.expert_parallel
        self._tensor, self._tokens = len(self._rings[0]), training.microbatch * model.sequence
        self._activations = self._tokens * model.hidden * _NUMBER_BYTES
        self._routing = sum((_peers(self._rings[at : at + size]) for at in range(0, len(self._rings), size)), ())
        self._same_experts = sum((_peers(self._rings[at::size]) for at in range(size)), ())
        self._layers = range(stage * model.layers // len(by_stage), (stage + 1) * model.layers // len(by_stage))
        self._last: tuple[str, ...] = ()  # what the stage's next work waits for
        self._last_gradients: tuple[str, ...] = ()

    def calls(self, microbatches: int) -> Iterator[Call]:
        """One forward and one backward pass take turns, once the later stages have work."""
        ahead = min(len(self._by_stage) - self._stage - 1, microbatches)
        for turn in range(microbatches + ahead):
            if turn < microbatches:
                yield from self._pass("forward", turn, False)
            if turn >= ahead:
                yield from self._pass("backward", turn - ahead, turn - ahead == microbatches - 1)

    def _pass(self, way: str, microbatch: int, is_last: bool) -> Iterator[Call]:
        step, stages = 1 if way == "forward" else -1, range(len(self._by_stage))
        if self._stage - step in stages:
            self._last += (f"{way} {microbatch}, to stage {self._stage}",)
        for layer in self._layers[::step]:
            for block in ("attention", "network")[::step]:
                yield from self._block(f"{way} {microbatch}, layer {layer}, {block}", block, 1 if step > 0 else 2)
            yield from self._gradients(layer) if is_last else ()
        if (onward := self._stage + step) in stages:
            pairs = sum(map(_peers, zip(self._rings, self._by_stage[onward])), ())
            size = self._activations // self._tensor
            yield Call(f"{way} {microbatch}, to stage {onward}", pairs, self._last, 0, "broadcast", size, "direct")

    def _block(self, name: str, block: str, passes: int) -> Iterator[Call]:
        model, is_routed = self._model, block == "network" and self._training.expert_parallel > 1
        attention = 2 * model.attention_weights + 4 * model.sequence * model.hidden
        flops = passes * self._tokens * (attention if block == "attention" else 2 * model.expert_weights * model.top_k)
        routed = self._activations * model.top_k // self._tensor
        if is_routed:
            yield self._then(f"{name}, dispatch", self._routing, "all_to_all", routed, self._training.other_algorithm)
        yield Call(name, self._rings, self._last, flops / self._tensor / self._training.flops)
        self._last = (name,)
        if is_routed:
            yield self._then(f"{name}, combine", self._routing, "all_to_all", routed, self._training.other_algorithm)
        if self._tensor > 1:
            yield self._then(
                f"{name}, sum", self._rings, "all_reduce", self._activations, self._training.tensor_algorithm
            )

    def _then(self, name: str, groups: Groups, collective: str, size: int, algorithm: str) -> Call:
        after, self._last = self._last, (name,)
        return Call(name, groups, after, 0, collective, size, algorithm)

    def _gradients(self, layer: int) -> Iterator[Call]:
        """They go one after another, while the backward pass goes on."""
        model, size = self._model, self._training.expert_parallel
        experts = model.expert_weights * model.experts // size
        kinds = [("", _peers(self._rings), model.attention_weights + experts * (size == 1))]
        kinds += [(" of experts", self._same_experts, experts)] * (size > 1)
        for kind, groups, weights in kinds:
            if len(groups[0]) > 1:
                name, after = f"gradients{kind}, layer {layer}", self._last + self._last_gradients
                size_bytes, self._last_gradients = weights * _NUMBER_BYTES // self._tensor, (name,)
                yield Call(name, groups, after, 0, "all_reduce", size_bytes, self._training.other_algorithm)
