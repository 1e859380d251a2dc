# An obstacle, or an object that the arm holds. Zero or empty means "not set". Units are SI.

string name           # entries of one name are parts of one object, which has the pose of the first
string type           # box, sphere, cylinder, cone, plane, mesh or point_cloud; or compound, before its parts

float64[] size        # box: full extents along x, y, z
float64 radius        # sphere, cylinder, cone; point_cloud: of each point
float64 height        # cylinder, cone: along z, centred on the position
float64[] normal      # plane: points to the free side; empty is up
float64[] points      # point_cloud: x, y, z of each point in turn
float64[] vertices    # mesh: x, y, z of each vertex in turn,
uint32[] triangles    # and three vertex numbers for each triangle;
string file           # or a file on the machine of the planner,
float64[] scale       # with one factor or three

float64[] position    # x, y, z
float64[] orientation # quaternion x, y, z, w
string frame          # a link of the robot or a TF frame; empty is `link`, or else the root of the URDF

string link           # the link that holds it, or <tip>; empty for an obstacle
string[] touch        # with `link`: the links and obstacles that it may touch
float64 mass          # loads the arm while it is held

# An obstacle that moves. Of its parts, the first counts.
builtin_interfaces/Time stamp # when it was at its position; 0 is now
float64[] velocity            # x, y, z along the axes of `frame`;
float64[] track_times         # or seconds after `stamp`,
float64[] track_positions     # with x, y, z in `frame` for each in turn,
float64[] track_orientations  # and perhaps a quaternion for each
float64 timeout               # age at which it becomes uncertain; 0 is once its updates stop, and infinity never
