"""The discrete choices: a posture for each goal, and a way round the obstacles between them."""
