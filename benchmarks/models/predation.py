"""The lynx and hare equations, solved by Diffrax for every engine that can call JAX."""

import diffrax
import jax.numpy as jnp


def _slope(time, state, theta):
    hares, lynxes = state
    return jnp.stack(
        [(theta[0] - theta[1] * lynxes) * hares, (theta[3] * hares - theta[2]) * lynxes]
    )


def populations(start, theta, times, *, forward_mode):
    """A failed solve gives infinities, since an error would end a peer's fit."""
    return diffrax.diffeqsolve(
        diffrax.ODETerm(_slope),
        diffrax.Tsit5(),
        t0=times[0],
        t1=times[-1],
        dt0=None,
        y0=start,
        args=theta,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-3),
        adjoint=diffrax.ForwardMode() if forward_mode else diffrax.RecursiveCheckpointAdjoint(),
        throw=False,
    ).ys
