"""The robot: a chain or tree of joints with its limits, masses and collision geometry."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
from numpy.typing import ArrayLike

from tempopt_ros.arrays import Array
from tempopt_ros.errors import Code, PlanningError, finite, unknown
from tempopt_ros.robot import planar
from tempopt_ros.robot.chain import Mount, build_model, infer_tip, mount_links
from tempopt_ros.robot.fixtures import Fixture, with_fixture
from tempopt_ros.robot.friction import with_friction
from tempopt_ros.robot.geometry_notes import geometry_notes
from tempopt_ros.robot.groups import Names, named_states, names_of, planned_joints, select_group
from tempopt_ros.robot.joint_roles import role_of
from tempopt_ros.robot.kinematics import Kinematics, place_bodies
from tempopt_ros.robot.limit_files import read_limits
from tempopt_ros.robot.limits import Limits, merge
from tempopt_ros.robot.mimics import followers_of
from tempopt_ros.robot.placement import placed
from tempopt_ros.robot.sources import Paths, Sources, XacroArguments, as_paths
from tempopt_ros.robot.srdf import Semantics, read_srdf
from tempopt_ros.robot.urdf import MOVING, Description, Mimic, Solid, read_urdf
from tempopt_ros.yaml_files import FilePath

__all__ = ["DEMO", "Mount", "Robot", "Solid"]

DEMO = Path(__file__).parent / "demo"
HOME_NAMES = ("ready", "home", "default")


@dataclass(frozen=True, eq=False, repr=False)
class Robot:
    """Made by `from_urdf`, `from_xml` or `demo`. It never changes, so threads can share it."""

    description: Description
    urdf: str  # the URDF's text, with any xacro expanded
    tip: str  # that goals are for, unless they name a link
    tips: tuple[str, ...]  # one for each arm
    joint_names: tuple[str, ...]  # root to tip, for each tip in turn
    limits: Limits
    limit_sources: Mapping[tuple[str, str], str]  # by (joint, kind of limit)
    has_inertia: bool
    disabled_pairs: frozenset[frozenset[str]] | None  # None without an SRDF
    home: Array
    states: Mapping[str, Mapping[str, float]]  # the SRDF's group states, by "name" and by "group/name"
    notes: tuple[str, ...]  # what the user should be told once
    other_joints: Mapping[str, float]  # the independent joints outside the chain, and where they stand
    enabled_pairs: frozenset[frozenset[str]] = frozenset()  # that the SRDF says to check, however they are joined
    links: Mapping[str, Mount] = field(init=False)
    kinematics: Kinematics = field(init=False)

    def __post_init__(self) -> None:
        joints = {joint.name: joint for joint in self.description.joints.values()}
        chain = [joints[name] for name in self.joint_names]
        links, kinematics = mount_links(self.description, chain, self.tip, self.other_joints)
        vars(self).update(links=links, kinematics=kinematics)

    @classmethod
    def from_urdf(
        cls,
        urdf: FilePath,
        tip: Names = None,
        srdf: FilePath | None = None,
        limits: Paths = (),
        package_dirs: Paths = (),
        xacro_args: XacroArguments = None,
        group: str | None = None,
        hold: Names = (),
    ) -> Self:
        """Load a URDF or xacro file.

        `tip` is the link that pose goals are for, and may be left out where only one link can be meant. `limits` are
        files in MoveIt's schema; the tightest of their values and the URDF's wins, but their efforts replace its.
        `package_dirs` are packages, or folders of packages, that no sourced workspace provides. `xacro_args` go to
        both the URDF and the SRDF.

        Several tips, or a `group` of the SRDF, give a robot with several arms. Joints in `hold`, or outside the group,
        stay where they are measured.
        """
        path = _one_path("urdf", urdf)
        sources = Sources(package_dirs, xacro_args, path)
        return cls._build(sources.read(path), str(path), tip, srdf, limits, sources, group, hold)

    @classmethod
    def from_xml(
        cls,
        text: str,
        tip: Names = None,
        srdf: FilePath | None = None,
        limits: Paths = (),
        package_dirs: Paths = (),
        xacro_args: XacroArguments = None,
        group: str | None = None,
        hold: Names = (),
    ) -> Self:
        """As `from_urdf`, for the text of a URDF, which may not be xacro. In both, `srdf` may be a path or text."""
        if not isinstance(text, str | bytes):
            raise PlanningError(Code.INVALID_REQUEST, f"the description must be text, not {text!r:.80}")
        sources = Sources(package_dirs, xacro_args)
        xml = sources.parse(text, "robot_description")
        return cls._build(xml, "robot_description", tip, srdf, limits, sources, group, hold)

    @classmethod
    def demo(cls) -> Self:
        """The bundled seven-joint arm."""
        return cls.from_urdf(DEMO / "arm.urdf", "tool", DEMO / "arm.srdf", DEMO / "joint_limits.yaml")

    @classmethod
    def _build(
        cls,
        xml: ElementTree.Element,
        origin: str,
        given_tips: Names,
        srdf: FilePath | None,
        limit_files: Paths,
        sources: Sources,
        group: str | None,
        hold: Names,
    ) -> Self:
        standing = planar.split_planar(read_urdf(xml, origin, sources))
        srdf_xml, srdf_origin = load_srdf(srdf, sources)
        description = planar.with_virtual_joint(standing, srdf_xml)
        srdf_xml = planar.spelled_out(srdf_xml, description)
        semantics = read_srdf(srdf_xml, srdf_origin, description) if srdf else Semantics()
        tips, outside = names_of("tip", given_tips), set[str]()
        if group:
            tips, outside = select_group(description, semantics.named_groups, group, tips)
        is_guessed = not tips
        tips = tips or (infer_tip(standing, planar.without_bases(semantics.groups, description)),)
        tip = tips[0]
        wheeled = planar.wheeled(description, srdf_xml)
        held = planar.expanded(description, [*names_of("hold", hold), *wheeled])
        chain = planned_joints(description, tips, held, outside)
        names = tuple(joint.name for joint in chain)

        followers = followers_of(description, chain)
        moving = [joint.name for joint in (*chain, *followers)]
        files = [read_limits(path, moving, description) for path in as_paths("limits", limit_files)]
        if all(joint.parent in standing.links for joint in chain):
            description = standing  # nothing measures a virtual joint, so one that is not planned for is left out
        joints = {joint.name: joint for joint in description.joints.values()}
        from_files = [bound for bounds, _ in files for bound in bounds]
        mounts, kinematics = mount_links(description, chain, tip, {})
        loaded = {j for link in description.inertias for j in kinematics.joints_to(mounts[link].body)}
        has_inertia = bool(loaded)
        limits, limit_sources, notes = merge(chain, followers, from_files, has_inertia)
        limits, friction_notes = with_friction(limits, chain, followers, from_files)
        notes += [*friction_notes, *(note for _, remarks in files for note in remarks), *semantics.notes]
        if has_inertia and (light := ", ".join(name for j, name in enumerate(names) if j not in loaded)):
            notes.append(f"the URDF gives no mass to what {light} moves, so torques are underestimated")
        notes += geometry_notes(description, mounts)
        notes += [f"the SRDF's motion_model says that {name} cannot move sideways, so it is held" for name in wheeled]
        if is_guessed:
            notes.append(f"no tip was given, so goals are for '{tip}', after {names[-1]}; give tip to choose another")

        others = [name for name, joint in joints.items() if joint.kind in MOVING and not joint.mimic]
        try:
            text = ElementTree.tostring(xml, encoding="unicode")
        except RecursionError:
            raise PlanningError(Code.INVALID_FILE, f"{origin} is nested too deeply") from None
        return cls(
            description=description,
            urdf=text,
            tip=tip,
            tips=tips,
            joint_names=names,
            limits=limits,
            limit_sources=limit_sources,
            has_inertia=has_inertia,
            disabled_pairs=semantics.disabled_pairs,
            enabled_pairs=semantics.enabled_pairs,
            home=_home(names, limits, semantics),
            states=named_states(semantics.postures, names),
            notes=tuple(notes),
            other_joints={name: 0.0 for name in others if name not in names},
        )

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def root(self) -> str:
        return self.description.root

    @property
    def solids(self) -> tuple[Solid, ...]:
        return self.description.solids

    @cached_property
    def parents(self) -> dict[str, str]:
        """The parent of each link but the root."""
        return {link: joint.parent for link, joint in self.description.joints.items()}

    @cached_property
    def followers(self) -> dict[str, Mimic]:
        """The mimic joints that move with the planned ones, each with its leader, multiplier and offset."""
        chain = [joint for joint in self.description.joints.values() if joint.name in self.joint_names]
        return {joint.name: joint.tie for joint in followers_of(self.description, chain)}

    @cached_property
    def model(self) -> pin.Model:
        """Pinocchio's model of the moving bodies, at `kinematics.coupling() @ posture`. Give each thread a Data."""
        return build_model(self.description, self.kinematics, self.links, self.limits)

    @cached_property
    def arms(self) -> tuple[tuple[list[int], Kinematics], ...]:
        """For each tip: the joints that move it, from the root on, and the kinematics of those alone."""
        if len(self.tips) == 1:
            return ((list(range(len(self.joint_names))), self.kinematics),)
        joints = {joint.name: joint for joint in self.description.joints.values()}
        arms = []
        for tip in self.tips:
            own = self.joints_to(tip)
            chain = [joints[self.joint_names[index]] for index in own]
            arms.append((own, mount_links(self.description, chain, tip, self.other_joints)[1]))
        return tuple(arms)

    def joints_to(self, link: str) -> list[int]:
        """The places in `joint_names` of the joints that move a link, from the root on."""
        return self.kinematics.joints_to(self._mount(link).body)[::-1]

    def tip_of(self, link: str) -> str:
        """The tip of the arm that a link belongs to. Of several that are as near to it, `tip` comes first."""
        own = set(self.joints_to(link))
        return max((self.tip, *self.tips), key=lambda tip: len(own.intersection(self.joints_to(tip))))

    def state(self, name: str) -> Mapping[str, float]:
        """The positions that a group state of the SRDF gives to the planned joints."""
        if name not in self.states:
            raise unknown("group state", name, self.states, Code.INVALID_GOAL)
        return self.states[name]

    def pose(self, posture: ArrayLike, link: str | None = None) -> Array:
        """The pose of a link, by default the tip, as a 4 x 4 matrix in the root frame."""
        body, offset = self._mount(self.tip if link is None else link)
        frames, pose = np.empty((len(self.kinematics.drives) + 2, 3, 4)), np.eye(4)
        place_bodies(self.kinematics, finite("posture", posture, len(self.joint_names)), frames)
        pose[:3] = frames[body] @ offset
        return pose

    def kinematics_to(self, link: str) -> Kinematics:
        """The kinematics with another link as its tip."""
        body, offset = self._mount(link)
        offsets = np.concatenate([self.kinematics.offsets[:-1], offset[None, :3]])
        return self.kinematics._replace(offsets=offsets, parents=np.append(self.kinematics.parents[:-1], body))

    def with_frames(self, frames: Mapping[str, tuple[str, Array]]) -> Self:
        """This robot, for kinematics, with further links: each by name, with the link that carries it and its pose."""
        mounts = {
            name: Mount(self.links[link].body, self.links[link].offset @ pose) for name, (link, pose) in frames.items()
        }
        return self._view(links={**mounts, **self.links}) if mounts else self

    def with_tip(self, link: str) -> Self:
        """This robot, for kinematics, with the same joints and another link as its tip."""
        if not self._mount(link).body:
            raise PlanningError(Code.INVALID_GOAL, f"no joint of the arm moves '{link}', so no goal can place it")
        return self._view(tip=link, kinematics=self.kinematics_to(link))

    def _view(self, **fields: object) -> Self:
        view = copy.copy(self)
        vars(view).update(fields)
        return view

    def fixed_frame(self, name: str) -> Array:
        """The pose in the root frame, 4 x 4, of a link that the chain does not move."""
        body, offset = self._mount(name)
        if body:
            message = f"the frame '{name}' moves with the arm; use a fixed one such as '{self.root}'"
            raise PlanningError(Code.UNKNOWN_FRAME, message)
        return offset.copy()

    def placed(self, position: ArrayLike, orientation: ArrayLike | None = None) -> Self:
        """This robot with the URDF's root at a pose in a new root frame, "world", in which gravity points down z."""
        return replace(self, description=placed(self.description, position, orientation))

    @property
    def base_height(self) -> float:
        """In the root frame, of the link that carries the first joint."""
        first = next(joint for joint in self.description.joints.values() if joint.name == self.joint_names[0])
        return float(self.fixed_frame(first.parent)[2, 3])

    def has_joint(self, name: str) -> bool:
        """Whether the description has a joint of that name, in the plan or not."""
        return role_of(self.description, self.joint_names, name) is not None

    def not_planned(self, name: str, code: Code = Code.INVALID_REQUEST) -> PlanningError:
        """The refusal of a name that is not in `joint_names`."""
        if role := role_of(self.description, self.joint_names, name):
            return PlanningError(code, f"the joint '{name}' is not in the plan: {role}")
        return unknown("joint", name, self.joint_names, code)

    def not_measured(self, name: str) -> PlanningError:
        """The refusal of a name that is not in `other_joints`."""
        if role := role_of(self.description, self.joint_names, name):
            return PlanningError(Code.INVALID_REQUEST, f"the joint '{name}' cannot be set as a gripper's is: {role}")
        return unknown("gripper joint", name, self.other_joints)

    def with_joints(self, values: Mapping[str, float]) -> Self:
        """This robot with joints outside the chain at other values, in range or not. Other names are ignored."""
        known = {name: float(finite(name, values[name])) for name in self.other_joints if name in values}
        others = {**self.other_joints, **known}
        return self if others == self.other_joints else replace(self, other_joints=others)

    def with_tool(self, tool: Fixture, link: str | None = None) -> Self:
        """This robot with a `Tool` fixed to a link, by default the tip. Its centre point is that arm's new tip."""
        if not isinstance(tool, Fixture):
            raise PlanningError(Code.INVALID_REQUEST, f"the tool must be a Tool, not {tool!r:.80}")
        link = self.tip if link is None else link
        if not self._mount(link).body:
            raise PlanningError(Code.INVALID_REQUEST, f"the arm does not move '{link}', so it cannot carry the tool")
        if tool.name in self.links:
            message = f"the robot already has a link '{tool.name}': give the tool another name"
            raise PlanningError(Code.INVALID_REQUEST, f"{message} or, to change tools, start from the bare robot")
        replaced = self.tip_of(link)
        tips = tuple(tool.name if tip == replaced else tip for tip in self.tips)
        return replace(self, description=with_fixture(self.description, tool, link), tip=tool.name, tips=tips)

    def _mount(self, link: str) -> Mount:
        if not isinstance(link, str) or link not in self.links:
            raise unknown("frame", link, self.links, Code.UNKNOWN_FRAME)
        return self.links[link]

    def __repr__(self) -> str:
        tips = " and ".join(map(repr, self.tips))
        return f"Robot({self.name!r}, {len(self.joint_names)} joints from {self.root!r} to {tips})"


