"""Plans run in MuJoCo, a physics engine that shares nothing with Pinocchio."""

import numpy as np
import oracle
import pytest

from tempopt_ros import Payload, Planner, Robot

mujoco = pytest.importorskip("mujoco", reason="needs MuJoCo, from the dev dependencies")


def physical_arm(robot, payload):
    spec = mujoco.MjSpec.from_string(robot.urdf)
    spec.compiler.fusestatic = False
    load = spec.body(robot.tip).add_body(
        pos=payload.center, mass=payload.mass, inertia=[1e-9] * 3, explicitinertial=True
    )
    load.ipos = [0, 0, 0]
    model = spec.compile()
    model.opt.timestep = 2.5e-4
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.dof_damping[:] = model.dof_frictionloss[:] = 0  # the arm has neither
    return model, mujoco.MjData(model)


@pytest.mark.parametrize(("mass", "least_use"), [(0.01, 0.3), (9.5, 0.95)])
def test_the_tool_arrives_on_torques_within_the_limits(mass, least_use):
    robot, payload = Robot.demo(), Payload(mass, (0, 0, 0.03))
    start, source = robot.home + np.array([[-0.3, 0, 0, 0, 0, 0, 0], [0.2, 0.7, 0, -0.9, 0, 0.2, 0.3]])
    goal = oracle.pose_goal(robot, source)
    trajectory = Planner(robot, timeout=600).plan(start, goal, payload=payload)
    model, data = physical_arm(robot, payload)
    motion, use = oracle.sampled(trajectory, period=model.opt.timestep), 0.0
    data.qpos[:] = start
    for q, v, a in zip(motion.q, motion.v, motion.a, strict=True):
        data.qacc[:] = a + 400 * (q - data.qpos) + 40 * (v - data.qvel)
        mujoco.mj_inverse(model, data)
        use = max(use, np.abs(data.qfrc_inverse / robot.limits.torque).max())
        data.qfrc_applied[:] = np.clip(data.qfrc_inverse, -robot.limits.torque, robot.limits.torque)
        mujoco.mj_step(model, data)
    mujoco.mj_kinematics(model, data)
    assert least_use < use <= 1
    assert np.linalg.norm(data.body(robot.tip).xpos - goal.position) < 1e-3
