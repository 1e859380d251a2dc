"""The objects of a scene and its floor, as one forest."""

from collections.abc import Mapping, Sequence

from tempopt_ros.collision.shapes import Plane, Shape
from tempopt_ros.collision.solids import obstacle_tree
from tempopt_ros.collision.trees import Forest, Tree, grow, placed, plant

FLOOR = "floor"
_FLOOR_PLANE = Plane()


class Obstacles:
    """Each piece of an object is an obstacle. Large trees are not copied if the `earlier` obstacles had them all."""

    def __init__(self, objects: Mapping[str, Shape], floor: float | None, earlier: "Obstacles | None") -> None:
        self.objects, self.floor = objects, floor
        pieces = [(name, piece) for name, shape in objects.items() for piece in shape.pieces()]
        if floor is not None:
            pieces.append((FLOOR, _FLOOR_PLANE.moved((0.0, 0.0, floor))))
        self.names = [name for name, _ in pieces]
        prepared = [obstacle_tree(piece) for _, piece in pieces]
        trees = [tree for tree, _ in prepared]
        self._planted: _Planted = earlier._planted if earlier and earlier._planted.serves(trees) else _Planted(trees)
        self.forest, self.boxes = placed(self._planted.forest_of(trees), [pose for _, pose in prepared])
        self.tree = grow(self.boxes.copy())


class _Planted:
    """Trees laid end to end, from which any of them can be taken, in any order and any number of times."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = list({id(tree): tree for tree in trees}.values())  # kept, so that no other takes an id
        self._indices = {id(tree): index for index, tree in enumerate(self._trees)}
        self._forest = plant(self._trees)

    def serves(self, trees: Sequence[Tree]) -> bool:
        """Whether it has all of these trees, and is not mostly others, whose memory it would keep."""
        has_all = all(id(tree) in self._indices for tree in trees)
        return has_all and 2 * sum(len(tree.nodes) for tree in trees) >= len(self._forest.nodes)

    def forest_of(self, trees: Sequence[Tree]) -> Forest:
        return self._forest._replace(parts=self._forest.parts[[self._indices[id(tree)] for tree in trees]])
