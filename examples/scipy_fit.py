"""Fits the rates of predators and prey with scipy.optimize.minimize, on gradients through an adaptive ODE solve."""

import numpy as np
from scipy.optimize import minimize

import loopgrad as lg

TIMES = np.linspace(0, 6, 25)


def populations(rates: lg.Array) -> lg.Array:
    def slope(t: lg.Array, y: lg.Array) -> lg.Array:
        prey, predators = y
        return lg.stack([(rates[0] - rates[1] * predators) * prey, (rates[3] * prey - rates[2]) * predators])

    return lg.solvers.ode_solve(slope, [1.0, 1.0], TIMES).states


counts = populations(lg.array([1.5, 1.0, 3.0, 1.0])) * lg.exp(0.002 * lg.random.normal(lg.random.key(1), (25, 2)))


def misfit(log_rates: lg.Array) -> lg.Array:
    return lg.sum(lg.log(populations(lg.exp(log_rates)) / counts) ** 2)


both = lg.jit(lg.value_and_grad(misfit))
# An older SciPy writes to the gradient, and so needs a copy.
fit = minimize(lambda x: lg.tree.map(np.array, both(x)), np.log([1.3, 1.2, 2.6, 1.2]), jac=True, method="L-BFGS-B")
print("rates:", *(f"{rate:.1f}" for rate in np.exp(fit.x)))
