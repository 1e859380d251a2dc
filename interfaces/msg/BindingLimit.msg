# A limit that holds the motion back.

string limit   # velocity, acceleration, jerk, torque or tool_speed
string joint   # empty for a limit on the tool
float64 saving # seconds that 10% more of the limit would save
