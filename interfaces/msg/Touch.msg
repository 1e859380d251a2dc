# A part of a trajectory on which the tool, and what it holds, may touch some objects.

float64 begin
float64 end
string[] names
bool leaving    # the contact may only be left, and never deepened
