# A grip, a release or an event of a task.

float64 time          # along the trajectory
string kind           # "grip", "release" or "event"
string name           # of the object or the event
string[] joint_names  # the gripper's joints,
float64[] joints      # and the values that they take
float64 dwell         # time to rest while the gripper works
bool wait             # an event at which the arm rests until ~/resume
string link           # that grips; empty is the tip
float64[] pose        # of the object then, as x, y, z and a quaternion in the root frame; empty is not checked
float64[] velocity    # of the hand in the root frame, if it follows a moving target; empty at rest
