"""Train a network with skorch."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import skorch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm.auto import tqdm

from sklearn_advnids._threads import one_blas_thread
from sklearn_advnids.neural._architectures import FcNN
from sklearn_advnids.neural._dense import Chunk, DenseLayers, has_kernel
from sklearn_advnids.neural._flat import flatten, share_memory
from sklearn_advnids.neural._inputs import Inputs

Batch = tuple[NDArray[np.intp], NDArray[np.intp]]  # row numbers, and their labels

_MAX_REPEATS = 10  # an epoch holds at most this many times the distinct examples
_AUTO_STEPS = 4000  # what max_epochs="auto" aims for
_RISE = 0.1  # the share of training over which the learning rate rises


class Batches(torch.utils.data.IterableDataset[Batch]):
    """Shuffled batches, in which labelled rows come in proportion to their counts.

    torch's DataLoader would fetch each row alone, which costs more than the FcNN does.
    """

    def __init__(
        self, inputs: Inputs, counts: NDArray[np.float64], batch_size: int, seed: int
    ) -> None:
        self.inputs = inputs
        self.rng = np.random.default_rng(seed)
        self.rows, self.labels = np.nonzero(counts)
        self.cumulative = counts[self.rows, self.labels].cumsum()
        total, n_distinct = round(self.cumulative[-1]), len(self.rows)
        self.n_examples = min(max(total, n_distinct), _MAX_REPEATS * n_distinct)
        self.n_batches = math.ceil(self.n_examples / batch_size)

    def __iter__(self) -> Iterator[Batch]:
        # Evenly spaced points hit an example with a whole count exactly that often.
        spacing = self.cumulative[-1] / self.n_examples
        points = (np.arange(self.n_examples) + self.rng.random()) * spacing
        epoch = self.rng.permutation(self.cumulative[:-1].searchsorted(points, "right"))
        for batch in np.array_split(epoch, self.n_batches):
            yield self.rows[batch], self.labels[batch]


class _FlatNet(skorch.NeuralNet):
    """Trains the FcNN without autograd, which would take longer than the arithmetic.

    The module's parameters become views of one, which is all that the optimizer sees.
    """

    def initialize_optimizer(self) -> Self:
        parameters = list(self.module_.parameters())
        self.weights_ = flat = flatten(parameters)
        flat.grad = self.gradient_ = torch.zeros_like(flat)
        share_memory(parameters, flat, self.gradient_)
        self.dense_ = DenseLayers(self.module_)
        self.one_hot_ = np.eye(self.dense_.sizes[-1])
        self.optimizer_ = self.optimizer([flat], **self.get_params_for("optimizer"))
        return self

    def train_step(self, batch: tuple[Inputs, NDArray[np.intp]]) -> dict[str, Tensor]:
        inputs, labels = batch
        # With these counts, the log-likelihood is the mean cross-entropy.
        chunk = Chunk.of(inputs, self.one_hot_[labels] / -len(labels))
        loss = self.dense_.differentiate(chunk, self.weights_, self.gradient_)
        self.optimizer_.step()
        return {"loss": torch.tensor(loss)}


def train(
    module: nn.Module, batches: Batches, settings: SimpleNamespace
) -> list[float]:
    """Train ``module`` in place with AdamW, and return each epoch's mean loss."""
    if (n_epochs := settings.max_epochs) == "auto":
        n_epochs = min(max(math.ceil(_AUTO_STEPS / batches.n_batches), 5), 100)
    n_steps = n_epochs * batches.n_batches
    progress = ((step + 0.5) / n_steps for step in range(n_steps))
    is_flat = isinstance(module, FcNN) and has_kernel(module, settings.device)

    def feed(epoch: Batches, **_: Any) -> Iterator[tuple[Any, NDArray[np.intp]]]:
        """Yield each batch's inputs and labels, having set its learning rate."""
        for (rows, labels), done in zip(epoch, progress, strict=False):
            share = min(done / _RISE, (1 - done) / (1 - _RISE))
            options["lr"] = settings.learning_rate * share
            yield (epoch.inputs.subset if is_flat else epoch.inputs.block)(rows), labels
            bar.update()

    net = (_FlatNet if is_flat else skorch.NeuralNet)(
        module,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=settings.weight_decay,
        optimizer__fused=True,
        iterator_train=feed,
        train_split=None,
        callbacks="disable",
        device=settings.device,
    )
    (options,) = net.initialize().optimizer_.param_groups
    bar = tqdm(desc="Training", total=n_steps, disable=not settings.verbose)
    losses = []
    with bar, torch.enable_grad(), one_blas_thread():
        for _ in range(n_epochs):
            net.fit_loop(batches, epochs=1)  # unlike fit, it lets an interrupt through
            steps = net.history.pop()["batches"]
            losses.append(float(np.mean([step["train_loss"] for step in steps])))
            if not math.isfinite(losses[-1]):
                raise ValueError(
                    "Training diverged: the loss is not finite. Lower learning_rate, "
                    "or scale the input (see the scaling parameter)."
                )
            bar.set_postfix(loss=losses[-1], refresh=False)
    return losses
