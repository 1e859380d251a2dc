# What a planner tells the others that share its cell. It is repeated while nothing changes.

string name                                # of the node, with its namespace
uint64 revision                            # differs whenever anything below does

string urdf
string[] tips                              # links of the URDF
geometry_msgs/Pose root                    # of the URDF, in the frame of the cell

trajectory_msgs/JointTrajectory trajectory # what its controller plays, from the stamp; it rests before and after
sensor_msgs/JointState other_joints        # those outside the trajectory
SceneObject[] attached                     # its tools and what it holds, on links of the URDF
