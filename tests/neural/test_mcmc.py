"""The samplers, on targets whose answers are known."""

import math
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from sklearn_advnids.neural._mcmc._chain import Schedule, mass_windows, run_chain
from sklearn_advnids.neural._mcmc._diagnostics import effective_sample_size, split_r_hat
from sklearn_advnids.neural._mcmc._hmc import Particle, State, dot, integrate
from sklearn_advnids.neural._mcmc._mass import DiagonalMass, KroneckerMass
from sklearn_advnids.neural._mcmc._nuts import _Subtree, nuts_step
from sklearn_advnids.neural._sampling import STEPS

needs_hamiltorch = pytest.mark.skipif(
    not find_spec("hamiltorch"), reason="hamiltorch is not installed"
)


class Gaussian:
    """A normal density whose precision matrix is the sum of the given parts."""

    def __init__(self, mean, *precisions):
        self.mean = torch.tensor(mean, dtype=torch.float64)
        self.precisions = [torch.tensor(p, dtype=torch.float64) for p in precisions]
        self.n_parts = len(precisions)

    def __call__(self, position, out, part=None):
        precision = sum(self.precisions) if part is None else self.precisions[part]
        torch.mv(precision, self.mean - position, out=out)
        return float((position - self.mean) @ out) / 2


def random_gaussian(rng, n_parts, n_dims=3):
    factors = rng.normal(size=(n_parts, n_dims, n_dims))
    return Gaussian(rng.normal(size=n_dims), *(factors @ factors.mT))


def unit_mass(n_dims):
    return DiagonalMass(torch.ones(n_dims, dtype=torch.float64))


def random_particle(rng, target):
    position, momentum = torch.tensor(rng.normal(size=(2, len(target.mean))))
    scale = torch.tensor(rng.uniform(0.5, 1.5, len(position)))
    return Particle.launch(State.at(target, position), momentum, DiagonalMass(scale))


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 8))
def test_integrator_is_reversible(seed, n_parts, n_steps):
    rng = np.random.default_rng(seed)
    target = random_gaussian(rng, n_parts)
    particle = random_particle(rng, target)
    position, momentum = particle.position.clone(), particle.momentum.clone()
    integrate(target, particle, 0.1, n_steps)
    assert not torch.allclose(particle.position, position)
    particle.momentum.neg_()
    integrate(target, particle, 0.1, n_steps)
    torch.testing.assert_close(particle.position, position)
    torch.testing.assert_close(particle.momentum, -momentum)


@pytest.mark.parametrize("n_parts", [1, 2, 4])
def test_integrator_equals_the_unfused_scheme(n_parts):
    rng = np.random.default_rng(0)
    target = random_gaussian(rng, n_parts)
    particle = random_particle(rng, target)
    scale = particle.mass.scales[1]
    q, p = particle.position.clone(), particle.momentum / scale
    drift = 0.05 / (2 * (n_parts - 1) or 1 + 0.05**2 / 4)
    order = [*range(n_parts), *reversed(range(n_parts))]
    for _ in range(3):
        for index, part in enumerate(order):
            if index and (n_parts == 1 or part != order[index - 1]):
                q += drift * scale**2 * p
            p += 0.05 / 2 * target.precisions[part] @ (target.mean - q)
    integrate(target, particle, 0.05, 3)
    torch.testing.assert_close(particle.position, q)
    torch.testing.assert_close(particle.momentum / scale, p)
    assert particle.log_density == pytest.approx(State.at(target, q).log_density)


