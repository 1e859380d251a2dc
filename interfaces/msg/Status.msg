# What the planner is doing. A message with a code is the one answer to a goal.

string WAITING=waiting     # for robot_description
string COMPILING=compiling
string READY=ready
string MOVING=moving

builtin_interfaces/Time stamp
string state

builtin_interfaces/Time goal_stamp # copied from the header of a goal that came on a topic
bool success
string code                        # "ok" or the kind of refusal; empty if this is no answer
string message
float64 planning_time
float64 duration
float64[] via_times
float64 tracking_error             # largest distance of a measured joint from the motion
