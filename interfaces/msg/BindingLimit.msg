# A limit that holds the motion back.

string limit   # velocity, acceleration, jerk, torque, tool_speed or accuracy; or the margins padding, tracking and settling
string joint   # empty for a limit on the tool, and for a margin
float64 saving # seconds that 10% more of the limit would save, or 10% less of the margin; for settling, all its waits
