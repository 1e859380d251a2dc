"""Which joints each of several simulated controllers and grippers has."""

from collections.abc import Sequence

from tempopt_ros.errors import Code, PlanningError
from tempopt_ros.robot.robot import Robot


def controller_shares(robot: Robot, count: int, given: Sequence[str] = ()) -> list[list[str]]:
    """`given` has each controller's joints, separated by spaces. Without it, each arm has a controller.

    Joints that the arms share then go to the first, which has no others if there is one more than there are arms.
    """
    names = robot.joint_names
    if given:
        shares = [str(entry).split() for entry in given]
        if len(shares) != count or not all(shares) or sorted(each for own in shares for each in own) != sorted(names):
            wanted = f"{count} entries that name each of {', '.join(names)} once"
            raise PlanningError(Code.INVALID_REQUEST, f"controller_joints must have {wanted}")
        return shares
    if count == 1:
        return [list(names)]
    arms = [[names[index] for index in own] for own, _ in robot.arms]
    shared = [name for name in names if sum(name in arm for arm in arms) > 1]
    shares = [[name for name in arm if name not in shared] for arm in arms]
    shares = [shared, *shares] if count > len(arms) else [shared + shares[0], *shares[1:]]
    if len(shares) != count or not all(shares):
        cause = f"{count} controllers do not fit {len(arms)} arm{'s' * (len(arms) > 1)}"
        raise PlanningError(Code.INVALID_REQUEST, f"{cause}: give their joints in controller_joints")
    return shares


def gripper_shares(robot: Robot, count: int) -> list[dict[str, float]]:
    """The joints outside the chain and their positions. Of several grippers, each has those on its tip's hand."""
    if count <= 1:
        return [dict(robot.other_joints)]
    bodies = {joint.name: robot.links[link].body for link, joint in robot.description.joints.items()}
    hands = [robot.links[tip].body for tip in robot.tips]
    shares = [{name: at for name, at in robot.other_joints.items() if bodies[name] == hand} for hand in hands]
    shares[0] |= {name: at for name, at in robot.other_joints.items() if bodies[name] not in hands}
    return shares