def _one_path(name: str, path: FilePath) -> Path:
    paths = as_paths(name, path)
    if len(paths) != 1:
        raise PlanningError(Code.INVALID_REQUEST, f"{name} must be one path, not {path!r:.80}")
    return paths[0]


def load_srdf(srdf: FilePath | None, sources: Sources) -> tuple[ElementTree.Element, str]:
    """The XML of an SRDF that is given as a path or as text, and what to call it. It is empty if none is given."""
    if not srdf:
        return ElementTree.Element("robot"), ""
    if isinstance(srdf, str) and srdf.lstrip().startswith("<"):
        return sources.parse(srdf, "the SRDF"), "the SRDF"
    path = _one_path("srdf", srdf)
    return sources.read(path), str(path)


def _home(names: tuple[str, ...], limits: Limits, semantics: Semantics) -> Array:
    """The SRDF's ready or home posture if it keeps the limits. Joints that it leaves out are in mid-range."""
    middle = np.where(limits.continuous, 0.0, [limits.lower, limits.upper]).mean(axis=0)
    each_group = [(state.name, state.positions) for state in semantics.postures]
    merged = list(named_states(semantics.postures, names).items())
    for states, unnamed in ((each_group + merged, np.full(len(names), np.nan)), (merged, middle)):  # whole ones first
        for wanted, (name, values) in product(HOME_NAMES, states):
            posture = np.array([values.get(joint, default) for joint, default in zip(names, unnamed, strict=True)])
            if name.lower() == wanted and (limits.lower <= posture).all() and (posture <= limits.upper).all():
                return posture
    return middle
