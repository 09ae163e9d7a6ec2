"""The state of a training run between two epochs."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from arfnet_zoo.engine.resuming import Step
from arfnet_zoo.system.randomness import generator

_CPU = torch.device("cpu")


class Checkpoint:
    """Trained weights, statistics, the optimiser, the objective's tensors and the random state."""

    def __init__(
        self,
        name: str,
        objective: nn.Module,
        optimizer: torch.optim.Optimizer,
        parameters: list[Tensor],
        buffers: list[Tensor],
    ) -> None:
        self._step = Step(name)
        self._objective = objective
        self._optimizer = optimizer
        self._parameters = parameters
        self._buffers = buffers
        self._device = parameters[0].device

    def save(self, epochs: int) -> None:
        if not self._step.is_kept:
            return
        state = {"epochs": torch.tensor(epochs), "random": generator(_CPU).get_state()}
        if self._device.type != "cpu":
            state["device_random"] = generator(self._device).get_state()
        state |= {f"buffer.{index}": buffer for index, buffer in enumerate(self._buffers)}
        for name, value in vars(self._objective).items():
            if isinstance(value, Tensor):
                state[f"objective.{name}"] = value
        for index, parameter in enumerate(self._parameters):
            # Frozen stages get no gradient, and so have no entry.
            if (moments := self._optimizer.state.get(parameter)) is not None:
                state[f"parameter.{index}"] = parameter
                state |= {f"optimizer.{index}.{name}": value for name, value in moments.items()}
        self._step.save(state)

    @torch.no_grad()
    def restore(self) -> int:
        """Go back to the last save, if there was one, and return how many epochs it had done."""
        if not (state := self._step.saved()):
            return 0
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            match key.split("."):
                case ["random"]:
                    generator(_CPU).set_state(value)
                case ["device_random"]:
                    generator(self._device).set_state(value)
                case ["buffer", index]:
                    self._buffers[int(index)].copy_(value)
                case ["parameter", index]:
                    self._parameters[int(index)].copy_(value)
                case ["objective", name]:
                    setattr(self._objective, name, value.to(self._device, copy=True))
                case ["optimizer", index, name]:
                    # The fused optimiser takes its state to be laid out like the parameter.
                    like = self._parameters[int(index)] if value.ndim else value
                    moments[int(index)][name] = torch.empty_like(like).copy_(value)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dict(moments)})
        return int(state["epochs"])
