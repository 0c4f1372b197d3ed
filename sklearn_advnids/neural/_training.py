"""Train a network with skorch."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import skorch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm.auto import tqdm

from sklearn_advnids.neural._architectures import FcNN
from sklearn_advnids.neural._dense import Chunk, DenseLayers, has_kernel
from sklearn_advnids.neural._flat import flatten, share_memory
from sklearn_advnids.neural._globals import one_blas_thread
from sklearn_advnids.neural._inputs import Inputs

Batch = tuple[NDArray[np.intp], NDArray[np.intp]]  # row numbers, and their labels

_MAX_REPEATS = 10  # an epoch holds at most this many times the distinct examples
_AUTO_STEPS = 4000  # what n_epochs="auto" aims for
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


class _Net(skorch.NeuralNet):
    """Takes batches of row numbers, and scales their rows as it goes."""

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        self.inputs_ = dataset.inputs
        return dataset

    def get_default_callbacks(self) -> list[Any]:
        return []

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        rows, labels = batch
        return super().train_step((self.inputs_.block(rows), labels))


class _FlatNet(_Net):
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
        options = self.get_params_for("optimizer")
        self.optimizer_ = self.optimizer([flat], lr=self.lr, **options)
        return self

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        rows, labels = batch
        # With these counts, the log-likelihood is the mean cross-entropy.
        counts = self.one_hot_[labels] / -len(labels)
        chunk = Chunk.of(self.inputs_.subset(rows), counts)
        loss = self.dense_.differentiate(chunk, self.weights_, self.gradient_)
        self.optimizer_.step()
        return {"loss": torch.tensor(loss)}


class _Course(skorch.callbacks.Callback):
    """Raise and then lower the learning rate, and watch the loss."""

    def __init__(self, bar: tqdm, n_steps: int) -> None:
        self.bar, self.n_steps = bar, n_steps
        self.step = 0
        self.losses: list[float] = []

    def on_batch_begin(self, net: _Net, **kwargs: Any) -> None:
        done = (self.step + 0.5) / self.n_steps
        share = min(done / _RISE, (1 - done) / (1 - _RISE))
        net.optimizer_.param_groups[0]["lr"] = net.lr * share
        self.step += 1
        self.bar.update()

    def on_epoch_end(self, net: _Net, **kwargs: Any) -> None:
        batches = net.history[-1].pop("batches")
        loss = float(np.mean([batch["train_loss"] for batch in batches]))
        if not math.isfinite(loss):
            raise ValueError(
                "Training diverged: the loss is not finite. Lower learning_rate, or "
                "scale the input (see the scaling parameter)."
            )
        self.losses.append(loss)
        self.bar.set_postfix(loss=loss, refresh=False)


def train(
    module: nn.Module,
    batches: Batches,
    *,
    n_epochs: int | str,
    learning_rate: float,
    weight_decay: float,
    device: str,
    verbose: bool,
) -> list[float]:
    """Train ``module`` in place with AdamW, and return each epoch's mean loss."""
    if isinstance(n_epochs, str):
        n_epochs = min(max(math.ceil(_AUTO_STEPS / batches.n_batches), 5), 100)
    n_steps = n_epochs * batches.n_batches
    with tqdm(total=n_steps, desc="Training", unit="batch", disable=not verbose) as bar:
        course = _Course(bar, n_steps)
        is_flat = isinstance(module, FcNN) and has_kernel(module, device)
        net = (_FlatNet if is_flat else _Net)(
            module,
            criterion=nn.CrossEntropyLoss,
            optimizer=torch.optim.AdamW,
            optimizer__weight_decay=weight_decay,
            optimizer__fused=True,
            lr=learning_rate,
            max_epochs=n_epochs,
            train_split=None,
            callbacks=[course],
            device=device,
            verbose=0,
        )
        # Unlike fit, fit_loop lets a KeyboardInterrupt through.
        with torch.enable_grad(), one_blas_thread():
            net.initialize().fit_loop(batches)
    return course.losses
