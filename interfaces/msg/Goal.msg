# A place to reach: give either `joints` or `position`. Zero or empty means "not set". Units are SI.

float64[] joints              # root to tip, or in the order of joint_names
string[] joint_names          # joints that are not named stay where they were

float64[] position            # x, y, z of the tip
float64[] orientation         # quaternion x, y, z, w; empty leaves it free
string frame                  # a link of the robot or a TF frame; empty is the URDF's root
float64 position_tolerance    # distance by which the position may be missed
float64 orientation_tolerance # angle by which the orientation may be missed
bool free_spin                # leave rotation about the tool axis free
bool line                     # come from the previous goal in a straight line

float64 time                  # arrive exactly this long after the start,
float64 earliest              # or within this window
float64 latest
bool stop                     # come to rest at a via point
float64 dwell                 # and stay this long

bool or_previous              # in `via`: an alternative to the entry before, of which the quickest is taken

float64[] velocity            # x, y, z along the axes of `frame`: the position moves on from the request's `stamp`
float64[] velocities          # with `joints`, in their order: the goal is passed at these
