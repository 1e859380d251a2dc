"""What RViz does with markers: a display that checks and keeps them, and the client of an interactive marker."""

import numpy as np
from scipy.spatial.transform import Rotation
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.msg import InteractiveMarkerUpdate, Marker
from visualization_msgs.srv import GetInteractiveMarkers

from tempopt_ros.ros.conversions import xyz, xyzw

SOLIDS = (Marker.CUBE, Marker.SPHERE, Marker.CYLINDER, Marker.MESH_RESOURCE, Marker.TRIANGLE_LIST, Marker.SPHERE_LIST)


def matrix(pose):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(xyzw(pose.orientation)).as_matrix(), xyz(pose.position)
    return result


def assert_drawable(marker):
    colours = [(each.r, each.g, each.b, each.a) for each in (marker.color, *marker.colors)]
    numbers = [xyz(marker.pose.position), xyz(marker.scale), *map(xyz, marker.points)]
    assert np.isfinite(numbers).all() and np.min(colours) >= 0 and np.max(colours) <= 1 and np.min(colours, 0)[3] > 0
    assert np.isclose(np.linalg.norm(xyzw(marker.pose.orientation)), 1)
    assert (marker.header.stamp.sec, marker.header.stamp.nanosec) == (0, 0)
    assert len(marker.colors) in (0, len(marker.points))
    if marker.type in SOLIDS:
        assert np.prod(xyz(marker.scale)) != 0
    if marker.type == Marker.TRIANGLE_LIST:
        assert marker.points and len(marker.points) % 3 == 0
    if marker.type == Marker.LINE_STRIP:
        assert len(marker.points) > 1 and marker.scale.x > 0
    if marker.type == Marker.TEXT_VIEW_FACING:
        assert marker.text.strip() and 0 < marker.scale.x < marker.scale.z  # x is the width of a space
    if marker.type == Marker.MESH_RESOURCE:
        assert marker.mesh_resource.startswith(("package://", "file://"))


class Display:
    def __init__(self, frames):
        self.frames, self.markers, self.arrays = frames, {}, 0

    def take(self, array):
        keys = [(marker.ns, marker.id) for marker in array.markers]
        assert len(set(keys)) == len(keys), "a namespace and id come twice"
        self.arrays += 1
        for key, marker in zip(keys, array.markers, strict=True):
            if marker.action == Marker.DELETEALL:
                self.markers = {old: kept for old, kept in self.markers.items() if marker.ns not in ("", old[0])}
            else:
                assert marker.action == Marker.ADD and marker.header.frame_id in self.frames
                assert_drawable(marker)
                self.markers[key] = marker

    def __getitem__(self, namespace):
        return [marker for (name, _), marker in sorted(self.markers.items()) if name == namespace]


class Interaction:
    def __init__(self, client, namespace):
        self._client, self._last = client, None
        self._updates = client.record(InteractiveMarkerUpdate, f"{namespace}/update", 100)
        self._feedback = client.node.create_publisher(Feedback, f"{namespace}/feedback", 100)
        client.wait(self._feedback.get_subscription_count)
        first = client.result(client.send(GetInteractiveMarkers, f"{namespace}/get_interactive_markers"))
        self._last, self._markers = first.sequence_number, {marker.name: marker for marker in first.markers}

    @property
    def markers(self):
        while self._updates:
            update = self._updates.pop(0)
            if update.seq_num > self._last:
                assert update.type == InteractiveMarkerUpdate.UPDATE and update.seq_num == self._last + 1
                self._last = update.seq_num
                self._markers.update({marker.name: marker for marker in update.markers})
                for name in update.erases:
                    del self._markers[name]
        return self._markers

    def label(self, word):
        """Wait until the goal's label has a word, and return the label."""
        return self._client.wait(lambda: word in (text := self.markers["goal"].description) and text)

    def send(self, event, frame=None, **fields):
        goal = self.markers["goal"]
        feedback = Feedback(client_id="rviz", marker_name="goal", event_type=event, pose=goal.pose, **fields)
        feedback.header.frame_id = frame or goal.header.frame_id
        self._feedback.publish(feedback)

    def drag(self, position, frame=None):
        self.send(Feedback.MOUSE_DOWN)
        goal = self.markers["goal"]
        for point in np.linspace(xyz(goal.pose.position), position, 10).astype(np.float32).tolist():
            goal.pose.position.x, goal.pose.position.y, goal.pose.position.z = point
            self.send(Feedback.POSE_UPDATE, frame)
        self._answered(Feedback.MOUSE_UP, frame)

    def choose(self, title):
        (entry,) = (entry for entry in self.markers["goal"].menu_entries if entry.title == title)
        assert entry.id > 0 and entry.parent_id == 0 and entry.command_type == entry.FEEDBACK
        self._answered(Feedback.MENU_SELECT, menu_entry_id=entry.id)

    def _answered(self, event, frame=None, **fields):
        self.send(event, frame, **fields)
        before = self._last
        self._client.wait(lambda: self.markers["goal"].description != "planning" and self._last > before)
