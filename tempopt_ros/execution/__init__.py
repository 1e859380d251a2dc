"""Moving the arm: from a request to a controller's command, watched until the arm rests. It needs no ROS."""
