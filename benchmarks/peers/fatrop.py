"""CasADi and Fatrop, compiled: the least time over piecewise-constant jerk, with one free duration for each stretch.

Every limit holds at the nodes, and the velocity limit between them too.
"""

import hashlib
import subprocess
from pathlib import Path

import casadi as ca
import numpy as np
import pinocchio as pin
from numpy.typing import ArrayLike

from benchmarks.peers import Arm, Samples
from tempopt_ros.compiled import CACHE

INTERVALS, INTERVALS_BETWEEN_VIAS = 30, 12
SHORTEST_STEP = 1e-3  # s
SOLVER = {"print_level": 0, "mu_init": 0.1, "tol": 1e-4, "max_iter": 300}


class Fatrop:
    """A node is (q, v, a, step length), the rates as shares of their limits. The control is the jerk's share."""

    def __init__(self, arm: Arm, stretches: int) -> None:
        intervals = INTERVALS if stretches == 1 else INTERVALS_BETWEEN_VIAS
        self._arm, self._intervals = arm, intervals
        n, last = arm.model.nv, stretches * intervals
        advance, loads = _stage(arm)
        nodes = [ca.MX.sym("x", 3 * n + 1) for _ in range(last + 1)]
        points = ca.MX.sym("points", n, stretches + 1)
        variables, rows, self._node_index = [], [], []  # each entry is (expression, lower, upper)
        for k, node in enumerate(nodes):
            stretch, offset = divmod(k, intervals)
            self._node_index.append(sum(entry[0].numel() for entry in variables) + np.arange(3 * n + 1))
            lower, upper = np.r_[arm.lower, -np.ones(2 * n), SHORTEST_STEP], np.r_[arm.upper, np.ones(2 * n), np.inf]
            if offset == 0:  # a given point may lie on a position limit
                lower[:n], upper[:n] = -np.inf, np.inf
            variables.append((node, lower, upper))
            if k < last:
                turns = offset == intervals - 1 and k < last - 1  # the control also picks the next stretch's step
                control = ca.MX.sym("u", n + turns)
                variables.append((control, -1, np.r_[np.ones(n), [np.inf] * turns]))
                following = ca.vertcat(advance(node, control[:n]), control[n] if turns else node[-1])
                rows.append((nodes[k + 1] - following, 0, 0))
            if offset == 0:
                rows.append((node[:n] - points[:, stretch], 0, 0))
            rows.append((node[n : 3 * n], 0, 0) if k in (0, last) else (loads(node), -1, 1))
        (x, lbx, ubx), (g, lbg, ubg) = _stack(variables), _stack(rows)
        self._bounds = {"lbx": lbx, "ubx": ubx, "lbg": lbg, "ubg": ubg}
        problem = {"x": x, "p": ca.vec(points), "g": g, "f": sum(node[-1] for node in nodes[:-1])}
        equality = (np.array(lbg) == np.array(ubg)).ravel().tolist()
        options = {"structure_detection": "auto", "equality": equality, "print_time": False, "fatrop": SOLVER}
        options |= {"calc_lam_p": False}
        library = _compiled(ca.nlpsol("solver", "fatrop", problem, options))
        self._solver = ca.nlpsol("solver", "fatrop", str(library), options)

    def through(self, points: ArrayLike) -> Samples | None:
        """Solve from a guess that eases from each point to the next."""
        arm, n, points = self._arm, self._arm.model.nv, np.asarray(points, dtype=float)
        stretch, offset = np.divmod(np.arange(len(self._node_index) - 1), self._intervals)
        move, s = np.diff(points, axis=0)[stretch], offset[:, None] / self._intervals
        span = np.maximum(1.5 * abs(move) / arm.velocity, np.sqrt(6 * abs(move) / arm.acceleration)).max(1)[:, None]
        rates = move * 6 * s * (1 - s) / span / arm.velocity, move * (6 - 12 * s) / span**2 / arm.acceleration
        nodes = np.hstack([points[stretch] + move * s * s * (3 - 2 * s), *rates, span / self._intervals])
        guess = np.zeros(self._bounds["lbx"].numel())
        guess[self._node_index] = np.vstack([nodes, np.r_[points[-1], np.zeros(2 * n), nodes[-1, -1]]])
        solution = self._solver(x0=guess, p=points.ravel(), **self._bounds)
        if not self._solver.stats()["success"]:
            return None
        q, v, a, step = np.split(solution["x"].full().ravel()[self._node_index], [n, 2 * n, 3 * n], axis=1)
        v[-1] = 0.0
        return Samples(np.r_[0, np.cumsum(step[:-1])], q, v * arm.velocity, a * arm.acceleration)


