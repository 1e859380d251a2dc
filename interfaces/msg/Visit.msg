# When a goal is reached, and the limits that it set for the way to it.

float64 time
float64 velocity_scale
float64 acceleration_scale
float64 max_tool_speed     # 0 is none
