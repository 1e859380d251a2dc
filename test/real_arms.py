"""Arms that follow a trajectory imperfectly, at 1 kHz. They share no code with the planner or its verifier."""

import numpy as np
from scipy.interpolate import BPoly
from scipy.signal import lfilter

from tempopt_ros import Box, Cylinder

PERIOD = 1e-3
FRANKA_GAINS = {"stiffness": [600, 600, 600, 600, 250, 150, 50], "damping": [30, 30, 30, 30, 10, 10, 5]}


def commands(trajectory, afterwards=0.0):
    """Times and positions, up to some seconds after the end."""
    knots = np.stack([trajectory.positions, trajectory.velocities, trajectory.accelerations], axis=1)
    curve, times = (
        BPoly.from_derivatives(trajectory.times, knots),
        np.arange(0, trajectory.duration + afterwards, PERIOD),
    )
    held = np.minimum(times, trajectory.duration)
    return times, curve(held)


def lagging(positions, lags):
    """Each joint behind its command by a first-order lag. This is exact if the command is linear between samples."""
    real = np.empty_like(positions)
    for joint, lag in enumerate(np.broadcast_to(lags, positions.shape[1])):
        kept = np.exp(-PERIOD / lag)
        late = lag / PERIOD * (1 - kept)
        first = positions[0, joint]
        real[:, joint] = first + lfilter([1 - late, late - kept], [1, -kept], positions[:, joint] - first)
    return real


def corners(random, count, joints, spread):
    """Factors of 1 ± spread."""
    return 1 + spread * random.choice([-1, 1], (count, joints))


class TorqueArm:
    """MuJoCo under a PD law on torque, with gravity compensated as the URDF's masses need. The real ones may differ."""

    def __init__(self, urdf, joint_names):
        import mujoco

        self._mujoco = mujoco
        spec = mujoco.MjSpec.from_string(urdf)
        for item in [
            *spec.geoms,
            *spec.meshes,
            *spec.equalities,
            *(j for j in spec.joints if j.name not in joint_names),
        ]:
            spec.delete(item)
        self._nominal, self._real = spec.compile(), spec.compile()
        for model in self._nominal, self._real:
            model.opt.timestep, model.opt.integrator = PERIOD, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_LIMIT
            model.dof_frictionloss = 0
        self.bodies = self._real.nbody

    def follow(self, positions, stiffness, damping, masses=1.0, sags=True):
        """`masses` scales each body. Unless the arm `sags`, it is compensated for its real ones."""
        mujoco, model = self._mujoco, self._real
        model.body_mass = self._nominal.body_mass * masses
        model.body_inertia = self._nominal.body_inertia * np.reshape(masses, (-1, 1))
        model.dof_damping = damping  # this half of the law is integrated implicitly, as the wrist is light
        compensated = self._nominal if sags else model
        data, still, real = mujoco.MjData(model), mujoco.MjData(compensated), np.empty_like(positions)
        data.qpos, gravity = positions[0], np.empty(model.nv)
        velocities = np.diff(positions, axis=0, append=positions[-1:]) / PERIOD  # over each tick, as MuJoCo's are
        for tick, (position, velocity) in enumerate(zip(positions, velocities, strict=True)):
            real[tick] = still.qpos = data.qpos
            mujoco.mj_kinematics(compensated, still)
            mujoco.mj_comPos(compensated, still)
            mujoco.mj_rne(compensated, still, 0, gravity)
            data.qfrc_applied = stiffness * (position - data.qpos) + damping * velocity + gravity
            mujoco.mj_step(model, data)
        return real


def peg_and_hole(scene, mouth, room):
    """Give the tip a peg of 20 mm, and the scene a square hole with that room on each side. Returns the tip's goal.

    Pointing down, the peg is 30 mm deep there, and it is clear of the hole 50 mm higher.
    """
    scene.attach("peg", shape=Cylinder(0.01, 0.08, position=(0, 0, 0.04)))
    for number, side in enumerate([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]):
        size = np.where(side, 0.02, (0.06, 0.06, 0.04))
        scene.add(f"wall {number}", Box(size, position=mouth + np.multiply(side, 0.02 + room) - (0, 0, 0.02)))
    return np.add(mouth, (0, 0, 0.05))