@pytest.mark.parametrize(
    "sampler",
    ["hmc", "nuts", "split", pytest.param("hamiltorch", marks=needs_hamiltorch)],
)
def test_recovers_a_correlated_gaussian(sampler):
    mean, std = np.array([1.0, -20.0, 0.3]), np.array([1.0, 10.0, 0.1])
    correlation = np.array([[1, 0.8, -0.3], [0.8, 1, 0], [-0.3, 0, 1]])
    precision = np.linalg.inv(correlation * np.outer(std, std))
    root = np.linalg.cholesky(precision)
    parts = [np.outer(c, c) for c in root.T] if sampler == "split" else [precision]
    chain = run_chain(
        Gaussian(mean, *parts),
        torch.zeros(3, dtype=torch.float64),
        unit_mass(3),
        STEPS[sampler],
        Schedule(200, 5000, n_steps=255 if sampler == "nuts" else 5),
        torch.Generator().manual_seed(0),
    )
    kept = list(chain)[200:]
    draws = (np.array([t.state.position.numpy() for t in kept]) - mean) / std
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.12)
    np.testing.assert_allclose(np.cov(draws.T), correlation, atol=0.15)
    assert 0.65 < np.mean([t.info.acceptance for t in kept]) < 0.95


@given(st.integers(0, 1000), st.integers(0, 5))
def test_subtree_finds_the_u_turns_that_recursion_does(seed, depth):
    rng = np.random.default_rng(seed)
    target = random_gaussian(rng, 1)
    particle = random_particle(rng, target)
    start = State(particle.position, particle.gradient, particle.log_density)
    twin = Particle.launch(start, particle.momentum, particle.mass)
    momenta = []
    for _ in range(2**depth):
        integrate(target, twin, 0.15, 1)
        momenta.append(twin.momentum.clone())

    def straight(stretch):
        half = len(stretch) // 2
        spans = stretch, stretch[: half + 1], stretch[half - 1 :]
        return not half or bool(
            straight(stretch[:half])
            and straight(stretch[half:])
            and all(min(s[0] @ sum(s), s[-1] @ sum(s)) > 0 for s in spans)
        )

    subtree = _Subtree(particle.momentum, particle.energy())
    grown = subtree.grow(target, particle, 0.15, depth, torch.Generator())
    assert (grown is not None) == straight(momenta)


def test_nuts_stops_when_a_doubling_comes_full_circle():
    target, generator = Gaussian(np.zeros(400), np.eye(400)), torch.Generator()
    state = State.at(target, torch.tensor(np.random.default_rng(0).normal(size=400)))
    for step_size in (0.42, 0.88, 0.9):  # 15 or 7 such steps are about one orbit
        _, info = nuts_step(target, state, unit_mass(400), step_size, 255, generator)
        assert info.n_steps <= 15


@pytest.mark.parametrize("step_size", [0.02, 0.3])
def test_nuts_stops_after_about_half_an_orbit(step_size):
    target = Gaussian(np.zeros(100), np.eye(100))
    state = State.at(target, torch.tensor(np.random.default_rng(0).normal(size=100)))
    _, info = nuts_step(
        target, state, unit_mass(100), step_size, 4095, torch.Generator()
    )
    assert math.pi * 0.8 < info.n_steps * step_size < 2 * math.pi


@pytest.mark.parametrize("sampler", ["hmc", "nuts"])
def test_divergence_is_reported_and_rejected(sampler):
    target = Gaussian([0.0], [[1e6]])
    state = State.at(target, torch.ones(1, dtype=torch.float64))
    step = STEPS[sampler]
    after, info = step(target, state, unit_mass(1), 1.0, 200, torch.Generator())
    assert info.diverged
    assert info.acceptance == 0
    assert after is state


def test_mass_finds_the_scales_of_independent_normals():
    std = torch.tensor([0.01, 1.0, 50.0], dtype=torch.float64)
    target = Gaussian(np.zeros(3), np.diag(std.numpy() ** -2))
    positions = torch.tensor(np.random.default_rng(0).normal(size=(995, 3)))
    mass = unit_mass(3).refit([State.at(target, position) for position in positions])
    torch.testing.assert_close(mass.scales[1], std**0.995)


@pytest.mark.parametrize("step_size", [0.05, 0.9])
def test_a_standard_normal_is_followed_exactly(step_size):
    target = Gaussian(np.full(50, 3.0), np.eye(50))
    particle = random_particle(np.random.default_rng(0), target)
    particle.mass = unit_mass(50)
    before = particle.energy()
    integrate(target, particle, step_size, 7)
    assert particle.energy() == pytest.approx(before, abs=1e-9)


