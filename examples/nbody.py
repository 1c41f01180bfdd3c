"""Gravity among n bodies, with one thread summing the pulls on each.

`pull` is a plain function. Whatever a kernel calls is compiled with it, and tuples cost nothing.
On the CPU, neighbouring threads become the lanes of SIMD instructions, so the loop is vectorised
across bodies while each sum keeps the order in which it is written.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = 128
SOFTENING = 0.01  # Added to squared distances. It also makes a body's pull on itself zero.


def pull(dx, dy, dz, mass):
    inverse_distance = gpu.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
    strength = mass * inverse_distance * inverse_distance * inverse_distance
    return strength * dx, strength * dy, strength * dz


@lw.kernel
def attract(bodies, result):
    i = gpu.global_id(0)
    if i >= len(bodies):
        return
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = 0.0
    for other in bodies:
        px, py, pz = pull(other[0] - x, other[1] - y, other[2] - z, other[3])
        ax, ay, az = ax + px, ay + py, az + pz
    result[i, 0], result[i, 1], result[i, 2] = ax, ay, az


def geometry(count):
    return lw.cdiv(count, BLOCK), BLOCK


def accelerations(bodies, place):
    """Each row of `bodies` is x, y, z and a mass."""
    result = np.empty((len(bodies), 3), bodies.dtype)
    grid, block = geometry(len(bodies))
    attract.on(place)[grid, block](bodies, result)
    return result


if __name__ == "__main__":
    place = lw.available_places()[0]
    bodies = np.random.default_rng(0).standard_normal((4000, 4), np.float32)
    bodies[:, 3] = 1 / len(bodies)
    positions, velocities = bodies[:, :3], np.zeros((len(bodies), 3), np.float32)
    print(f"A cloud collapses, on {place}:")
    for step in range(41):
        if step % 10 == 0:
            print(
                f"step {step:2}: median radius {np.median(np.linalg.norm(positions, axis=1)):.2f}"
            )
        velocities += 0.05 * accelerations(bodies, place)
        positions += 0.05 * velocities