def _stack(entries: list[tuple]) -> tuple[ca.MX, ca.DM, ca.DM]:
    bounds = (np.concatenate([np.broadcast_to(each[side], each[0].numel()) for each in entries]) for side in (1, 2))
    return ca.vcat([each[0] for each in entries]), *(ca.DM(bound.astype(float)) for bound in bounds)


def _stage(arm: Arm) -> tuple[ca.Function, ca.Function]:
    """One step's motion, and a node's torques and the next step's velocity bound as shares of their limits."""
    n = arm.model.nv
    node, control = ca.SX.sym("x", 3 * n + 1), ca.SX.sym("u", n)
    q, v, a, h = node[:n], node[n : 2 * n] * arm.velocity, node[2 * n : 3 * n] * arm.acceleration, node[-1]
    j = control * arm.jerk
    rates = (v + h * (a + h * j / 2)) / arm.velocity, (a + h * j) / arm.acceleration
    following = ca.vertcat(q + h * (v + h * (a / 2 + h * j / 6)), *rates)
    shares = ca.vertcat(_inverse_dynamics(arm.model, q, v, a) / arm.torque, (v + h * a / 2) / arm.velocity)
    options = {"cse": True, "der_options": {"cse": True}}
    return ca.Function("advance", [node, control], [following], options), ca.Function(
        "loads", [node], [shares], options
    )


def _inverse_dynamics(model: pin.Model, q: ca.SX, v: ca.SX, a: ca.SX) -> ca.SX:
    """Newton-Euler for a chain that turns about z axes. Pinocchio's wheels come without its CasADi bindings."""
    z, bodies = ca.DM([0, 0, 1]), []
    spin, spin_rate, push = ca.SX(3, 1), ca.SX(3, 1), ca.SX(-model.gravity.linear)
    for i in range(model.nv):
        placement, inertia = model.jointPlacements[i + 1], model.inertias[i + 1]
        cos, sin, reach, center = ca.cos(q[i]), ca.sin(q[i]), ca.DM(placement.translation), ca.DM(inertia.lever)
        turn = ca.DM(placement.rotation.round(9)) @ ca.blockcat([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        push = turn.T @ (push + ca.cross(spin_rate, reach) + ca.cross(spin, ca.cross(spin, reach)))
        spin_rate = turn.T @ spin_rate + ca.cross(turn.T @ spin, z * v[i]) + z * a[i]
        spin = turn.T @ spin + z * v[i]
        force = inertia.mass * (push + ca.cross(spin_rate, center) + ca.cross(spin, ca.cross(spin, center)))
        tensor = ca.DM(inertia.inertia)
        bodies.append(
            (turn, reach, force, tensor @ spin_rate + ca.cross(spin, tensor @ spin) + ca.cross(center, force))
        )
    force, moment, torques = ca.SX(3, 1), ca.SX(3, 1), []
    for turn, reach, own_force, own_moment in reversed(bodies):
        torques.append((moment + own_moment)[2])
        force = turn @ (force + own_force)
        moment = turn @ (moment + own_moment) + ca.cross(reach, force)
    return ca.vcat(torques[::-1])


def _compiled(solver: ca.Function) -> Path:
    """A shared library of the solver's functions and derivatives, cached by its source."""
    generator = ca.CodeGenerator("problem")
    for function in [solver.oracle(), *map(solver.get_function, solver.get_function())]:
        generator.add(function)
    source = generator.dump().encode()
    library = CACHE / "benchmarks" / f"fatrop-{hashlib.sha256(source).hexdigest()[:16]}.so"
    if not library.exists():
        print("Compiling the Fatrop problem, once.", flush=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        command = ["nice", "cc", "-O2", "-march=native", "-shared", "-fPIC", "-x", "c", "-", "-lm"]
        subprocess.run([*command, "-o", library.with_suffix(".part")], input=source, check=True)
        library.with_suffix(".part").rename(library)
    return library