def narrowed_layer(n_rows, n_columns):
    """A standard normal on a matrix and a vector, narrowed in six of its directions."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, n))).Q for n in (n_rows, n_columns))
    curvature = np.zeros((n_rows, n_columns))
    curvature[:2, :3] = np.outer([30, 5], [30, 10, 1])
    basis = block_diag(np.kron(left, right), np.eye(n_columns))
    precision = basis * (1 + np.append(curvature, np.zeros(n_columns))) @ basis.T
    shapes = [torch.Size([n_rows, n_columns]), torch.Size([n_columns])]
    return Gaussian(rng.normal(size=len(basis)), precision), KroneckerMass(shapes)


@pytest.mark.parametrize("shape", [(30, 4), (2, 150)])
def test_kronecker_mass_whitens_a_narrowed_layer(shape):
    target, mass = narrowed_layer(*shape)
    (precision,) = target.precisions
    mean, covariance = target.mean.numpy(), precision.inverse().numpy()
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 50)
    mass = mass.refit([State.at(target, draw) for draw in torch.tensor(draws)])
    identity = torch.eye(len(precision), dtype=torch.float64)
    inverse, scale, square = (
        torch.stack([mass.add_scaled(0 * row, row, power) for row in identity])
        for power in (-1, 1, 2)
    )
    torch.testing.assert_close(scale @ inverse, identity)
    torch.testing.assert_close(scale @ scale.T, square)
    values = torch.linalg.eigvalsh(scale @ precision @ scale)  # 1 to 901 without it
    assert 0.3 < values.min() < values.max() < 3


def test_adapted_chain_recovers_a_narrowed_layer_in_few_steps():
    target, mass = narrowed_layer(30, 4)
    generator = torch.Generator().manual_seed(0)
    start, step = 0 * target.mean, STEPS["hmc"]
    kept = list(run_chain(target, start, mass, step, Schedule(60, 1500), generator))[
        60:
    ]
    offsets = torch.stack([t.state.position for t in kept]) - target.mean
    values, vectors = torch.linalg.eigh(target.precisions[0])
    standard = (offsets @ vectors * values.sqrt()).numpy()
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(standard.var(axis=0), 1, atol=0.2)
    n_steps = sum(t.info.n_steps for t in kept)
    assert n_steps / effective_sample_size(standard[None]).min() < 15


@given(st.integers(0, 5000))
def test_mass_windows_leave_time_to_tune_the_step_size(n_warmup):
    used = [index for window in mass_windows(n_warmup) for index in window]
    assert used == sorted(set(used))
    assert bool(used) or n_warmup < 30
    assert not used or used[-1] < 0.7 * n_warmup


def test_dot_keeps_its_digits():
    a = torch.tensor(
        np.random.default_rng(0).normal(size=2_000_001), dtype=torch.float32
    )
    assert dot(a, a) == pytest.approx(float(a.double() @ a.double()), abs=0.25)


@pytest.mark.parametrize("rho", [0.0, 0.7, -0.3])
def test_diagnostics_of_an_autoregressive_chain(rho):
    draws = np.random.default_rng(0).normal(size=(4, 4000, 5))
    for t in range(1, 4000):
        draws[:, t] += rho * draws[:, t - 1]
    expected = 16_000 * (1 - rho) / (1 + rho)
    np.testing.assert_allclose(effective_sample_size(draws), expected, rtol=0.15)
    np.testing.assert_allclose(split_r_hat(draws), 1, atol=0.01)


def test_r_hat_sees_disagreement_drift_and_standstill():
    noise = np.random.default_rng(0).normal(size=(2, 500, 1))
    apart = noise + np.array([0, 2])[:, None, None]
    drifting = noise + np.linspace(0, 4, 500)[:, None]
    assert split_r_hat(apart) > 1.3
    assert split_r_hat(drifting) > 1.3
    assert effective_sample_size(apart) < 10
    assert split_r_hat(np.ones((2, 10, 1))) == np.inf
