# What a planner tells the others that share its cell. It is repeated while nothing changes.

string name                                # of the node, with its namespace
builtin_interfaces/Time stamp              # when it was sent

uint64 ticket                              # with which it asks for its turn to set off, or 0; the lowest is first
string[] blocked_by                        # the planners that its move waits for
string[] neighbours                        # those that it listens to
uint64[] tickets                           # for each, the last that it has heard
float64[] delays                           # for each, the seconds from a stamp to its arrival, by the two clocks

uint64 revision                            # differs whenever anything below does

string urdf
string[] tips                              # links of the URDF
geometry_msgs/Pose root                    # of the URDF, in the frame of the cell

trajectory_msgs/JointTrajectory trajectory # what its controller plays, from the stamp; it rests before and after
sensor_msgs/JointState other_joints        # those outside the trajectory
SceneObject[] attached                     # its tools and what it holds, on links of the URDF
